"""The two references for the neural models, written with scikit-learn alone."""

import warnings

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskLasso, MultiTaskLassoCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold

FOLDS = KFold(5, shuffle=True, random_state=0)


def canonical_sum(left, right, new_left, new_right, n_modes):
    """The sum of correlations on new rows of the CCA between `left` and `right`."""

    def whitener(values):
        _, spread, axes = np.linalg.svd(values - values.mean(0), full_matrices=False)
        kept = spread > 1e-8 * max(spread[0], 1e-12)
        return axes[kept].T / spread[kept]

    to_left, to_right = whitener(left), whitener(right)
    if not to_left.size or not to_right.size:
        return 0.0
    cross = ((left - left.mean(0)) @ to_left).T @ right @ to_right
    turn_left, _, turn_right = np.linalg.svd(cross, full_matrices=False)
    first = new_left @ to_left @ turn_left[:, :n_modes]
    second = new_right @ to_right @ turn_right[:n_modes].T
    pairs = zip(first.T, second.T, strict=True)
    return float(sum(np.corrcoef(a, b)[0, 1] for a, b in pairs if a.std() and b.std()))


def _prepared(X, y, new_X, new_y):
    centre, spread = X.mean(0), X.std(0)
    y, new_y = y.reshape(len(y), -1), new_y.reshape(len(new_y), -1)
    return (X - centre) / spread, y, (new_X - centre) / spread, new_y


def linear_reference(X, y, new_X, new_y, n_modes):
    """Whitened PCA of y at a cross-validated rank, then `MultiTaskLassoCV` on X."""
    X, y, new_X, new_y = _prepared(X, y, new_X, new_y)
    most = min(np.linalg.matrix_rank(y - y.mean(0)), len(y) // 2, 128)
    ranks = [rank for rank in (2, 4, 8, 16, 32, 64, 128) if n_modes <= rank < most] + [most]
    pca = PCA(most, whiten=True, random_state=0).fit(y)
    scores, new_scores = pca.transform(y), pca.transform(new_y)

    def fitted_sum(lasso, X, scores, new_X, new_scores):
        return canonical_sum(lasso.predict(X), scores, lasso.predict(new_X), new_scores, n_modes)

    def validated(rank):
        latents = scores[:, :rank]
        lasso = MultiTaskLassoCV(cv=FOLDS, alphas=15, eps=0.02, tol=1e-3).fit(X, latents)
        total = 0.0
        for train, test in FOLDS.split(X):
            part = MultiTaskLasso(lasso.alpha_, tol=1e-3).fit(X[train], latents[train])
            total += fitted_sum(part, X[train], latents[train], X[test], latents[test])
        return total, rank, lasso

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        _, rank, lasso = max(map(validated, ranks), key=lambda result: result[0])
    return fitted_sum(lasso, X, scores[:, :rank], new_X, new_scores[:, :rank])


def kernel_reference(X, y, new_X, new_y, n_modes):
    """Partially linear CCA (Michaeli et al. 2016) with E[X|Y] by tuned RBF kernel ridge."""
    X, y, new_X, new_y = _prepared(X, y, new_X, new_y)
    ridges = np.logspace(-3, 2, 11)

    def sums(gamma, ridges, X, y, new_X, new_y):
        values, vectors = np.linalg.eigh(rbf_kernel(y, gamma=gamma))
        X, across = X - X.mean(0), rbf_kernel(new_y, y, gamma=gamma) @ vectors
        spread, axes = np.linalg.eigh(X.T @ X)
        whiten = axes[:, spread > 1e-8 * spread[-1]] / spread[spread > 1e-8 * spread[-1]] ** 0.5
        for ridge in ridges:
            dual = vectors.T @ X @ whiten / (values + ridge)[:, None]
            fitted = vectors @ (values[:, None] * dual)
            modes = np.linalg.svd(fitted - fitted.mean(0), full_matrices=False)[2][:n_modes].T
            pairs = zip((new_X @ whiten @ modes).T, (across @ dual @ modes).T, strict=True)
            yield sum(np.corrcoef(a, b)[0, 1] for a, b in pairs)

    gammas = np.array([0.1, 0.3, 1, 3]) / np.median(pdist(y[:500], "sqeuclidean"))
    table = np.sum(
        [
            [list(sums(gamma, ridges, X[train], y[train], X[test], y[test])) for gamma in gammas]
            for train, test in FOLDS.split(X)
        ],
        axis=0,
    )
    row, column = np.unravel_index(table.argmax(), table.shape)
    return float(next(sums(gammas[row], [ridges[column]], X, y, new_X, new_y)))
