"""The multi-response group lasso along a path of penalties, for a batch of problems at once.

It minimises ‖Z − XB‖² / 2n + λ Σ √|g| ‖B_g‖ over B, where g runs over groups of rows of B. The
method is over-relaxed ADMM on a working set of columns, several penalties at a time. Unlike a
gradient method it is hardly slowed by correlated columns, and unlike coordinate descent each
step is one matrix product.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from plicca.solvers.designs import Design, GramDesign
from plicca.solvers.shrinkage import group_norms, shrinkage_factor

_RELAXATION = 1.6
_STEPS_PER_CHECK = 4
_FIRST_REBALANCE = 32
_FEWEST_NEW_COLUMNS = 48
# ADMM's ρ starts at this multiple of the penalty, relative to the one that selects nothing.
_STEP = 4.0


class PathPiece(NamedTuple):
    """Solutions at l successive penalties, on k columns outside which they are zero."""

    penalties: Tensor  # (b, l)
    index: Tensor  # type: ignore[assignment]  # (b, k)
    weights: Tensor  # (b, l, k, d)
    gram: Tensor  # (b, k, k)
    residuals: Tensor  # (b, l): the largest violation of the KKT conditions, as a share of λ

    def dense(self, n_columns: int) -> Tensor:
        """The weights on all columns, (b, l, p, d)."""
        return scatter_rows(self.weights, self.index[:, None], n_columns)


def scatter_rows(rows: Tensor, index: Tensor, n_rows: int) -> Tensor:
    """(..., n_rows, d), which holds `rows` (..., k, d) at `index` (..., k) and is 0 elsewhere."""
    whole = rows.new_zeros(*rows.shape[:-2], n_rows, rows.shape[-1])
    return whole.scatter_(-2, index[..., None].expand_as(rows), rows)


def largest_penalty(cross: Tensor, membership: Tensor | None = None) -> Tensor:
    """The least penalty (...,) that selects nothing, for XᵀZ / n of shape (..., p, d)."""
    norms = group_norms(cross, membership)[..., 0]
    return (norms if membership is None else norms / _sizes(membership, norms).sqrt()).amax(-1)


def group_lasso(
    gram: Tensor,
    cross: Tensor,
    penalties: Tensor,
    membership: Tensor | None = None,
    *,
    tolerance: float = 1e-6,
    max_steps: int = 5000,
) -> tuple[Tensor, Tensor]:
    """B (..., l, p, d) at each penalty, and how far from optimal each stopped, (..., l).

    `gram` (..., p, p) is XᵀX / n for standardised X, `cross` (..., p, d) is XᵀZ / n, and
    `penalties` (l,) or (..., l) are positive and descend.
    """
    batch, (p, d) = cross.shape[:-2], cross.shape[-2:]
    design = GramDesign(gram.expand(*batch, p, p).reshape(-1, p, p))
    penalties = penalties.expand(*batch, -1).reshape(batch.numel(), -1)
    path = group_lasso_path(
        design,
        cross.reshape(-1, p, d),
        penalties,
        membership,
        tolerance=tolerance,
        max_steps=max_steps,
    )
    weights, residuals = zip(*[(piece.dense(p), piece.residuals) for piece in path], strict=True)
    return torch.cat(weights, 1).reshape(*batch, -1, p, d), torch.cat(residuals, 1).reshape(
        *batch, -1
    )


def group_lasso_path(
    design: Design,
    cross: Tensor,
    penalties: Tensor,
    membership: Tensor | None = None,
    *,
    tolerance: float = 1e-6,
    max_steps: int = 5000,
    stride: int = 3,
    likely: Tensor | None = None,
) -> Iterator[PathPiece]:
    """Yield the path `stride` penalties at a time, so that the caller can stop it early.

    `cross` (b, p, d) is XᵀZ / n, and `penalties` (l,) or (b, l) are positive and descend.
    `membership` (p,) numbers each column's group. A solution is done when no KKT condition is
    violated by more than `tolerance` times its penalty; otherwise a warning says by how much.
    `likely` (p,) marks columns with which to start the working sets.
    """
    n_problems, _, n_targets = cross.shape
    norm = _GroupNorm(membership, cross)
    top = largest_penalty(cross, membership).clamp_min(torch.finfo(cross.dtype).tiny)
    # Columns lie along the last axis from here on, where reductions over targets are fastest.
    cross = cross.mT.contiguous()[:, None]
    weights, slopes = torch.zeros_like(cross), cross
    for levels in penalties.expand(n_problems, -1).split(stride, 1):
        level, shape = levels[:, :, None, None], (n_problems, levels.shape[1], n_targets, -1)
        step = (_STEP * levels[:, -1] / top).clamp(1e-4, 1)
        kept = norm(weights)[:, 0, 0] > 0
        kept = kept if likely is None else kept | likely
        pull = (norm(slopes) / level[:, -1:])[:, 0, 0]
        while True:
            index = _working_set(kept, pull)
            gram, reach = design.restrict(index)
            places = index[:, None, None].expand(shape)
            local = _Restricted(gram, cross.gather(3, places[:, :1]), level, index, membership)
            start = [part.expand(shape).gather(3, places) for part in (weights, slopes)]
            solved, residuals = local.solve(start[0], start[1], step, tolerance, max_steps)
            slopes = cross - design.spread(solved.flatten(1, 2), reach).view(shape)
            weights = torch.zeros_like(slopes).scatter_(3, places, solved)
            pull = (norm(slopes) / level).amax(1)[:, 0]
            if not float(pull.scatter(1, index, 0).max()) > 1 + tolerance:
                break
            # The set only grows within a piece, so this ends.
            kept = torch.zeros_like(kept).scatter_(1, index, True)
        _warn_if_short(residuals, tolerance)
        yield PathPiece(levels, index, solved.mT, gram, residuals)
        weights, slopes = weights[:, -1:], slopes[:, -1:]


class _GroupNorm:
    """‖B_g‖ / √|g| for the group of each column of (b, l, d, p), as (b, l, 1, p)."""

    def __init__(self, membership: Tensor | None, like: Tensor) -> None:
        self.membership = membership
        self.sizes = None if membership is None else _sizes(membership, like)

    def __call__(self, values: Tensor) -> Tensor:
        if self.sizes is None:
            return values.square().sum(-2, keepdim=True).sqrt_()
        return group_norms(values.mT, self.membership).mT / self.sizes.sqrt()


class _Restricted:
    """The problems on their working sets. Weights and slopes are (b, l, d, k)."""

    def __init__(
        self, gram: Tensor, cross: Tensor, level: Tensor, index: Tensor, membership: Tensor | None
    ) -> None:
        self.gram, self.cross, self.level = gram, cross, level
        self.averaging = None
        if membership is not None:
            groups = membership[index]
            same = groups[:, :, None] == groups[:, None]
            self.averaging = same / _sizes(membership, gram)[index][:, None]

    def solve(
        self, weights: Tensor, slopes: Tensor, step: Tensor, tolerance: float, max_steps: int
    ) -> tuple[Tensor, Tensor]:
        """Run ADMM from a warm start with ρ = `step` (b,). If that is slow, ρ adapts by column."""
        taken, stage = 0, _FIRST_REBALANCE
        dual = slopes * (self.level / self._norm(slopes)).clamp_max(1)
        rho = step[:, None, None, None].expand(-1, 1, 1, weights.shape[-1])
        while True:
            factor = torch.linalg.cholesky_ex(self.gram + rho[:, 0, 0].diag_embed()).L
            inverse = torch.cholesky_inverse(factor)
            offset = _RELAXATION * self._times(self.cross, inverse)
            inverse *= _RELAXATION * rho[:, 0].mT
            state, threshold = weights + dual / rho, self.level / rho
            weights = state * shrinkage_factor(self._norm(state), threshold)
            for _ in range(0, stage, _STEPS_PER_CHECK):
                for _ in range(_STEPS_PER_CHECK):
                    mirrored = torch.lerp(state, weights, 2.0)
                    state.add_(offset).sub_(weights, alpha=_RELAXATION)
                    state.flatten(1, 2).baddbmm_(mirrored.flatten(1, 2), inverse)
                    weights = state * shrinkage_factor(self._norm(state), threshold)
                taken += _STEPS_PER_CHECK
                residuals = self._residuals(weights)
                if not float(residuals.max()) > tolerance or taken >= max_steps:
                    return weights, residuals
            dual = (state - weights) * rho
            # The penalty's curvature at a group is λ / ‖B_g‖, and ADMM is fastest a little below.
            curvature = (self.level / self._norm(weights)).amin(1, keepdim=True)
            rho = (rho * (0.3 * curvature).clamp(1e-7, 1)).sqrt()
            stage = min(2 * stage, 512)

    def _residuals(self, weights: Tensor) -> Tensor:
        slopes = (self.cross - self._times(weights, self.gram)) / self.level
        lengths = self._norm(weights)
        active = lengths > 0
        slopes.addcdiv_(weights, torch.where(active, lengths, 1), value=-1)
        return (self._norm(slopes) - (~active).to(slopes)).amax((2, 3)).clamp_min(0)

    def _norm(self, values: Tensor) -> Tensor:
        squares = (values * values).sum(2, keepdim=True)
        if self.averaging is not None:
            squares = self._times(squares, self.averaging)
        return squares.sqrt_()

    @staticmethod
    def _times(values: Tensor, matrices: Tensor) -> Tensor:
        return torch.bmm(values.flatten(1, 2), matrices).view(values.shape)


def _working_set(kept: Tensor, pull: Tensor) -> Tensor:
    """Columns (b, k): those `kept`, and those whose slope most exceeds the penalty (`pull` > 1).

    The set at most doubles, since many slopes fall back once the first columns have entered.
    """
    n_kept, n_wanted = torch.stack([kept, kept | (pull > 1)]).sum(2).amax(1).tolist()
    size = min(n_wanted + n_wanted // 8 + 8, 2 * n_kept + _FEWEST_NEW_COLUMNS, pull.shape[1])
    return pull.masked_fill(kept, torch.inf).topk(size, sorted=False).indices.sort().values


def _sizes(membership: Tensor, like: Tensor) -> Tensor:
    return torch.bincount(membership)[membership].to(like)


def _warn_if_short(residuals: Tensor, tolerance: float) -> None:
    worst = float(residuals.max())
    if worst != worst:
        raise FloatingPointError("The group lasso met NaN; check its inputs.")
    if worst > tolerance:
        warnings.warn(
            f"The group lasso stopped early: its optimality conditions are off by {worst:.2g} of "
            f"the penalty, and {tolerance:.2g} was sought. A larger penalty converges sooner.",
            ConvergenceWarning,
            stacklevel=3,
        )
