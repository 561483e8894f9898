"""SparseCCA and its peers: `python -m benchmarks.sparse_cca accuracy|intervals|speed`."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.model_selection import KFold

from benchmarks import studies
from benchmarks.common import print_table, timed
from benchmarks.references import linear_reference
from plicca import SparseCCA
from plicca.datasets import make_study

SPEED_SHAPES = [(1003, 150, 12), (500, 2000, 5), (20000, 500, 32)]


def planted(n, p, q, correlations, n_active, seed, n_new=4000):
    """X, y, new X and new y. Neighbouring columns of X correlate at 0.5, and a few drive y."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((p, n + n_new)), rng.standard_normal((n + n_new, q))
    for column in range(1, p):
        X[column] = 0.5 * X[column - 1] + np.sqrt(0.75) * X[column]
    X, rho = np.ascontiguousarray(X.T), np.array(correlations)
    mixed = X[:, rng.choice(p, n_active, replace=False)] @ rng.standard_normal((n_active, len(rho)))
    factors = np.linalg.qr(mixed).Q * np.sqrt(len(X))
    y[:, : len(rho)] = factors * rho + y[:, : len(rho)] * np.sqrt(1 - rho**2)
    y = y @ rng.standard_normal((q, q))
    return X[:n], y[:n], X[n:], y[n:]


def peer_score(solve, X, y, new_X, new_y, n_modes):
    """The seconds that a peer's cross-validated lasso takes, and its held-out correlations' sum."""
    centre, spread = X.mean(0), X.std(0)
    values, vectors = np.linalg.eigh(np.cov(y.T, bias=True))
    whitening = vectors / np.sqrt(values)
    standard, latents = np.asfortranarray((X - centre) / spread), (y - y.mean(0)) @ whitening
    seconds, weights = timed(lambda: solve(standard, latents))
    modes = np.linalg.svd(standard @ weights, full_matrices=False).Vh[:n_modes].T
    scores = ((new_X - centre) / spread @ weights @ modes).T, (new_y @ whitening @ modes).T
    return seconds, float(sum(np.corrcoef(*pair)[0, 1] for pair in zip(*scores, strict=True)))


def scikit_learn(X, latents, threads):
    folds = KFold(5, shuffle=True, random_state=0)
    return MultiTaskLassoCV(alphas=50, cv=folds, n_jobs=threads).fit(X, latents).coef_.T


def adelie(X, latents, threads):
    import adelie as ad

    glm, options = ad.glm.multigaussian(latents), {"n_threads": threads, "progress_bar": False}
    tuned = ad.cv_grpnet(X, glm, n_folds=5, lmda_path_size=50, seed=0, **options)
    path = tuned.lmdas[: tuned.best_idx + 1]
    state = ad.grpnet(X, glm, lmda_path=path, early_exit=False, **options)
    return state.betas[-1].toarray().reshape(X.shape[1], -1)


def best_peer_score(peer, data):
    """A peer on all threads, or on one where that is quick to try and faster."""
    result = peer_score(partial(peer, threads=torch.get_num_threads()), *data, 3)
    if result[0] > 3 or torch.get_num_threads() == 1:
        return result
    return min(result, peer_score(partial(peer, threads=1), *data, 3))


def speed():
    def row(shape):
        data = planted(*shape, correlations=(0.9, 0.7, 0.5), n_active=20, seed=0)
        model = SparseCCA(3, n_latents=shape[2], device="cpu", random_state=0)
        ours, _ = timed(lambda: model.fit(*data[:2]))
        peers = [best_peer_score(peer, data) for peer in (scikit_learn, adelie)]
        seconds, scores = zip(*peers, strict=True)
        name = " × ".join(map(str, shape))
        return name, ours, *seconds, min(seconds) / ours, model.score(*data[2:]), *scores

    names = ["SparseCCA", "scikit-learn", "adelie"]
    header = ["n × p × d", *(f"{name}, s" for name in names), "times faster"]
    print_table([*header, *(f"{name}, score" for name in names)], map(row, SPEED_SHAPES))


def accuracy():
    def swapped_nutrimouse():
        lipids, genes, n_modes = studies.nutrimouse()
        return genes, lipids, n_modes

    def row(name, load, n_splits):
        X, y, n_modes = load()
        figures = []
        for seed in range(n_splits):
            data = studies.split(X, y, seed)
            model, plain = (
                SparseCCA(n_modes, refit=refit, random_state=0).fit(*data[:2])
                for refit in (True, False)
            )
            scores = [fit.score(*data[2:]) for fit in (model, plain)]
            sizes = [fit.selected_.sum() for fit in (model, plain)]
            figures.append([*scores, linear_reference(*data, n_modes), *sizes])
        return name, n_modes, n_splits, *np.mean(figures, 0).tolist(), X.shape[1]

    sets = [
        ("ABIDE thickness", studies.abide, 3),
        ("mfeat pixels", studies.mfeat, 3),
        ("mfeat shape", studies.morphology, 10),
        ("digit halves", studies.digit_halves, 10),
        ("puree spectra", studies.spectra, 10),
        ("nutrimouse, X lipids", studies.nutrimouse, 50),
        ("nutrimouse, X genes", swapped_nutrimouse, 50),
    ]
    header = ["data", "modes", "splits", "default", "`refit=False`", "linear reference"]
    print_table([*header, "selected", "selected, plain", "p"], (row(*entry) for entry in sets))


def one_study(n, settings, seed, **arguments):
    """A model of two modes, and its correlations on 4,000 more rows of the same population."""
    study = make_study(n + 4000, random_state=seed, **settings)
    groups = study.families[:n] if "family_sizes" in settings else None
    sites = pd.Series(study.sites, dtype="category") if "n_sites" in settings else None
    old, new = (None, None) if sites is None else (sites[:n], sites[n:])
    model = SparseCCA(2, random_state=seed, **arguments).fit(study.X[:n], study.Y[:n], groups, old)
    return model, model.correlations(study.X[n:], study.Y[n:], new)


def intervals(n_studies=100):
    def row(name, n, settings, **arguments):
        figures = []
        for seed in range(n_studies):
            model, truth = one_study(n, settings, seed, **arguments)
            lower, upper = model.cv_intervals_.T
            fisher = np.tanh(
                np.arctanh(model.cv_correlations_) + np.array([[-1.96], [1.96]]) / np.sqrt(n - 3)
            )
            found = np.where(np.arange(2) < model.n_components_, 1, np.nan)
            covered = (lower <= truth) & (truth <= upper)
            width = found * (upper - lower) / (fisher[1] - fisher[0])
            empty, size = model.n_components_ == 0, model.selected_.sum()
            figures.append(
                [truth[0], *(model.cv_correlations_ - truth), *covered, width[0], empty, size]
            )
        return name, n, *np.round(np.nanmean(figures, 0), 3).tolist()

    noise, two = {"correlations": ()}, {"correlations": (0.8, 0.5)}
    families = {"family_sizes": (1, 2, 4), "family_share": 0.5}
    sites = {"n_sites": 5, "site_effect": 1.0}
    cases = [
        partial(row, "noise, p = 20", 300, noise),
        partial(row, "noise, p = 200", 100, {**noise, "p": 200}),
        partial(row, "noise, `refit=False`", 300, noise, refit=False),
        partial(row, "noise, families", 300, noise | families),
        partial(row, "noise, sites", 300, noise | sites),
        partial(row, "0.35", 300, {"correlations": (0.35,)}),
        partial(row, "0.8 alone, `refit=False`", 300, {"correlations": (0.8,)}, refit=False),
        partial(row, "0.8 alone", 300, {"correlations": (0.8,)}),
        partial(row, "0.8 and 0.5", 300, two),
        partial(row, "0.8 and 0.5, p = 200", 100, {**two, "p": 200}),
        partial(row, "0.8 and 0.5, families", 300, two | families),
        partial(row, "0.8 and 0.5, sites", 300, two | sites),
    ]
    header = ["planted", "n", "true r₁", "bias r₁", "bias r₂", "covers r₁", "covers r₂"]
    print_table([*header, "width / Fisher's", "empty", "selected"], (case() for case in cases))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"accuracy": accuracy, "intervals": intervals, "speed": speed}[sys.argv[1]]()
