"""The block norms of the inverse correlation operator, its ridge, and its threshold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.core.spectral import eigh, identity, spectral
from plicca.graphs.factors import Factors
from plicca.graphs.operator import BlockOperator

_EXACT_RIDGE = 1e-10
# The share of the sample's dimensions that the fit may use.
_MOST_DIMENSIONS = 0.6
# The ridge on a diagonal block of the precision, as a share of its norm.
_SCALING_RIDGE = 0.003
# Without a clear gap, a norm below this share of the largest is no edge.
_WEAKEST_SHARE = 0.15


@dataclass
class PrecisionNorms:
    """Operator norms (p, p) of the blocks of R⁻¹: `raw`, and `scaled` as partial correlations.

    `chance` is about the largest scaled norm that sampling noise gives to a zero block.
    """

    raw: Tensor
    scaled: Tensor
    chance: float


def choose_ridge(operator: BlockOperator, n_samples: int | None, balance: float) -> float:
    """The ridge with the best Gaussian likelihood under generalised cross-validation."""
    if n_samples is None:
        return _EXACT_RIDGE
    n_points = int((operator.bases != 0).any(2).sum())
    relative = torch.ones_like(operator.variances[:, :1])
    # The balance among blocks depends on the ridge, so the second pass has the first one's.
    for _ in range(2):
        values = torch.linalg.svdvals((operator.scores / relative.sqrt()).flatten(1)).square()
        ridge = cross_validated_ridge(values, n_points, n_samples)
        relative = operator.ridges(ridge, balance) / ridge
    return ridge


def cross_validated_ridge(values: Tensor, n_points: int, n_samples: int) -> float:
    """The κ from 1 to 1e-12 for which K + κ predicts best, from K's nonzero eigenvalues."""
    grid = 10 ** -(torch.arange(49, dtype=values.dtype, device=values.device) / 4)
    leverage = (values / (values + grid[:, None])).sum(1) / (n_samples - 1)
    volume = (values / grid[:, None]).log1p().sum(1) + n_points * grid.log()
    loss = volume + (1 - leverage).log() + n_samples * leverage / (1 - leverage)
    return float(grid[loss.masked_fill(leverage > _MOST_DIMENSIONS, torch.inf).argmin()])


def precision_norms(operator: BlockOperator, ridges: Tensor, factors: Factors) -> PrecisionNorms:
    """Block norms of P = R⁻¹ = S (I − TᵀT) S, where S is diagonal and T has the factor's rank."""
    scores = operator.scores / ridges.sqrt()
    left, singular, directions = torch.linalg.svd(scores.flatten(1), full_matrices=False)
    values = singular.square()
    used = values / (1 + values)
    stretch = (1 + operator.variances / ridges).sqrt()
    factor = (directions * used.sqrt()[:, None]).unflatten(1, scores.shape[1:]) * stretch
    factor = factor.transpose(0, 1)
    own = torch.diag_embed(stretch.square()) - factor.mT @ factor
    scaled = factor @ spectral(own, _regular_inverse_root)
    norms = PrecisionNorms(
        _cross_norms(factor) + torch.diag(eigh(own)[0][:, -1]),
        _cross_norms(scaled) + identity(len(ridges), ridges),
        0.0,
    )
    if factors.n_samples is not None:
        # Only the curves' own rows of the factor carry sampling noise.
        sampled = left[: len(factors.rows)]
        effective = factors.n_samples / factors.kurtosis
        spare = max(effective - 1 - float(sampled.square().sum(0) @ used), 1)
        errors = (sampled / (1 + values).sqrt()) @ scaled
        norms.chance = _chance_level(errors.mT @ errors, spare) / factors.share_seen
    return norms


def _regular_inverse_root(values: Tensor) -> Tensor:
    top = values[:, -1:]
    return ((1 + _SCALING_RIDGE) / (values.clamp_min(0) + _SCALING_RIDGE * top)).sqrt()


def _cross_norms(factor: Tensor) -> Tensor:
    """‖F_iᵀ F_j‖₂ for i ≠ j and F (p, k, r), a row at a time to spare memory."""
    norms = factor.new_zeros(len(factor), len(factor))
    for row in range(len(factor) - 1):
        blocks = factor[row + 1 :].mT @ factor[row]
        norms[row, row + 1 :] = torch.linalg.eigvalsh(blocks.mT @ blocks)[:, -1].clamp_min(0).sqrt()
    return norms + norms.T


def _chance_level(spreads: Tensor, spare: float) -> float:
    """A zero block errs like B_i^(1/2) G B_j^(1/2) / √spare, with `spreads` B and Gaussian G."""
    values = eigh(spreads)[0].clamp_min(0)
    top, total = values[:, -1].sqrt(), values.sum(1).sqrt()
    typical = top[:, None] * (total - top) + (total - top)[:, None] * top
    n_pairs = len(top) * (len(top) - 1) / 2
    tail = math.sqrt(2 * math.log(20 * n_pairs))
    return float((typical + tail * top[:, None] * top).triu(1).max()) / math.sqrt(spare)


def choose_threshold(norms: PrecisionNorms) -> float:
    """Above chance: in the widest gap if that is a decade, or else at a share of the largest."""
    pairs = norms.scaled.triu(1)
    ordered = pairs[pairs > 0].clamp_min(1e-7).sort().values
    if not len(ordered):
        return max(norms.chance, _WEAKEST_SHARE)
    cut = _WEAKEST_SHARE * float(ordered[-1])
    ratios = (ordered[1:] / ordered[:-1]) * (ordered[1:] > norms.chance)
    if len(ratios) and ratios.max() > 10:
        cut = float(ordered[int(ratios.argmax()) :][:2].prod().sqrt())
    return max(norms.chance, cut, 1e-6)
