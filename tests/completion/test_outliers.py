import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plicca
from plicca import CovarianceCompletion, Curves
from plicca.completion.outliers import Predictor


def table(n=100, seed=0):
    """Four yearly visits of each subject: subject, time, the curve, and the curve plus noise."""
    rng, subject = np.random.default_rng(seed), np.arange(n).repeat(4)
    time = (rng.integers(0, 8, n)[:, None] + np.arange(4.0)).ravel()
    level, slope = rng.normal(size=(2, n))[:, subject]
    curve = 3 * np.sin(time / 2) + level + 0.2 * slope * (time - 5)
    return subject, time, curve, curve + 0.3 * rng.normal(size=4 * n)


def fitted(subject, time, value, **settings):
    model = CovarianceCompletion(random_state=0, **settings)
    return model.fit(Curves.from_long(subject, time, value))


def test_surprises_are_standardised_errors_of_leaving_one_out():
    grid, values = np.arange(4.0), np.array([[1, -2, 0.5, np.nan], [np.nan, 3, np.nan, np.nan]])
    kernel = torch.from_numpy(np.exp(-abs(grid[:, None] - grid)))
    model = Predictor(grid, kernel.new_zeros(4), kernel, 0 * kernel, kernel.new_tensor(0.1))
    total = kernel.numpy() + 0.1 * np.eye(4)
    slopes = np.linalg.solve(total[1:3, 1:3], total[0, 1:3])
    first = abs(1 - slopes @ values[0, 1:3]) / (1.1 - slopes @ total[0, 1:3]) ** 0.5
    assert_allclose(
        model.surprises(Curves.from_array(values, grid))[0][[0, 3]], [first, 3 / 1.1**0.5]
    )


def test_a_code_for_missing_is_named_and_harms_nothing(strict_device, tmp_path):
    subject, time, _, value = table()
    value[9] = np.nan
    clean = fitted(subject, time, value, device=strict_device)
    value[9] = -9999
    with pytest.warns(UserWarning, match="such as -9999 for subject 2 at"):
        model = fitted(subject, time, value, device=strict_device)
    assert model.n_outliers_ == 1
    assert_allclose(model.covariance_, clean.covariance_, atol=1e-8)
    model.save(tmp_path / "model.safetensors")
    loaded = plicca.load(tmp_path / "model.safetensors", device=strict_device)
    curves = Curves.from_long(subject, time, value)
    expected = clean.predict(curves.keep(curves.value > -9999))
    assert_allclose(loaded.predict(curves), expected, atol=1e-8)
    assert_allclose(loaded.predict(curves[2]), expected[2:3], atol=1e-8)
    assert fitted(subject, time, value, outliers="keep", device=strict_device).mean_.min() < -5


@pytest.mark.parametrize("size", [5, 30])
def test_many_outliers_leave_the_curves_about_as_accurate(size):
    subject, time, curve, value = table(200)
    rng = np.random.default_rng(1)
    wild = rng.random(len(value)) < 0.05
    spoiled = value + wild * size * rng.normal(size=len(value))

    def error(values, **settings):
        model = fitted(subject, time, values, **settings)
        means = model.predict(Curves.from_long(subject, time, values))
        return np.mean((means[subject, time.astype(int)] - curve) ** 2) ** 0.5

    with pytest.warns(UserWarning, match="Outliers"):
        screened = error(spoiled)
    assert screened < 1.6 * error(value)
    assert screened < 0.7 * error(spoiled, outliers="keep")


def test_clean_curves_rare_events_and_an_unusual_subject_are_kept():
    subject, time, _, value = table()
    for values in (value, 1.0 * (np.arange(400) % 57 == 0), value + 40 * (subject == 0)):
        model = fitted(subject, time, values)
        assert model.n_outliers_ == 0
        assert_array_equal(model.mean_, fitted(subject, time, values, outliers="keep").mean_)
