"""Stability selection: the largest graph on which subsamples agree (StARS, Liu et al. 2010)."""

import math

import numpy as np
import torch
from torch import Tensor

from plicca.core.progress import progress
from plicca.graphs.chance import count_supported_edges
from plicca.graphs.operator import BlockOperator, correlation_matrix
from plicca.solvers.glasso import GlassoProblem
from plicca.solvers.glasso_path import solve_for_edges

_SUBSAMPLE_SHARE = 0.75
# Two subsamples' graphs may differ in this share of the pairs, or in one pair for each node.
_INSTABILITY = 0.02
# Subsamples only rank the pairs, so they need neither a tight gap nor the faintest directions.
_GAP_PER_NODE = 1e-3
_FAINT_SHARE = 0.01


def select_stable_size(
    operator: BlockOperator,
    ridge: float,
    balance: float,
    n_subsamples: int,
    rng: np.random.Generator,
    verbose: bool,
) -> tuple[int, Tensor]:
    """The number of edges, and the share (p, p) of subsamples' graphs of that size with each pair.

    Stability alone would accept a few edges among independent nodes, so the size is also at most
    what the data support against chance.
    """
    n_samples, n_nodes, _ = operator.scores.shape
    ridges = operator.ridges(ridge, balance)
    most = count_supported_edges(operator.whitened(ridges), rng)
    probabilities = operator.scores.new_zeros(n_nodes, n_nodes)
    if most == 0:
        return 0, probabilities
    n_live = int(operator.live.sum())
    allowed = max(_INSTABILITY * n_live * (n_live - 1) / 2, n_live)
    scores = operator.scores[..., : _visible_rank(operator.kept(ridges))]
    size = int(_SUBSAMPLE_SHARE * n_samples)
    subsamples = [rng.permutation(n_samples)[:size] for _ in range(n_subsamples)]
    first, second = torch.triu_indices(n_nodes, n_nodes, 1, device=scores.device)
    chosen, target = 0, min(most, 3 * n_live)
    while True:
        ranked = []
        with progress(f"Subsamples at {target} edges", n_subsamples, verbose) as advance:
            for rows in subsamples:
                entries = _entry_penalties(scores[rows], ridge, balance, target)[first, second]
                ranked.append(entries.argsort(descending=True, stable=True))
                advance()
        orders = torch.stack(ranked)
        # The ranking holds for some way beyond the size that was solved for.
        reach = min(most, math.ceil(1.5 * target))
        chosen = _largest_stable(orders, reach, allowed)
        if chosen < reach or reach == most:
            break
        target = min(most, math.ceil(1.5 * reach))
    shares = _shares(orders, chosen)
    probabilities[first, second] = probabilities[second, first] = shares
    return chosen, probabilities


def _visible_rank(kept: Tensor) -> int:
    """The leading directions that hold all but a faint share of every node's squared weight."""
    tails = kept.square().flip(1).cumsum(1).flip(1)
    return int((tails > _FAINT_SHARE * tails[:, :1]).sum(1).max())


def _entry_penalties(scores: Tensor, ridge: float, balance: float, n_edges: int) -> Tensor:
    operator = BlockOperator.of(scores - scores.mean(0))
    whitened = operator.whitened(operator.ridges(ridge, balance)).float()
    problem = GlassoProblem(correlation_matrix(whitened), _GAP_PER_NODE * scores.shape[1])
    return solve_for_edges(problem, n_edges, slack=0.25, max_solves=6)[1]


def _shares(orders: Tensor, n_edges: int) -> Tensor:
    counts = torch.bincount(orders[:, :n_edges].flatten(), minlength=orders.shape[1])
    return counts.double() / len(orders)


def _largest_stable(orders: Tensor, most: int, allowed: float) -> int:
    for n_edges in range(most, 0, -1):
        shares = _shares(orders, n_edges)
        if 2 * (shares * (1 - shares)).sum() <= allowed:
            return n_edges
    return 0
