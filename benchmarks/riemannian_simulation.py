"""The simulation of Buenfil (2025), appendix A.1, with its metrics A to E."""

import warnings
from collections import defaultdict

import numpy as np
import torch
from cca_zoo import sparse as zoo
from sklearn.base import clone
from sklearn.metrics import f1_score

import plicca
from benchmarks.common import print_table
from plicca.datasets import make_spd_curves
from plicca.geometry import SPD

TRUE_RANK = 3
TEST_SUBJECTS = 2000
COUNTS = (10, 14, 20, 28, 40)
# Each model, the argument that makes it sparse in X, its values, and the one that leaves Y dense.
ZOO = {
    "PMA (cca-zoo)": (zoo.PMDCCA, "l1_bound", (0.15, 0.2, 0.25, 0.3, 0.4), 1.0),
    "ADMMCCA": (zoo.ADMMCCA, "alpha", (0.01, 0.03, 0.1, 0.3, 1.0), 0.0),
    "ElasticNetCCA": (zoo.ElasticNetCCA, "alpha", (0.01, 0.03, 0.1, 0.3, 1.0), 1e-4),
    "IPLSCCA": (zoo.IPLSCCA, "alpha", (0.005, 0.01, 0.02, 0.04, 0.08), 0.0),
    "MultiTaskElasticNetCCA": (
        zoo.MultiTaskElasticNetCCA,
        "alpha",
        (0.01, 0.03, 0.1, 0.3, 1.0),
        1e-4,
    ),
    "OrthogonalMatchingPursuitCCA": (
        zoo.OrthogonalMatchingPursuitCCA,
        "n_nonzero_coefs",
        COUNTS,
        3,
    ),
    "ParkhomenkoCCA": (zoo.ParkhomenkoCCA, "alpha", (0.02, 0.04, 0.07, 0.1, 0.15), 0.0),
    "SpanCCA": (zoo.SpanCCA, "span", COUNTS, 3),
}


def correlation(first, second):
    return abs(np.corrcoef(first, second)[0, 1]) if first.any() and second.any() else 0.0


def first_weights(model, X, scores):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [view[:, 0] for view in clone(model).fit([X, scores]).weights_]


def tuned_zoo(n):
    """Each model at the setting that tests best on a pilot population, since some are slow."""
    train = make_spd_curves(n, random_state=999)
    test = train.sample(TEST_SUBJECTS, 0)
    fpca, scales = plicca.RiemannianFPCA(TRUE_RANK).fit(train.y), train.X.std(0)
    scores, test_scores = (
        fpca.transform(data.y) / np.sqrt(fpca.explained_variance_) for data in (train, test)
    )

    def held_out(model):
        x_weights, y_weights = first_weights(model, train.X / scales, scores)
        return correlation(test.X / scales @ x_weights, test_scores @ y_weights)

    models = {
        name: max((kind(random_state=0, **{key: [v, dense]}) for v in values), key=held_out)
        for name, (kind, key, values, dense) in ZOO.items()
    }
    print(*models.values(), "", sep="\n")
    return {**models, "SAR": zoo.SAR()}


def sparse_pca_then_cca(X, scores):
    """Twenty components with two loadings each, by truncated power iteration, then CCA."""
    covariance, axes = np.cov(X.T), []
    for _ in range(20):
        axis = np.eye(len(covariance))[covariance.diagonal().argmax()]
        for _ in range(20):
            axis = covariance @ axis
            axis[abs(axis).argsort()[:-2]] = 0
            axis /= np.linalg.norm(axis)
        axes.append(axis)
        image = covariance @ axis
        covariance = covariance - np.outer(image, image) / (axis @ image)
    axes = np.array(axes).T
    regression = axes @ np.linalg.lstsq((X - X.mean(0)) @ axes, scores)[0]
    y_weights = np.linalg.eigh(np.cov((X @ regression).T))[1][:, -1]
    return regression @ y_weights, y_weights


def estimates(train, peers):
    """Each method's name, θ in the units of X, mean, and ψ with a score of variance 1."""
    X, scales = train.X, train.X.std(0)
    plain = {"n_latents": TRUE_RANK, "refit": False, "random_state": 0}
    for name, settings in [("RiemannianCCA", {"random_state": 0}), ("Algorithm 1", plain)]:
        model = plicca.RiemannianCCA(**settings).fit(X, train.y)
        yield name, model.x_weights_[:, 0] / scales, model.mean_, model.canonical_functions_[0]

    rows, columns = np.tril_indices(train.y.shape[-1])
    model = plicca.RiemannianCCA(manifold="euclidean", **plain).fit(X, train.y[..., rows, columns])
    function = np.zeros_like(train.mean)
    function[:, rows, columns] = model.canonical_functions_[0]
    yield "Euclidean treatment", model.x_weights_[:, 0] / scales, None, function

    fpca = plicca.RiemannianFPCA(TRUE_RANK)
    spreads = (scores := fpca.fit_transform(train.y)).std(0)
    scores = scores / spreads

    def entry(name, x_weights, y_weights):
        unit = y_weights / (np.linalg.norm(y_weights) or 1)
        return name, x_weights, fpca.mean_, np.tensordot(unit / spreads, fpca.components_, 1)

    yield entry("Sparse PCA, then CCA", *sparse_pca_then_cca(X, scores))
    for name, peer in peers.items():
        x_weights, y_weights = first_weights(peer, X / scales, scores)
        yield entry(name, x_weights / scales, y_weights)


def metrics(test, test_logs, x_weights, mean, function):
    truth = test.x_weights[:, 0] / np.linalg.norm(test.x_weights[:, 0])
    sign = np.copysign(1, x_weights @ truth)
    x_scores = test.X @ x_weights
    euclidean = correlation(np.tensordot(test.y, function, 3), x_scores)
    if mean is None:
        return [np.nan] * 4 + [euclidean]
    vector_error = np.linalg.norm(truth - sign * x_weights / (np.linalg.norm(x_weights) or 1))
    true_mean = torch.from_numpy(test.mean)
    carried = SPD().transport(torch.from_numpy(mean), true_mean, torch.from_numpy(sign * function))
    fields = torch.stack([carried, torch.from_numpy(test.canonical_functions[0])])
    estimated, true = SPD().to_coordinates(true_mean, fields).numpy()
    function_error = np.linalg.norm(estimated - true) / np.sqrt(len(true))
    tangent = correlation(np.tensordot(test_logs, estimated, 2), x_scores)
    return vector_error, f1_score(test.support, x_weights != 0), function_error, tangent, euclidean


def accuracy(n, trials):
    results, peers = defaultdict(list), tuned_zoo(n)
    for seed in range(trials):
        train = make_spd_curves(n, random_state=seed)
        test = train.sample(TEST_SUBJECTS, 1000 + seed)
        logs = SPD().log_coordinates(torch.from_numpy(test.mean), torch.from_numpy(test.y)).numpy()
        for name, *estimate in estimates(train, peers):
            results[name].append(metrics(test, logs, *estimate))
    rows = (
        [name, *("" if np.isnan(value) else f"{value:.3f}" for value in np.median(runs, 0))]
        for name, runs in results.items()
    )
    header = ["A: error of θ", "B: F1", "C: error of ψ", "D: tangent", "E: Euclidean"]
    print_table([f"n = {n}, median of {trials}", *header], rows)
