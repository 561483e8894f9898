"""What the neural models do beyond the contract of all canonical models."""

import logging
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import plicca
from plicca import ConditionalFlow, ConditionalVAE
from plicca.datasets import make_rings

QUICK = {"cv": 3, "max_steps": 10, "random_state": 0}
both = pytest.mark.parametrize("kind", [ConditionalVAE, ConditionalFlow])


def linear_study(n, seed=0, q=6):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 5)), rng.normal(size=(n, q))
    y[:, 0] += 2 * X[:, 0]
    return X, y


def own_networks(seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 8), nn.Dropout(0.05), nn.Linear(8, 2))
        return {"encoder": encoder, "decoder": nn.Linear(2, 6)}


@both
def test_two_latents_hold_the_rings_and_their_covariates(kind, device):
    rings, new = make_rings(250, size=40, random_state=2), make_rings(500, size=40, random_state=1)
    model = kind(2, n_latents=2, device=device, random_state=0).fit(rings.X, rings.y)
    assert_array_equal(model.selected_, rings.support)
    assert model.score(new.X, new.y) > 1.3
    assert ((model.decode(model.encode(new.y)) - new.y) ** 2).mean() < 0.008


@both
def test_a_mode_that_rises_on_both_sides_is_found(kind, device):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(700, 4)), rng.normal(size=(700, 8)) * [3, 1, 1, 1, 1, 1, 1, 0.5]
    X[:, 1] = np.abs(y[:, 0]) + 0.7 * X[:, 1]
    model = kind(1, device=device, **QUICK).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.85 and model.selected_[1]
    assert np.abs(model.traverse(0, [-2, 0, 2])).max() < np.abs(y).max()


@both
def test_a_factor_with_little_of_the_variance_is_found(kind, device):
    X, y = linear_study(500, q=40)
    y[:, 1:] *= 30
    model = kind(1, device=device, **QUICK).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.82


def test_an_infinite_penalty_gives_a_plain_vae(device):
    X, y = linear_study(120)
    model = ConditionalVAE(1, 3, math.inf, device=device, **QUICK).fit(X, y)
    other = ConditionalVAE(1, 3, math.inf, device=device, **QUICK).fit(X[::-1], y)
    assert model.n_components_ == 0 and not model.selected_.any()
    assert_allclose(model.encode(y), other.encode(y), atol=1e-6)
    assert ((model.decode(model.encode(y)) - y) ** 2).mean() < 0.5 * y.var()


def test_a_plain_vae_is_a_reducer(device, tmp_path):
    X, y = linear_study(120)
    reducer = FrozenEstimator(plicca.PlainVAE(3, device=device, random_state=0).fit(y))
    model = plicca.SparseCCA(1, reducer=reducer, device=device, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    assert plicca.load(tmp_path / "model").score(X, y) == pytest.approx(model.score(X, y))
    assert model.score(X, y) > 0.8


@both
def test_a_given_penalty_sets_how_much_is_selected(kind, device):
    X, y = linear_study(120)
    fits = [kind(1, penalty=penalty, device=device, **QUICK).fit(X, y) for penalty in (0, 0.3, 2)]
    assert [fit.selected_.sum() for fit in fits] == [5, 1, 0]
    assert [fit.penalty_ for fit in fits] == [0, 0.3, 2]


@both
def test_samples_follow_the_covariates(kind, device):
    X, y = linear_study(600)
    model = kind(1, n_latents=6, device=device, **QUICK).fit(X, y)
    given = np.tile([1.0, 0, 0, 0, 0], (3000, 1))
    drawn = model.sample(given)
    assert_allclose(drawn.mean(0), [2, 0, 0, 0, 0, 0], atol=0.3)
    assert_allclose(drawn.std(0), 1, atol=0.2)
    assert_array_equal(drawn, model.sample(given))
    assert not np.allclose(drawn, model.sample(given, random_state=1))


@both
@pytest.mark.parametrize("n_latents", [3, 6])
def test_score_samples_is_the_log_density(kind, n_latents, device):
    (X, y), (new_X, new_y) = linear_study(600), linear_study(300, seed=1)
    model = kind(1, n_latents, device=device, **QUICK).fit(X, y)
    truth = multivariate_normal(np.zeros(6)).logpdf(new_y - np.outer(2 * new_X[:, 0], np.eye(6)[0]))
    scores = model.score_samples(new_X, new_y)
    assert abs(scores.mean() - truth.mean()) < 0.4 and np.corrcoef(scores, truth)[0, 1] > 0.9
    assert model.score_samples(-new_X, new_y).mean() < scores.mean() - 3


@pytest.mark.parametrize("rank", [1, 3])
def test_the_flow_loses_nothing_of_a_frozen_reducer(rank, device):
    (X, y), (_, new_y) = linear_study(120), linear_study(50, seed=1)
    pca = PCA(rank).fit(y)
    model = ConditionalFlow(1, reducer=FrozenEstimator(pca), device=device, **QUICK).fit(X, y)
    expected = pca.inverse_transform(pca.transform(new_y))
    assert_allclose(model.decode(model.encode(new_y)), expected, atol=1e-8)


@both
def test_matrices_stay_positive_definite(kind, device):
    X, features = linear_study(100)
    roots = np.eye(3) + 0.15 * features[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    y = roots @ roots.mT + 0.01 * np.eye(3)
    model = kind(1, reducer=plicca.RiemannianFPCA(5), device=device, **QUICK).fit(X, y)
    assert model.cv_correlations_[0] > 0.6
    for drawn in (model.traverse(0, [-6, 6]), model.sample(X)):
        assert np.linalg.eigvalsh(drawn).min() > 0


def test_own_networks_are_trained_as_copies_and_handed_back(device, tmp_path):
    (X, y), (new_X, new_y) = linear_study(200), linear_study(300, seed=1)
    networks, state = own_networks(), torch.get_rng_state()
    settings = {"cv": 2, "max_steps": 100, "learning_rate": 0.02, "random_state": 0}
    model = ConditionalVAE(1, **networks, device=device, **settings).fit(X, y)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(networks["decoder"].weight, own_networks()["decoder"].weight)
    assert model.n_latents_ == 2 and model.score(new_X, new_y) > 0.84
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="modules="):
        plicca.load(tmp_path / "model")
    loaded = plicca.load(tmp_path / "model", modules=own_networks(seed=1), device=device)
    assert_allclose(loaded.decode(loaded.encode(new_y)), model.decode(model.encode(new_y)))


def test_pretrained_networks_are_the_flows_first_stage(device, tmp_path):
    X, y = linear_study(120)
    networks = own_networks()
    model = ConditionalFlow(1, **networks, device=device, **QUICK).fit(X, y)
    expected = networks["decoder"](networks["encoder"].eval()(torch.tensor(y).float())).detach()
    model.save(tmp_path / "model")
    loaded = plicca.load(tmp_path / "model", modules=own_networks(seed=1), device=device)
    assert_allclose(loaded.decode(loaded.encode(y)), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 7), (3, 4, 5)])
def test_convolutions_take_any_size(shape, device, tmp_path):
    X, y = linear_study(80, q=math.prod(shape))
    y = (y + 2 * X[:, :1]).reshape(-1, *shape)
    model = ConditionalVAE(1, 2, architecture="convolutional", device=device, **QUICK).fit(X, y)
    model.save(tmp_path / "model")
    assert_allclose(plicca.load(tmp_path / "model").traverse(0), model.traverse(0), atol=1e-6)
    assert model.traverse(0).shape == (3, *shape) and model.cv_correlations_[0] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": nn.Linear(7, 2)}, "fails on y of shape"),
        ({"encoder": nn.Linear(6, 2), "n_latents": 3}, "encoder gives shape"),
        ({"decoder": nn.Linear(2, 5), "n_latents": 2}, "decoder gives shape"),
        ({"architecture": "convolution"}, "Did you mean 'convolutional'"),
        ({"reducer": "vae"}, "reducer"),
        ({"beta": 0}, "beta"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ConditionalVAE(**settings).fit(*linear_study(40))


def test_a_loss_that_is_not_finite_is_an_error():
    model = ConditionalVAE(1, learning_rate=1e30, **QUICK)
    with pytest.raises(FloatingPointError, match="not finite"):
        model.fit(*linear_study(60))
    assert not hasattr(model, "selected_")


def test_fitting_is_silent_and_leaves_nothing(tmp_path, monkeypatch, capfd, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "study")
    ConditionalVAE(1, **QUICK).fit(*linear_study(60))
    assert capfd.readouterr() == ("", "") and not recwarn.list and not list(tmp_path.iterdir())
    assert logging.getLogger("lightning.pytorch").level == logging.INFO


@both
def test_new_subjects_are_not_all_unusual_where_y_is_wide(kind, device):
    (X, y), (new_X, new_y) = linear_study(100, q=100), linear_study(200, seed=1, q=100)
    scores = kind(1, device=device, **QUICK).fit(X, y).score_samples(new_X, new_y)
    assert abs(scores.mean() + 50 * np.log(2 * np.pi * np.e)) < 15


@both
def test_a_view_may_be_constant_on_one_folds_training_rows(kind, device):
    X, y = linear_study(60)
    spike = np.eye(60)[:, :1]
    for pair in [(spike, y), (X, spike)]:
        assert np.isfinite(kind(1, device=device, **QUICK).fit(*pair).cv_correlations_).all()


def test_own_networks_reach_y_in_any_units(device):
    X, y = linear_study(100)
    y = 1000 + 100 * y
    settings = {"cv": 2, "max_steps": 100, "learning_rate": 0.02, "random_state": 0}
    model = ConditionalVAE(1, **own_networks(), device=device, **settings).fit(X, y)
    assert ((model.decode(model.encode(y)) - y) ** 2).mean() < 0.7 * y.var(0).mean()


def test_the_plain_vae_is_a_step_of_a_pipeline(device):
    rings = make_rings(60, size=8, random_state=0)
    reducer = plicca.PlainVAE(2, device=device, random_state=0)
    with pytest.raises(NotFittedError):
        reducer.transform(rings.y)
    pipeline = make_pipeline(reducer, LinearRegression()).fit(rings.y, rings.factors)
    assert pipeline.score(rings.y, rings.factors) > 0.3


@both
@pytest.mark.filterwarnings("ignore:Row 3 of y")
def test_a_wide_y_may_be_constant_in_one_fold(kind, device):
    rng, y = np.random.default_rng(0), np.full((40, 100), 3.0)
    y[3] = rng.normal(size=100)
    model = kind(2, device=device, **QUICK).fit(rng.normal(size=(40, 4)), y)
    assert model.n_components_ == 0
    assert_allclose(model.decode(model.encode(y)).mean(0), y.mean(0), atol=0.05)
