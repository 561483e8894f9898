"""Table 3.1 of Waghmare (2023): `python -m benchmarks.graphs_continuous [replicates]`."""

import sys
from itertools import product

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.common import print_table
from plicca import ContinuousGraphicalModel
from plicca.datasets import make_process

SAMPLE_SIZES = (50, 100, 200)


def thesis_strengths(curves, n_cells):
    """Section 3.5 as printed, with the ridge that minimises (3.14) over the thesis's grid."""
    centred = (curves - curves.mean(0)) / np.sqrt(len(curves))
    cells = centred.reshape(len(curves), n_cells, -1).transpose(1, 0, 2)
    own, identity = cells.mT @ cells, np.eye(cells.shape[-1])
    ridges = np.linalg.norm(centred, 2) ** 2 * 10.0 ** -np.arange(1, 16)
    misfits = own @ np.linalg.inv(own + ridges[:, None, None, None] * identity) @ own - own
    ridge = ridges[np.linalg.norm(misfits, 2, axis=(2, 3)).max(1).argmin()]
    values, vectors = np.linalg.eigh(own)
    white = np.hstack(cells @ (vectors / np.sqrt(values.clip(0) + ridge)[:, None]))
    correlation = (white.T @ white).reshape(n_cells, len(identity), n_cells, -1)
    correlation[range(n_cells), :, range(n_cells)] = identity
    precision = np.linalg.inv(correlation.reshape(white.shape[1], -1)).reshape(correlation.shape)
    first, second = np.triu_indices(n_cells, 1)
    return np.linalg.norm(precision[first, :, second], 2, axis=(1, 2))


def aucs(process, draws, n_cells):
    pairs = np.triu_indices(n_cells, 1)
    model, truth = (
        ContinuousGraphicalModel(n_cells, device="cpu"),
        process.adjacency(n_cells)[pairs],
    )
    for curves in draws:
        strengths = model.fit(curves).strength_[pairs], thesis_strengths(curves, n_cells)
        yield [roc_auc_score(truth, scores) for scores in strengths]


def table(replicates):
    scored = []

    def rows():
        for seed, kernel in enumerate(("K1", "K2", "K3", "K4", "K5")):
            process = make_process(kernel, 200 * replicates, random_state=seed)
            draws = process.curves.reshape(replicates, 200, -1)
            for n_cells in (20, 30, 40):
                cells = [list(aucs(process, draws[:, :n], n_cells)) for n in SAMPLE_SIZES]
                scored.extend(cells if kernel != "K4" else [])
                medians = np.median(cells, 1)
                yield [kernel, n_cells, *(f"{ours:.2f} ({theirs:.2f})" for ours, theirs in medians)]

    print_table(["kernel", "cells", *(f"n = {n}" for n in SAMPLE_SIZES)], rows())
    ours, theirs = 1 - np.mean(scored, (0, 1))
    worse = np.less(*np.median(scored, 1).round(2).T).sum()
    header = ["mean 1 − AUC, plicca", "thesis", "ratio", "cells worse"]
    print_table(header, [[f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}", worse]])


def markov_processes(replicates):
    rng = np.random.default_rng(0)
    s, t = np.meshgrid(*[(np.arange(600) + 0.5) / 600] * 2)
    covariances = {
        "Brownian motion": np.minimum(s, t),
        "Brownian bridge": np.minimum(s, t) - s * t,
        **{f"Ornstein–Uhlenbeck, rate {rate}": np.exp(-rate * abs(s - t)) for rate in (1, 10)},
    }

    def score(root, shuffled):
        order = rng.permutation(20) if shuffled else np.arange(20)
        curves = (rng.standard_normal((200, 600)) @ root.T).reshape(200, 20, 30)[:, order]
        model = ContinuousGraphicalModel(20, device="cpu").fit(curves.reshape(200, -1))
        return f1_score((abs(order[:, None] - order) == 1).ravel(), model.adjacency_.ravel())

    def rows():
        for name, covariance in covariances.items():
            root = np.linalg.cholesky(covariance)
            scores = [score(root, shuffled) for shuffled, _ in product((0, 1), range(replicates))]
            yield [name, *(f"{mean:.3f}" for mean in np.reshape(scores, (2, -1)).mean(1))]

    print_table(["process", "F1", "F1, cells shuffled"], rows())


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    table(count)
    markov_processes(count)
