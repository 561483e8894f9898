"""Stability selection: the largest graph on which subsamples agree (StARS, Liu et al. 2010)."""

import math

import numpy as np
import torch
from torch import Tensor

from plicca.core.progress import progress
from plicca.graphs.chance import count_supported_edges
from plicca.graphs.operator import BlockOperator, correlation_matrix
from plicca.graphs.prepared import Prepared
from plicca.solvers.glasso import GlassoProblem
from plicca.solvers.glasso_path import solve_for_edges

_SUBSAMPLE_SHARE = 0.75
# Two subsamples' graphs may differ in this share of the pairs, or in one pair for each node.
_INSTABILITY = 0.05
# Subsamples only rank the pairs, so they need neither a tight gap nor the faintest directions.
_GAP_PER_NODE = 0.01
_STEPS = 10
_FAINT_SHARE = 0.01


def select_stable_size(
    prepared: Prepared,
    balance: float,
    max_mean_degree: float,
    n_subsamples: int,
    rng: np.random.Generator,
    verbose: bool,
) -> tuple[int, Tensor, bool]:
    """The number of edges, and the share (p, p) of subsamples' graphs of that size with each pair.

    Stability alone would accept a few edges among independent nodes, so the size is also at most
    what the data support against chance. The last value is whether `max_mean_degree` set it.
    """
    operator, ridge = prepared.tuning, prepared.ridge
    n_live = int(operator.live.sum())
    n_samples, n_nodes, _ = operator.scores.shape
    ridges = operator.ridges(ridge, balance)
    supported = count_supported_edges(operator.whitened(ridges)[:, operator.live], rng)
    most = min(supported, int(max_mean_degree * n_live / 2))
    probabilities = operator.scores.new_zeros(n_nodes, n_nodes)
    if most == 0:
        return 0, probabilities, supported > 0
    scores = operator.scores[..., : _visible_rank(operator.kept(ridges))]
    first, second = torch.triu_indices(n_nodes, n_nodes, 1, device=scores.device)
    ranked = []
    with progress("Stability selection", n_subsamples, verbose) as advance:
        for _ in range(n_subsamples):
            rows = rng.permutation(n_samples)[: int(_SUBSAMPLE_SHARE * n_samples)]
            entries = _entry_penalties(scores[rows], ridge, balance, most)[first, second]
            ranked.append(entries.argsort(descending=True, stable=True)[:most])
            advance()
    orders = torch.stack(ranked)
    allowed = max(_INSTABILITY * math.comb(n_live, 2), n_live)
    for n_edges in range(most, -1, -1):
        counts = torch.bincount(orders[:, :n_edges].flatten(), minlength=len(first))
        shares = counts.double() / n_subsamples
        if 2 * (shares * (1 - shares)).sum() <= allowed:
            break
    probabilities[first, second] = probabilities[second, first] = shares
    return n_edges, probabilities, n_edges == most < supported


def _visible_rank(kept: Tensor) -> int:
    """The leading directions that hold all but a faint share of every node's squared weight."""
    tails = kept.square().flip(1).cumsum(1).flip(1)
    return int((tails > _FAINT_SHARE * tails[:, :1]).sum(1).max())


def _entry_penalties(scores: Tensor, ridge: float, balance: float, n_edges: int) -> Tensor:
    operator = BlockOperator.of(scores - scores.mean(0))
    whitened = operator.whitened(operator.ridges(ridge, balance)).float()
    problem = GlassoProblem(correlation_matrix(whitened), _GAP_PER_NODE * scores.shape[1], _STEPS)
    return solve_for_edges(problem, n_edges, slack=0.25, max_solves=4)[1]
