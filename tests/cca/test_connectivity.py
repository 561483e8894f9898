import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.covariance import ledoit_wolf

from plicca import InputError, RiemannianFPCA, connectivity


def series(n=3, t=60, m=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, t, m)) @ rng.normal(size=(m, m)) + 10


def test_windows_agree_with_scikit_learn(strict_device):
    data = series()
    matrices = connectivity(data, window=20, step=15, device=strict_device)
    assert matrices.shape == (3, 3, 5, 5)
    window = data[1, 30:50]
    assert_allclose(matrices[1, 2], ledoit_wolf(window / window.std(0))[0])
    assert isinstance(connectivity(torch.from_numpy(data), device=strict_device), torch.Tensor)


def test_shrinkage_ignores_the_units_of_regions():
    data, units = series(), np.array([1e-6, 1, 1e6, 3, 1])
    assert_allclose(connectivity(data * units), connectivity(data))
    covariances = connectivity(data * units, kind="covariance")
    assert_allclose(covariances, connectivity(data, kind="covariance") * np.outer(units, units))
    assert_allclose(
        connectivity(data, kind="covariance", shrinkage=1e-9)[0], np.cov(data[0].T, ddof=0)
    )


@pytest.mark.parametrize("kind", ["correlation", "covariance"])
@given(window=st.integers(2, 12), m=st.integers(4, 20))
def test_short_windows_and_flat_or_copied_regions_stay_positive_definite(kind, window, m):
    data = series(3, 24, m)
    data[0, :, 0], data[1, :12, 1], data[2] = 0.1, 0, 7
    data[:, :, 3] = data[:, :, 2]
    matrices = connectivity(data, window, kind=kind)
    assert not matrices[0, :, 0, 1:].any()
    assert np.linalg.eigvalsh(matrices).min() > 0
    assert np.isfinite(RiemannianFPCA(2).fit_transform(matrices)).all()


def test_series_may_differ_in_length():
    ragged = [part[:length] for part, length in zip(series(), (60, 41, 60), strict=True)]
    assert_allclose(connectivity(ragged), [connectivity([part])[0] for part in ragged])
    assert_allclose(connectivity(ragged, n_windows=2)[0], connectivity(ragged[:1], window=30)[0])
    with pytest.warns(UserWarning, match="Subject 1 has 2 windows"):
        assert_allclose(connectivity(ragged, window=20), connectivity(series()[:, :40], window=20))


def test_frames_are_aligned_by_region():
    first, second = (pd.DataFrame(part, columns=list("abcde")) for part in series(2))
    assert_allclose(connectivity([first, second[list("edcba")]]), connectivity(series(2)))
    with pytest.raises(InputError, match="region 'e'"):
        connectivity([first, second[list("abcd")]])


def test_bad_series_are_named():
    data = series()
    for given_series, settings, message in [
        (data[0], {}, "single subject in a list"),
        ([data[0], data[1].T], {}, "60 regions for subject 1"),
        ([data[0], data[1, :9]], {"window": 10}, "9 samples for subject 1"),
        (data, {"step": 5}, "either window"),
        (np.where(data == data[2, 7, 1], np.nan, data), {}, "subject 2 at sample 7, region 1"),
    ]:
        with pytest.raises(InputError, match=message):
            connectivity(given_series, **settings)


def test_rank_deficient_real_series(real_data):
    timeseries = np.load(real_data("abide-nyu-timeseries") / "timeseries.npz")["timeseries"]
    flat = timeseries[(timeseries.std(1) == 0).any(1)]
    assert len(flat) == 8
    assert np.linalg.eigvalsh(connectivity(flat, window=44)).min() > 0.01
