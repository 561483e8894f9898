"""Every public estimator and function gives, on the device under test, what it gives on the CPU."""

import numpy as np
import pytest
import torch

import plicca
from plicca import completion, datasets
from plicca.geometry import MANIFOLDS

RNG = np.random.default_rng(0)
STUDY = datasets.make_study(80, 5, 4, correlations=(0.95,), n_active=2, random_state=0)
X, Y = STUDY.X, STUDY.Y
CONFOUNDS, GROUPS = RNG.normal(size=(80, 1)), np.arange(80) // 2
SERIES = RNG.normal(size=(80, 60, 3))
SERIES[..., 0] += 0.5 * X[:, :1] * SERIES[..., 1]
HALVES = SERIES.reshape(80, 2, 30, 3)
DIRECTIONS = Y + np.array([8, 0, 0, 0])
POINTS = {
    "spd": HALVES.mT @ HALVES / 30,
    "sphere": (DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)).reshape(80, 1, 4),
    "euclidean": Y.reshape(80, 2, 2),
}
CORTEX = datasets.make_cortex(n=12, n_covariates=12, frequency=4, random_state=0)
FRAGMENTS = datasets.make_fragments(60, "K2", n_times=12, noise=0.1, random_state=0)
PROCESS = datasets.make_process("K2", 100, 24, random_state=0).curves
NETWORK = datasets.make_network(3, 40, 6, 6, random_state=0).curves
LAGS = abs(np.arange(6)[:, None] - np.arange(6))
PARTIAL = np.where(LAGS <= 2, 0.5 * 0.8**LAGS + 0.5 * np.eye(6), np.nan)


def with_gaps(curves):
    return np.where(np.random.default_rng(1).random(curves.shape) < 0.05, np.nan, curves)


def canonical(model, y=Y, groups=None, confounds=None):
    model.fit(X, y, groups=groups, confounds=confounds)
    assert model.n_components_ == 1
    return [
        model.x_weights_,
        model.cv_correlations_,
        *model.transform(X, y, confounds=confounds),
        model.decode(model.encode(y, confounds=confounds)),
        model.predict(X, confounds=confounds),
        model.traverse(0, [-1, 1]),
    ]


def sparse(device, **settings):
    return plicca.SparseCCA(1, cv=2, device=device, random_state=0, **settings)


def riemannian(device, manifold):
    model = plicca.RiemannianCCA(1, cv=2, manifold=manifold, device=device, random_state=0)
    return canonical(model, POINTS[manifold])


def neural(device, kind):
    model = kind(1, cv=2, max_steps=3, device=device, random_state=0)
    return [*canonical(model), model.score_samples(X, Y), model.sample(X[:3], random_state=0)]


def rebuilt(model, values):
    return [model.inverse_transform(model.fit(values).transform(values))]


def surface(device):
    # With as many functions as vertices, no choice among equal eigenvalues changes the result.
    size = len(CORTEX.vertices)
    basis = plicca.SurfaceBasis(CORTEX.vertices, CORTEX.faces, size, cache=None, device=device)
    return [*rebuilt(basis, CORTEX.y), basis.eigenvalues_]


def completed(device, curves, **settings):
    model = plicca.CovarianceCompletion(2, cv=2, device=device, random_state=0, **settings)
    return [*rebuilt(model, curves), model.covariance_, *model.predict(curves, return_std=True)]


def continuous(device, curves):
    model = plicca.ContinuousGraphicalModel(4, device=device, random_state=0).fit(curves)
    return [model.strength_, model.adjacency_]


def lasso(device, curves, **settings):
    model = plicca.FunctionalGraphicalLasso(device=device, random_state=0, **settings).fit(curves)
    return [model.strength_, model.precision_, model.path(curves, 2).strengths]


def inferred(device, function, *names, **settings):
    result = function(sparse(device, n_latents=4), X, Y, GROUPS, random_state=0, **settings)
    return [getattr(result, name) for name in names]


def geometry(device, name):
    manifold, points = MANIFOLDS[name], torch.as_tensor(POINTS[name], device=device)
    mean = manifold.mean(points)
    tangents = manifold.log(mean, points)
    moved = manifold.transport(mean, points[0], tangents)
    results = mean, manifold.exp(mean, tangents / 2), manifold.distance(mean, points), moved
    return [result.cpu().numpy() for result in results]


def alternative(device):
    contractions = [np.full(shape, 0.3) for shape in completion.contraction_shapes(PARTIAL)]
    return [completion.complete_with(PARTIAL, contractions, device=device)]


# A case's name starts with the public name that it covers. Each takes the device.
CASES = {
    "SparseCCA": lambda d: canonical(sparse(d)),
    "SparseCCA-confounds": lambda d: canonical(sparse(d), Y, GROUPS, CONFOUNDS),
    "SparseCCA-pls": lambda d: canonical(sparse(d, whiten=False, refit=False)),
    **{f"RiemannianCCA-{m}": lambda d, m=m: riemannian(d, m) for m in MANIFOLDS},
    **{f"geometry-{m}": lambda d, m=m: geometry(d, m) for m in MANIFOLDS},
    "RiemannianFPCA": lambda d: rebuilt(plicca.RiemannianFPCA(3, device=d), POINTS["spd"]),
    "SurfaceBasis": surface,
    "connectivity": lambda d: [plicca.connectivity(SERIES, 20, 10, device=d)],
    "ConditionalVAE": lambda d: neural(d, plicca.ConditionalVAE),
    "ConditionalFlow": lambda d: neural(d, plicca.ConditionalFlow),
    "PlainVAE": lambda d: rebuilt(plicca.PlainVAE(2, device=d, random_state=0), Y),
    "CovarianceCompletion": lambda d: completed(d, FRAGMENTS.values),
    "CovarianceCompletion-truncated": lambda d: completed(d, FRAGMENTS.values, method="truncated"),
    "Curves": lambda d: completed(d, plicca.Curves.from_long(*FRAGMENTS.long())),
    "complete": lambda d: [plicca.complete(PARTIAL, device=d)],
    "complete_with": alternative,
    "entry_range": lambda d: [completion.entry_range(PARTIAL, 0, 4, device=d)],
    "extend_stationary": lambda d: [completion.extend_stationary([1, 0.6, 0.2], 6, device=d)],
    "is_unique": lambda d: [completion.is_unique(PARTIAL, device=d)],
    "ContinuousGraphicalModel": lambda d: continuous(d, PROCESS),
    "ContinuousGraphicalModel-gaps": lambda d: continuous(d, with_gaps(PROCESS)),
    "FunctionalGraphicalLasso": lambda d: lasso(d, NETWORK, n_subsamples=4),
    "FunctionalGraphicalLasso-gaps": lambda d: lasso(d, with_gaps(NETWORK), n_edges=4),
    "FunctionalGraphicalLasso-admm": lambda d: lasso(d, NETWORK, penalty=0.5, solver="admm"),
    "permutation_test": lambda d: inferred(d, plicca.permutation_test, "correlations", "p_values"),
    "bootstrap": lambda d: inferred(d, plicca.bootstrap, "y_loadings_interval", n_resamples=4),
    "learning_curve": lambda d: inferred(
        d, plicca.learning_curve, "correlations", sizes=[1.0], cv=2
    ),
    "load": lambda d: [reopened(d).predict(X)],
}
# Training amplifies the rounding of single precision, which differs between devices.
TRAINED = {"ConditionalVAE", "ConditionalFlow", "PlainVAE"}


def reopened(device):
    sparse(device).fit(X, Y).save("model.safetensors")
    return plicca.load("model.safetensors", device=device)


@pytest.mark.parametrize("name", CASES)
def test_device_agrees_with_cpu(name, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = CASES[name]("cpu")
    # Asked for only now, so that the reference above was computed with torch's usual defaults.
    device = request.getfixturevalue("strict_device")
    tolerance = 1e-6 if device == "cpu" else 0.05 if name in TRAINED else 1e-3
    for found, wanted in zip(CASES[name](device), expected, strict=True):
        found, wanted = np.asarray(found, float), np.asarray(wanted, float)
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * abs(wanted).max())


def test_every_public_name_has_a_case():
    without_numerics = {"__version__", "InputError", "contraction_shapes"}
    public = {*plicca.__all__, *completion.__all__} - without_numerics
    assert public <= {name.split("-")[0] for name in CASES}


def test_tensor_without_device_is_caught(strict_device):
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2, device=strict_device) + torch.ones(2)
