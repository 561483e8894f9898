"""The functional graphical lasso: `python -m benchmarks.graphs_lasso accuracy|speed|memory`.

`accuracy` takes the number of replicates, and then a file in which to draw the ROC curves.
"""

import contextlib
import io
import math
import resource
import sys
import time

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.common import print_table, timed
from plicca import FunctionalGraphicalLasso
from plicca.datasets import make_network

RATES = np.linspace(0, 1, 201)
METHODS = ("plicca", "5 principal components")


def principal_scores(curves, count=5):
    centred = (curves - curves.mean(0)).transpose(1, 0, 2)
    return np.linalg.svd(centred, full_matrices=False)[0][..., :count].transpose(1, 0, 2)


def replicate(setup, seed):
    network = make_network(setup, random_state=seed)
    pairs = np.triu_indices(len(network.adjacency), 1)
    truth = network.adjacency[pairs]
    start = time.process_time()
    model = FunctionalGraphicalLasso(random_state=seed, device="cpu").fit(network.curves)
    fitted = time.process_time()
    ours = model.set_params(ridge=model.ridge_, tol=1e-3).path(network.curves, 6, density=0.5)
    seconds = (fitted - start, time.process_time() - fitted)
    theirs = model.set_params(ridge=0).path(principal_scores(network.curves), 6, density=0.5)
    scores = [path.entry_penalties[pairs] for path in (ours, theirs)]
    found = model.adjacency_[pairs]
    false_share = (found & ~truth).sum() / max(found.sum(), 1)
    figures = [*(roc_auc_score(truth, s) for s in scores), false_share, found[truth].mean()]
    return [*figures, *seconds], [np.interp(RATES, *roc_curve(truth, s)[:2]) for s in scores]


def edges_among_independent_nodes(setup, seed):
    curves, rng = make_network(setup, random_state=seed).curves, np.random.default_rng(seed)
    for node in range(curves.shape[1]):
        curves[:, node] = rng.permutation(curves[:, node])
    return len(FunctionalGraphicalLasso(random_state=seed, device="cpu").fit(curves).edges())


def draw(roc_curves, path):
    from matplotlib import pyplot

    figure, row = pyplot.subplots(1, 3, figsize=(10, 3.4), layout="constrained", sharey=True)
    for ax, (setup, curves) in zip(row, roc_curves.items(), strict=True):
        for name, curve, style in zip(METHODS, curves, ("-", "--"), strict=True):
            ax.plot(RATES, curve, style, label=name)
        ax.plot([0, 1], [0, 1], ":", color="grey")
        ax.set(title=f"Setup {setup}", xlabel="False positive rate")
    row[0].set_ylabel("True positive rate")
    row[-1].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def accuracy(replicates=20, picture=None):
    seeds, roc_curves = range(int(replicates)), {}

    def rows():
        for setup in (1, 2, 3):
            figures, curves = zip(*(replicate(setup, seed) for seed in seeds), strict=True)
            roc_curves[setup] = np.mean(curves, 0)
            means, errors = np.mean(figures, 0), np.std(figures, 0, ddof=1) / math.sqrt(len(seeds))
            cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True)]
            null = np.mean([edges_among_independent_nodes(setup, seed) for seed in seeds])
            yield [setup, *cells[:4], f"{null:.2f}", f"{means[4]:.1f}", f"{means[5]:.1f}"]

    header = ["setup", "AUC", "AUC, 5 components", "false share", "recall", "edges if independent"]
    print_table([*header, "CPU s, default fit", "CPU s, path"], rows())
    if picture:
        draw(roc_curves, picture)


def objective(precision, correlation, penalty, n_nodes):
    norms = np.sqrt((precision.reshape(n_nodes, 30, n_nodes, 30) ** 2).sum((1, 3)))
    sign, log_determinant = np.linalg.slogdet(precision)
    assert sign > 0
    fit = np.vdot(precision, correlation) - log_determinant
    return fit + penalty * (norms.sum() - norms.trace())


def gglasso(correlation, penalty):
    from gglasso.solver.functional_sgl_admm import ADMM_FSGL

    with contextlib.redirect_stdout(io.StringIO()):
        return ADMM_FSGL(correlation, penalty, 30, np.eye(len(correlation)))[0]["Theta"]


def race(n_nodes, n_edges):
    curves = make_network(2, n_nodes=n_nodes, random_state=0).curves
    model = FunctionalGraphicalLasso(n_edges=n_edges).fit(curves)
    model.set_params(penalty=model.penalty_, ridge=model.ridge_, n_edges=None)
    ours, _ = timed(lambda: model.fit(curves))
    correlation = model.correlation_
    theirs, rival = timed(lambda: gglasso(correlation, model.penalty_), repeats=3)
    values = [objective(q, correlation, model.penalty_, n_nodes) for q in (model.precision_, rival)]
    size, density = f"{30 * n_nodes:,}", f"{n_edges / math.comb(n_nodes, 2):.0%}"
    return [size, n_edges, density, ours, theirs, f"{theirs / ours:.0f}", values[1] - values[0]]


def speed(*node_counts):
    gglasso(np.eye(60), 0.1)  # It compiles on its first call.
    cases = [
        (n_nodes, n_edges)
        for n_nodes in map(int, node_counts or (30, 100))
        for n_edges in (n_nodes * 3 // 2, round(0.3 * math.comb(n_nodes, 2)))
    ]
    header = ["rows", "edges", "density", "plicca, s", "GGLasso, s", "times faster"]
    print_table([*header, "GGLasso's objective less ours"], (race(*case) for case in cases))


def memory():
    network = make_network(2, n_nodes=300, random_state=0)
    model = FunctionalGraphicalLasso(random_state=0, device="cpu").fit(network.curves)
    matrices = model.correlation_, model.precision_
    # Linux counts in kilobytes, and macOS in bytes.
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    row = ["default", len(matrices[0]), len(model.edges()), f"{peak:.1f}"]
    print_table(["penalty", "rows", "edges", "peak GB of the process"], [row])


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or ["accuracy"]
    {"accuracy": accuracy, "speed": speed, "memory": memory}[command](*arguments)
