"""What independent nodes would show: the ridge that stands out most, and the edges to expect."""

import math

import numpy as np
import torch
from torch import Tensor

from plicca.graphs.operator import BlockOperator, gram
from plicca.solvers.glasso_descent import block_norms

_RIDGES = [10 ** (-half_decade / 2) for half_decade in range(1, 13)]
# Correlations this many standard deviations above chance leave power to spare.
_AMPLE = 10.0
_N_FLIPS = 30
# Two norms this many standard deviations apart differ by more than chance.
_CLEARLY = 2.0
_FALSE_SHARE = 0.1


def choose_ridge(operator: BlockOperator, n_samples: int, balance: float) -> float:
    """The ridge under which the p largest ‖R_ij‖² stand furthest above chance.

    Where they stand far above it, a smaller ridge is taken, which blurs the graph less.
    """
    live, dof = operator.live, n_samples - 1
    n_live = int(live.sum())
    if n_live < 2:
        return _RIDGES[0]
    first, second = torch.triu_indices(n_live, n_live, 1, device=live.device)
    kept = torch.stack([operator.kept(operator.ridges(ridge, balance)) for ridge in _RIDGES])[
        :, live
    ]
    unit = operator.whitened(torch.zeros_like(operator.variances))[:, live]
    squares = gram(unit.float()).square_()
    halfway = torch.bmm(kept.float().transpose(0, 1), squares.flatten(2))
    norms = (halfway.unflatten(2, (n_live, -1)) * kept.float()).sum(-1).transpose(0, 1)
    # The exact moments for independent Gaussian nodes, given each one's eigenvalues.
    dimensions = kept.sum(-1)
    spread = (kept.square().sum(-1) - dimensions.square() / dof).clamp_min(1e-12)
    means = dimensions[:, first] * dimensions[:, second] / dof
    variances = 2 * spread[:, first] * spread[:, second] / ((dof - 1) * (dof + 2))
    largest = norms[:, first, second].topk(min(n_live, len(first))).values.mean(1)
    scores = (largest - means.mean(1)) / (variances.mean(1) + means.var(1, correction=0)).sqrt()
    # With few dimensions chance has a long tail, which Cornish and Fisher's term takes off.
    skewness = 8**0.5 * kept.pow(3).sum(-1).mean(1) ** 2 / kept.square().sum(-1).mean(1) ** 3
    scores -= skewness / 3 * max(math.log(len(first) / n_live), 0)
    scores[1:].masked_fill_(dimensions[1:].mean(1) > dof / 2, -torch.inf)
    best = float(scores.max())
    near_best = scores >= best - 0.005 * abs(best)
    affordable = (near_best | (scores >= max(_AMPLE, best / 2))) & (dimensions.mean(1) <= dof / 5)
    return _RIDGES[int(torch.cat([near_best.nonzero()[:1], affordable.nonzero()]).max())]


def count_supported_edges(whitened: Tensor, rng: np.random.Generator) -> int:
    """How many edges the rows of Z (n, p, r) support, with about a tenth of them due to chance.

    Chance is measured by flipping the sign of each subject's curve at each node at random, which
    keeps outliers and gaps where they are. Pairs that a third node accounts for do not count.
    """
    whitened = whitened.float()
    n_samples, n_nodes, _ = whitened.shape
    if n_nodes < 2:
        return 0
    first, second = torch.triu_indices(n_nodes, n_nodes, 1, device=whitened.device)
    signs = torch.from_numpy(rng.choice([-1.0, 1.0], (_N_FLIPS, n_samples, n_nodes, 1)))
    flipped = torch.stack(
        [_pair_norms(whitened * sign)[first, second] for sign in signs.to(whitened)]
    )
    # Centring took one dimension from the curves, and flipping gives it back.
    null = (flipped.flatten() * (n_samples / (n_samples - 1)) ** 0.5).sort().values
    correlation = gram(whitened)
    norms = block_norms(correlation).fill_diagonal_(0)
    observed, order = norms[first, second].sort(descending=True)
    by_chance = (len(null) - torch.searchsorted(null, observed)) / _N_FLIPS
    order = order[by_chance <= _FALSE_SHARE * len(order)]
    margin = _CLEARLY * flipped.var(0).mean().sqrt()
    direct = _is_direct(correlation, norms, first[order], second[order], null[-1], margin)
    counts = direct.cumsum(0)
    passing = direct & (by_chance[: len(order)] <= _FALSE_SHARE * counts)
    return int(counts[passing].max()) if passing.any() else 0


def _pair_norms(whitened: Tensor) -> Tensor:
    """‖Z_iᵀ Z_j‖_F, from the inner products of Z_i Z_iᵀ where those are the smaller matrices."""
    n_samples, n_nodes, rank = whitened.shape
    if n_samples * (n_nodes + rank) > n_nodes * rank**2:
        return block_norms(gram(whitened))
    nodes = whitened.transpose(0, 1)
    kernels = (nodes @ nodes.mT).flatten(1)
    return (kernels @ kernels.T).clamp_min(0).sqrt()


def _is_direct(
    correlation: Tensor,
    norms: Tensor,
    first: Tensor,
    second: Tensor,
    chance: Tensor,
    margin: Tensor,
) -> Tensor:
    """False for pairs (i, k) with a route stronger by `margin`, and R_ik ≈ R_ij R_jk for some j."""
    routes = norms
    for node in range(len(norms)):
        routes = torch.maximum(routes, torch.minimum(routes[node, :, None], routes[node]))
    direct = []
    for i, k in zip(first.split(1024), second.split(1024), strict=True):
        j = torch.minimum(norms[i], norms[k]).argmax(1)
        left = correlation[i, :, k] - correlation[i, :, j] @ correlation[j, :, k]
        unexplained = torch.linalg.matrix_norm(left) > chance
        direct.append(unexplained | (routes[i, k] <= norms[i, k] + margin))
    return torch.cat(direct)
