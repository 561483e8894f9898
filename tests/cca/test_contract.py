"""What every canonical model must do. A new model joins by a row in MODELS."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import plicca


class Case(NamedTuple):
    name: str
    settings: dict
    target: Callable = np.asarray  # from (n, 6) features to what the model takes
    tolerance: float = 1e-6  # between fits that differ by round-off


def as_matrices(features):
    logs = np.zeros((len(features), 3, 3))
    logs[:, *np.tril_indices(3)] = features / 4
    values, vectors = np.linalg.eigh(logs)
    return vectors * np.exp(values)[:, None] @ vectors.mT


MODELS = {
    "sparse": Case("SparseCCA", {}),
    "riemannian": Case("RiemannianCCA", {}, as_matrices),
    "vae": Case("ConditionalVAE", {"max_steps": 5}, tolerance=1e-4),
    "flow": Case("ConditionalFlow", {"max_steps": 5}, tolerance=1e-4),
}


def simulate(n, seed=0, p=8):
    """Columns 0 and 1 of X each drive a mode."""
    rng = np.random.default_rng(seed)
    X, features = rng.normal(size=(n, p)), rng.normal(size=(n, 6))
    features[:, :2] += X[:, :2] * [3, 1.5]
    return X, features


class Subject:
    """One model, with data in the form that it takes."""

    def __init__(self, key, device):
        self.case, self.device = MODELS[key], device
        self.target, self.tolerance = self.case.target, self.case.tolerance
        self.X, self.features = simulate(160)
        self.new_X, new_features = simulate(400, seed=1)
        self.y, self.new_y = self.target(self.features), self.target(new_features)
        self.model = self.make().fit(self.X, self.y)

    def make(self, **settings):
        defaults = {"n_components": 2, "device": self.device, "random_state": 0}
        return getattr(plicca, self.case.name)(**defaults | self.case.settings | settings)


subject = cache(Subject)


@pytest.fixture(params=MODELS)
def s(request, device):
    return subject(request.param, device)


def test_it_finds_the_planted_modes(s):
    truth = np.array([3 / np.sqrt(10), 1.5 / np.sqrt(3.25)])
    assert_allclose(s.model.correlations(s.new_X, s.new_y), truth, atol=0.07)
    assert_allclose(s.model.cv_correlations_, truth, atol=0.1)
    assert s.model.selected_[:2].all() and s.model.selected_.sum() <= 4
    assert s.model.score(s.new_X, s.new_y) == s.model.correlations(s.new_X, s.new_y).sum()


def test_the_fitted_attributes(s):
    model = s.model
    assert model.x_weights_.shape == model.x_loadings_.shape == (8, 2)
    assert model.y_loadings_.shape == (*s.y.shape[1:], 2)
    assert model.selected_.dtype == bool and not model.x_weights_[~model.selected_].any()
    assert (model.x_weights_.max(0) == np.abs(model.x_weights_).max(0)).all()
    lower, upper = model.cv_intervals_.T
    assert ((lower < model.cv_correlations_) & (model.cv_correlations_ < upper)).all()
    assert model.n_components_ == 2 <= model.n_latents_ and model.penalty_ >= 0
    assert {len(column) for column in model.tuning_.values()} == {len(model.tuning_["score"])}


def test_training_scores_are_white_and_paired(s):
    x_scores, y_scores = s.model.transform(s.X, s.y)
    paired = np.diag(s.model.train_correlations_)
    expected = np.block([[np.eye(2), paired], [paired, np.eye(2)]])
    both = np.c_[x_scores, y_scores]
    assert_allclose(both.T @ both / len(both), expected, atol=1e-5)
    assert paired[0, 0] >= paired[1, 1]
    assert_allclose(x_scores, (s.X - s.X.mean(0)) / s.X.std(0) @ s.model.x_weights_, atol=1e-8)


def test_loadings_are_correlations_with_the_scores(s):
    views = zip(
        (s.X, s.y), s.model.transform(s.X, s.y), ("x_loadings_", "y_loadings_"), strict=True
    )
    for view, scores, name in views:
        expected = np.corrcoef(view.reshape(len(view), -1).T, scores.T)[:-2, -2:]
        assert_allclose(getattr(s.model, name).reshape(-1, 2), expected, atol=1e-5)


def test_latents_are_white_and_start_with_the_modes(s):
    latents = s.model.encode(s.y)
    assert_allclose(latents.T @ latents / len(latents), np.eye(s.model.n_latents_), atol=1e-5)
    assert_allclose(latents[:, :2], s.model.transform(s.X, s.y)[1], atol=1e-6)


def test_decode_and_predict_come_back_in_the_targets_units(s):
    baseline = ((s.new_y - s.y.mean(0)) ** 2).mean()
    for estimate in (s.model.decode(s.model.encode(s.new_y)), s.model.predict(s.new_X)):
        assert estimate.shape == s.new_y.shape
        assert ((s.new_y - estimate) ** 2).mean() < 0.6 * baseline


def test_a_traversal_moves_along_its_mode_alone(s):
    path = s.model.traverse(1, [-1, 0, 1])
    assert path.shape == (3, *s.y.shape[1:])
    assert_allclose(s.model.encode(path)[:, :2], [[0, -1], [0, 0], [0, 1]], atol=0.3)
    with pytest.raises(ValueError, match="mode must be"):
        s.model.traverse(2, [0])


def test_one_row_gives_what_it_gives_in_a_batch(s):
    batch = s.model.transform(s.new_X, s.new_y)
    for single, whole in zip(s.model.transform(s.new_X[:1], s.new_y[:1]), batch, strict=True):
        assert_allclose(single, whole[:1], atol=1e-5)


def test_a_loaded_model_gives_the_same_numbers(s, tmp_path):
    s.model.save(tmp_path / "model.safetensors")
    loaded = plicca.load(tmp_path / "model.safetensors", device=s.device)
    assert_array_equal(loaded.transform(s.X, s.y), s.model.transform(s.X, s.y))
    assert_array_equal(loaded.traverse(0, [2]), s.model.traverse(0, [2]))
    assert_array_equal(loaded.cv_intervals_, s.model.cv_intervals_)


def test_a_second_fit_starts_afresh_and_touches_nothing(s):
    def global_state():
        random = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return random, torch.get_num_threads(), torch.get_default_dtype()

    before, X, y = global_state(), s.X.copy(), s.y.copy()
    model = clone(s.model).fit(pd.DataFrame(s.new_X[:40, :3]), s.new_y[:40]).fit(X, y)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.x_weights_, s.model.x_weights_)
    assert_array_equal(X, s.X)
    assert_array_equal(y, s.y)
    assert global_state() == before


def test_tensors_in_give_tensors_out_on_the_device(s, strict_device):
    X, y = (torch.tensor(view, device=strict_device) for view in (s.X, s.y))
    model = s.make().fit(X, y)
    results = [*model.transform(X, y), model.predict(X), model.decode(model.encode(y))]
    assert all(result.device == X.device for result in [*results, model.correlations(X, y)])
    assert_allclose(model.x_weights_, s.model.x_weights_, atol=s.tolerance)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_do_not_matter(s, factor):
    X = s.X * np.geomspace(1e-6, 1e6, 8) + np.geomspace(1e-3, 1e9, 8)
    model = s.make().fit(X, s.y * factor)
    assert_array_equal(model.selected_, s.model.selected_)
    assert_allclose(model.cv_correlations_, s.model.cv_correlations_, atol=s.tolerance)
    assert_allclose(model.x_weights_, s.model.x_weights_, atol=s.tolerance)


def test_constant_copied_and_collinear_columns(s):
    shares = np.random.default_rng(0).dirichlet(np.ones(3), len(s.X))
    X = np.c_[s.X, np.full(len(s.X), 0.1), s.X[:, 0], shares]
    features = s.features * [1, 1, 1, 1, 1, 0]
    model = s.make().fit(X, s.target(features))
    assert not model.selected_[8] and not model.x_loadings_[8].any()
    assert np.isfinite(model.x_weights_).all() and np.isfinite(model.y_loadings_).all()
    assert_allclose(model.cv_correlations_, s.model.cv_correlations_, atol=0.07)


def test_wide_noise_gives_next_to_nothing(s):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 150)), s.target(rng.normal(size=(80, 6)))
    model = s.make().fit(X, y)
    assert model.selected_.sum() <= 2 and np.abs(model.cv_correlations_).max() < 0.25
    assert np.isfinite(model.predict(X)).all()


def test_an_empty_model_is_a_result_and_says_so(s):
    model = s.make(penalty=100.0).fit(s.X, s.y)
    assert model.n_components_ == 0 and not model.selected_.any()
    assert not np.any(model.transform(s.X, s.y)) and model.score(s.X, s.y) == 0
    assert not model.cv_correlations_.any() and np.isfinite(model.predict(s.X)).all()
    with pytest.raises(ValueError, match="empty"):
        model.traverse(0, [1])


@pytest.mark.parametrize(("n_columns", "n_latents"), [(1, 3), (8, 1)])
def test_modes_that_cannot_exist_are_zero(s, n_columns, n_latents):
    X = s.X[:, :n_columns]
    model = s.make(n_latents=n_latents).fit(X, s.y, groups=np.arange(len(X)) % 3)
    assert (model.n_components_, model.n_latents_) == (1, n_latents)
    assert model.correlations(X, s.y)[0] > 0.85
    assert not np.any(np.array(model.transform(X, s.y))[..., 1]) and model.cv_correlations_[1] == 0


def test_frames_are_matched_by_name_and_index(s):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(s.X, index=[f"s{i}" for i in range(160)]).add_prefix("v")
    X["arm"] = pd.cut(X.pop("v1"), [-9, -0.4, 0.4, 9], labels=["a", "b", "c"])
    X.iloc[:5, 0] = X.iloc[7, -1] = np.nan
    groups = pd.Series(np.arange(160) // 2, X.index)
    model = s.make().fit(X, s.y, groups=groups.iloc[rng.permutation(160)])
    assert list(model.feature_names_in_) == list(X) and model.n_imputed_ == 6
    assert list(model.x_names_[-4:]) == ["v7", "arm=a", "arm=b", "arm=c"]
    assert model.selected_.shape == (8,) and model.selected_[[0, 7]].all()
    assert_array_equal(model.transform(X.iloc[:, ::-1]), model.transform(X))
    with pytest.raises(ValueError, match="lacks the column 'v0'"):
        model.transform(X.drop(columns="v0"))
    with pytest.raises(ValueError, match="different indexes"):
        s.make().fit(X, s.y, groups=groups.reset_index(drop=True))


def test_a_site_effect_is_not_a_mode(s, tmp_path):
    rng = np.random.default_rng(0)
    sites = np.arange(160) % 4
    X, y = s.X.copy(), s.target(s.features + 2 * rng.normal(size=(4, 6))[sites])
    X[:, 5] += 5 * sites
    confounds = pd.DataFrame({"site": np.array(list("abcd"))[sites], "motion": rng.random(160)})
    s.make(cv="sites", harmonize=True).fit(X, y, confounds=confounds).save(tmp_path / "model")
    model = plicca.load(tmp_path / "model", device=s.device)
    assert np.abs(model.x_weights_[5]).max() < 0.15
    assert_allclose(model.cv_correlations_, s.model.cv_correlations_, atol=0.1)
    assert_allclose(model.correlations(X, y, confounds), model.train_correlations_, atol=1e-5)
    with pytest.raises(ValueError, match="pass confounds="):
        model.transform(X)


def test_bad_input_is_refused_in_one_line(s):
    def changed(values, value):
        values = values.copy()
        values[3] = value
        return values

    refusals = [
        ("159 rows", s.X, s.y[1:], {}),
        ("(row|subject) 3", s.X, changed(s.y, np.nan), {}),
        ("(row|subject) 3", s.X, changed(s.y, np.inf), {}),
        ("row 3, column 'x0'", changed(s.X, np.inf), s.y, {}),
        ("too few", s.X[:4], s.y[:4], {}),
        ("too few groups", s.X, s.y, {"groups": np.zeros(160)}),
        ("leave nothing of X", s.X, s.y, {"confounds": s.X}),
        ("missing value at row 3", s.X, s.y, {"confounds": changed(s.X[:, 0], np.nan)}),
    ]
    for message, X, y, extras in refusals:
        with pytest.raises(ValueError, match=message) as refusal:
            s.make().fit(X, y, **extras)
        assert "\n" not in str(refusal.value)
    with pytest.raises(ValueError, match="n_components"):
        s.make(n_components=0).fit(s.X, s.y)
    with pytest.raises(NotFittedError):
        s.make().transform(s.X)


@pytest.mark.parametrize("cv", [4, KFold(4, shuffle=True, random_state=0)], ids=["int", "splitter"])
def test_copied_rows_do_not_pass_for_a_mode(s, cv):
    rng = np.random.default_rng(0)
    X, features = (np.tile(rng.normal(size=(40, n)), (3, 1)) for n in (12, 6))
    assert s.make(cv=cv).fit(X, s.target(features)).cv_correlations_.max() < 0.3


def test_constant_covariates_give_an_empty_model_in_any_autograd_mode(s):
    with torch.inference_mode():
        model = s.make().fit(np.ones((60, 3)), s.y[:60])
    assert model.n_components_ == 0 and not model.selected_.any()
