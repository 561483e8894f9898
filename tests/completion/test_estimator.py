import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score

import plicca
from plicca import CovarianceCompletion, Curves, InputError, complete
from plicca.datasets import make_fragments

nan = np.nan
METHODS = ["shrunken", "truncated"]


def fitted(curves, times=None, **settings):
    return CovarianceCompletion(random_state=0, **settings).fit(curves, times=times)


@pytest.fixture(scope="module")
def data():
    return make_fragments(90, "K2", n_times=16, noise=0.1, random_state=0)


@pytest.fixture(scope="module", params=METHODS)
def model(request, data, device):
    return fitted(data.values, method=request.param, device=device)


def test_units_of_time_and_value_change_nothing(model, data):
    for scale in (1e-6, 1e6):
        other = clone(model).fit(scale * (data.values + 50), times=2000 + data.times / scale)
        assert_allclose(other.covariance_ / scale**2, model.covariance_, atol=1e-4)
        assert_allclose(other.mean_ / scale - 50, model.mean_, atol=1e-4)


def test_columns_in_any_order_keep_their_places(model, data):
    order = np.random.default_rng(0).permutation(16)
    other = clone(model).fit(data.values[:, order], times=data.times[order])
    assert_array_equal(other.grid_, data.times[order])
    assert_allclose(other.covariance_, model.covariance_[np.ix_(order, order)], atol=1e-6)
    found = other.predict(data.values[:, order], return_std=True)
    assert_allclose(found, np.array(model.predict(data.values, True))[..., order], atol=1e-6)


def test_a_long_table_gives_what_its_array_does(model, data):
    subject, time, value = data.long()
    rows = np.lexsort((np.random.default_rng(0).random(len(time)), subject))
    curves = Curves.from_long(subject[rows], time[rows], value[rows])
    assert_allclose(clone(model).fit(curves).covariance_, model.covariance_, atol=1e-6)
    backwards = Curves.from_long(subject[::-1], time[::-1], value[::-1])
    assert_allclose(model.predict(backwards), model.predict(data.values)[::-1], atol=1e-10)


def test_state_is_only_what_fit_learned(model, data, tmp_path):
    values = data.values.copy()
    expected = np.array(model.predict(values, return_std=True))
    assert_allclose(model.predict(values[4:5], return_std=True), expected[:, 4:5], atol=1e-10)
    model.save(tmp_path / "model.safetensors")
    refitted = clone(model).fit(values[:30, :9]).fit(values)
    loaded = plicca.load(tmp_path / "model.safetensors", device=model.device)
    for other in (loaded, pickle.loads(pickle.dumps(model)), refitted):
        assert_allclose(other.predict(values, return_std=True), expected, atol=1e-8)
    assert_array_equal(values, data.values)


def test_scores_rebuild_the_predicted_curves(model, data):
    scores = model.transform(data.values)
    assert_allclose(model.inverse_transform(scores), model.predict(data.values), atol=1e-6)
    assert_allclose(model.components_ @ model.components_.T / 16, np.eye(len(scores.T)), atol=1e-9)
    assert_allclose(model.explained_variance_[0], np.linalg.eigvalsh(model.covariance_)[-1] / 16)
    assert clone(model).set_params(n_components=2).fit_transform(data.values).shape == (90, 2)
    enough = clone(model).set_params(n_components=0.9).fit(data.values).explained_variance_ratio_
    assert enough[:-1].sum() <= 0.9 < enough.sum()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("grid", [None, 7])
def test_tensors_stay_on_their_device(method, grid, data, strict_device):
    values = torch.from_numpy(data.values).to(strict_device)
    partial = "smooth" if grid and method == "truncated" else "auto"
    state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    with torch.inference_mode():
        model = fitted(values, method=method, grid=grid, partial=partial, device=strict_device)
    results = [*model.predict(values, True), model.inverse_transform(model.transform(values))]
    assert all(part.device == values.device and part.isfinite().all() for part in results)
    assert np.isfinite(model.score(values))
    assert torch.equal(state, torch.get_rng_state())
    assert_array_equal(numpy_state, np.random.get_state()[1])


def test_predictions_are_gaussian_conditionals(data):
    model = fitted(data.values, center=False)
    times, values = np.array([0.13, 0.13, 0.4, 0.97]), np.array([0.2, 0.3, -0.1, 1.0])
    reads = np.array([np.interp(times, model.grid_, unit) for unit in np.eye(16)]).T
    cross = model.covariance_ @ reads.T
    total = reads @ cross + model.noise_variance_ * np.eye(4)
    variance = np.diag(model.covariance_ - cross @ np.linalg.solve(total, cross.T))
    curves = Curves.from_long([0] * 4 + [1], [*times, 0], [*values, nan])
    mean, deviation = model.predict(curves, return_std=True)
    assert_allclose(mean, [cross @ np.linalg.solve(total, values), np.zeros(16)], atol=1e-10)
    assert_allclose(deviation**2 - model.noise_variance_, [variance, np.diag(model.covariance_)])
    assert_allclose(model.predict(curves, True, noise=False)[1][0] ** 2, variance)
    assert model.score(curves[0]) == pytest.approx(multivariate_normal(cov=total).logpdf(values))


def test_the_default_tends_to_the_canonical_completion_and_not_to_the_truth():
    def kernel(s, t):
        return np.exp(-8 * abs(s - t)) + 0.7 * np.cos(2 * np.pi * (s - t))

    data = make_fragments(20_000, kernel, n_intervals=5, length=0.3, n_times=30, random_state=0)
    canonical = complete(np.where(data.domain, data.covariance, nan))
    model = fitted(data.values)
    assert_array_equal(model.domain_, data.domain)
    assert_allclose(np.linalg.inv(model.covariance_)[~data.domain], 0, atol=1e-8)
    error, gap = (
        np.mean((other - canonical) ** 2) for other in (model.covariance_, data.covariance)
    )
    assert error < gap / 30


def test_the_default_beats_the_published_errors():
    def error(kernel, n_visits, seed):
        data = make_fragments(100, kernel, n_intervals=9, n_visits=n_visits, random_state=seed)
        covariance = fitted(data.values).covariance_
        assert np.linalg.eigvalsh(covariance)[0] > -1e-10
        return ((covariance - data.covariance) ** 2 * ~data.domain).mean()

    cells = [("K1", None, 0.198), ("K2", None, 0.0013), ("K3", 6, 0.0569)]
    ratios = [np.median([error(*cell, s) for s in range(3)]) / table for *cell, table in cells]
    assert max(ratios) < 1.25
    assert np.exp(np.log(ratios).mean()) < 0.4


def test_dense_data_correct_the_shape_of_a_wrong_target():
    def wave(s, t):
        return np.exp(-2 * abs(s - t)) * np.cos(10 * (s - t))

    data = make_fragments(200, wave, n_times=60, random_state=0)
    assert np.mean((fitted(data.values).covariance_ - data.covariance) ** 2) < 0.02


def test_columns_with_no_smoothness_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(300, 8)) @ rng.normal(size=(8, 8))
    model = fitted(np.where(rng.random(whole.shape) < 0.1, nan, whole))
    error = model.covariance_ + model.noise_variance_ * np.eye(8) - np.cov(whole.T)
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(np.cov(whole.T))


def test_smoothing_does_not_bias_the_mean_of_noiseless_curves():
    data = make_fragments(300, "K1", n_times=40, random_state=1)
    mean = np.sin(6 * data.times)
    assert_allclose(fitted(data.values + mean).mean_, mean + data.curves.mean(0), atol=0.02)


def test_irregular_visits_give_the_noise_and_honest_bands_on_any_grid():
    data = make_fragments(
        700, "K3", n_intervals=9, n_times=300, n_visits=4, noise=0.3, random_state=0
    )
    subject, time, value = data.long()
    curves = Curves.from_long(subject, time, value + np.sin(5 * time))
    model, coarse = fitted(curves[:400]), fitted(curves[:400], grid=51)
    assert len(model.grid_) == 101
    assert model.noise_variance_ == pytest.approx(0.09, rel=0.2)
    assert_allclose(coarse.covariance_, model.covariance_[::2, ::2], atol=0.3)
    mean, deviation = model.predict(curves[400:], return_std=True, noise=False)
    truth = [np.interp(model.grid_, data.times, curve) for curve in data.curves[400:]]
    assert 0.9 < np.mean(abs(truth + np.sin(5 * model.grid_) - mean) < 1.96 * deviation) < 0.99


def test_a_fine_grid_is_tuned_on_a_coarse_one():
    data = make_fragments(150, "K2", n_times=200, random_state=0)
    assert_allclose(fitted(data.values).covariance_, data.covariance, atol=0.2)


def test_copied_rows_are_no_proof_of_zero_noise(data):
    doubled = Curves.from_long(*(np.r_[column, column] for column in data.long()))
    assert fitted(doubled).noise_variance_ == pytest.approx(0.01, rel=0.3)


def test_flat_and_empty_columns_and_rows(data):
    values = data.values.copy()
    values[:, 6], values[:, 9], values[3] = 3.0, nan, nan
    model = fitted(values)
    assert not model.covariance_[6].any()
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.5)
    assert_allclose(model.predict(values)[:, 6], 3)
    assert_allclose(model.predict(values)[3], model.mean_)
    assert model.covariance_[9, 9] == pytest.approx(0.6, rel=0.4)


def test_pure_noise_with_more_columns_than_rows_has_next_to_no_covariance():
    model = fitted(np.random.default_rng(0).normal(size=(20, 40)))
    assert model.noise_variance_ == pytest.approx(1, abs=0.2)
    assert abs(model.covariance_).max() < 0.2


@pytest.mark.parametrize("method", METHODS)
def test_small_and_collinear_tables_give_finite_fits(method, data):
    shares = np.exp(data.curves) / np.exp(data.curves).sum(1, keepdims=True)
    for values in (data.values[:3], data.curves[:, 3:5], shares, data.curves[:, [2, 5, 5, 9]]):
        assert np.isfinite(fitted(values, method=method).predict(values, True)).all()


def test_frames_are_aligned_by_name(data):
    frame = pd.DataFrame(data.values).add_prefix("week ")
    model = fitted(frame)
    assert_allclose(model.predict(frame.iloc[:, ::-1]), model.predict(data.values))
    with pytest.raises(InputError, match="'week 15'"):
        model.predict(frame.iloc[:, :-1])


def test_splitters_work_inside_and_outside(data):
    model = CovarianceCompletion(cv=KFold(3), random_state=0)
    assert np.isfinite(cross_val_score(model, Curves.from_long(*data.long()), cv=2)).all()


def test_unconnected_stretches_are_named(data):
    values = data.curves.copy()
    values[::2, 6:] = values[1::2, :9] = nan
    with pytest.raises(InputError, match="connects the times 0 to 5 and 9 to 15"):
        fitted(values, np.arange(16))
    with pytest.raises(InputError, match="seen at two times"):
        fitted(Curves.from_long(range(5), range(5), range(5)))
    with pytest.warns(UserWarning, match="only from 0 to 1, so the rest of the times 0 to 2"):
        fitted(data.values, grid=np.linspace(0, 2, 31))
    stray = (np.r_[part, last] for part, last in zip(data.long(), (99, 1.25, 0), strict=True))
    with pytest.warns(UserWarning, match=r"connects the times 1\.25 with 0 to 1"):
        fitted(Curves.from_long(*stray))


def test_new_visits_beyond_the_grid(model):
    near, edge, far = (Curves.from_long([0], [time], [2.0]) for time in (1.02, 1, 3))
    assert_allclose(model.predict(near), model.predict(edge))
    with pytest.warns(UserWarning, match="such as at 3"):
        assert_allclose(model.predict(far)[0], model.mean_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "truncate"}, "Did you mean 'truncated'"),
        ({"rank": 2}, "rank is a setting of method='truncated'"),
        ({"method": "truncated", "rank": [1]}, "rank has 1 entries"),
        ({"method": "truncated", "rank": 1.5}, "rank must be"),
        ({"method": "truncated", "domain": [(0, 1)]}, "seen at both 0 and 0.666667"),
        ({"domain": [(0, 0.4), (0.5, 1)]}, r"connects the times 0\.4 and 0\.466667"),
        ({"domain": [0, 1]}, "list of"),
        ({"grid": [0, 0.5]}, "widen it"),
        ({"grid": 1}, "grid must be"),
        ({"n_components": 0}, "n_components must be"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_bad_settings_are_named(settings, message, data):
    with pytest.raises(InputError, match=message):
        fitted(data.values, **settings)


def test_bad_curves_are_named(model, data):
    for values, message in [
        (np.ones(5), "shape"),
        (data.values[:2], "fewer than 3"),
        (data.curves[:, 5:6], "single time"),
        (np.ones((9, 4)), "same values"),
        (np.where(np.eye(4), np.inf, 1), "infinity at row 0"),
    ]:
        with pytest.raises(InputError, match=message):
            clone(model).fit(values)
    with pytest.raises(InputError, match="15 columns"):
        model.predict(data.values[:, 1:])
    with pytest.raises(NotFittedError):
        clone(model).predict(data.values)


def test_hidden_visits_of_bone_density(real_data):
    from benchmarks.completion_real import hidden_visits

    table = pd.read_csv(real_data("bone-density") / "spnbmd.csv")
    curves = Curves.from_long(table.idnum, table.age, table.spnbmd)
    error, deviation, baseline = np.array(hidden_visits(curves, 0)).T
    assert 0.9 <= np.mean(abs(error) < 1.96 * deviation) <= 0.98
    assert np.mean(error**2) < 0.7 * np.mean(baseline**2)
