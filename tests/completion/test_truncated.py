import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from plicca import CovarianceCompletion
from plicca.datasets import make_fragments


def truncated(data, **settings):
    model = CovarianceCompletion(method="truncated", center=False, random_state=0, **settings)
    return model.fit(data.values)


def test_pairwise_moments_and_the_truncated_inverse():
    data = make_fragments(80, "K3", n_intervals=2, n_times=21, random_state=0)
    model = truncated(data, rank=2)
    values, seen = np.nan_to_num(data.values), 1.0 * ~np.isnan(data.values)
    moments = values.T @ values / (seen.T @ seen).clip(1)
    assert_array_equal(model.domain_, data.domain)
    assert_allclose(model.intervals_, data.intervals)
    assert_allclose(model.covariance_[data.domain], moments[data.domain], atol=1e-12)
    variances, axes = np.linalg.eigh(moments[8:13, 8:13])
    inverse = axes[:, -2:] / variances[-2:] @ axes[:, -2:].T
    expected = moments[:8, 8:13] @ inverse @ moments[8:13, 13:]
    assert_allclose(model.covariance_[:8, 13:], expected, atol=1e-10)
    explained = variances[::-1].cumsum() / variances.sum()
    assert truncated(data, rank=0.999).ranks_ == [np.argmax(explained > 0.999) + 1]


def test_each_overlap_takes_its_own_rank():
    data = make_fragments(90, "K2", random_state=0)
    assert_array_equal(truncated(data, rank=[1, 3], domain=data.intervals).ranks_, [1, 3])


@pytest.mark.parametrize("partial", ["smooth", "reflected"])
def test_smoothing_is_weighted_least_squares_on_the_products(partial):
    data = make_fragments(60, "K2", n_times=21, n_visits=4, random_state=0)
    subject, time, value = data.long()
    paired = (subject[:, None] == subject) & (time[:, None] != time)
    i, j = np.nonzero(paired & (time[:, None] < time) if partial == "reflected" else paired)
    design = np.stack([np.ones(len(i)), time[i] - 0.4, time[j] - 0.5], 1)
    roots = np.exp(-(design[:, 1:] ** 2).sum(1) / 4 / 0.15**2)
    height = np.linalg.lstsq(design * roots[:, None], value[i] * value[j] * roots)[0][0]
    found = truncated(data, partial=partial, bandwidth=0.15, domain=data.intervals).covariance_
    assert found[8, 10] == found[10, 8] == pytest.approx(height, abs=1e-5)


@pytest.mark.parametrize(("partial", "n_visits"), [("pairwise", None), ("reflected", 6)])
def test_noise_is_kept_out_of_the_covariance(partial, n_visits):
    data = make_fragments(3000, "K2", n_times=30, n_visits=n_visits, noise=0.3, random_state=0)
    model = truncated(data, partial=partial)
    assert model.noise_variance_ == pytest.approx(0.09, rel=0.15)
    assert_allclose(model.covariance_, data.covariance, atol=0.12)


def test_it_reproduces_a_published_cell():
    errors = []
    for seed in range(40):
        data = make_fragments(100, "K2", random_state=seed)
        found = truncated(data, rank=2, domain=data.intervals).covariance_
        errors.append(((found - data.covariance) ** 2 * ~data.domain).mean())
    assert np.median(errors) == pytest.approx(0.0007, abs=0.0006)
