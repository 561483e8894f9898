"""Proximal gradient for the block graphical lasso, on the blocks that can be nonzero."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import identity, symmetrize
from plicca.solvers.glasso_inverse import SparseInverse
from plicca.solvers.shrinkage import shrinkage_factor

# float32 gives up after this many steps without a smaller residual.
_PATIENCE = 30


@dataclass
class BlockMatrix:
    """A symmetric matrix as `blocks` (e, m, m) at `rows` ≤ `columns`, with all its diagonal."""

    rows: Tensor
    columns: Tensor
    blocks: Tensor

    @classmethod
    def identity(cls, n_nodes: int, size: int, like: Tensor) -> "BlockMatrix":
        nodes = torch.arange(n_nodes, device=like.device)
        return cls(nodes, nodes, identity(size, like).repeat(n_nodes, 1, 1))

    @classmethod
    def of_dense(cls, matrix: Tensor) -> "BlockMatrix":
        rows, columns = block_norms(matrix).triu().nonzero().unbind(1)
        return cls(rows, columns, matrix[rows, :, columns])

    def spread(self, values: Tensor, n_nodes: int) -> Tensor:
        """One value for each block, as a symmetric matrix (p, p)."""
        table = values.new_zeros(n_nodes, n_nodes)
        table[self.rows, self.columns] = table[self.columns, self.rows] = values
        return table

    def dense(self, n_nodes: int) -> Tensor:
        """The matrix as (p, m, p, m)."""
        size = self.blocks.shape[-1]
        matrix = self.blocks.new_zeros(n_nodes, size, n_nodes, size)
        matrix[self.columns, :, self.rows] = self.blocks.mT
        matrix[self.rows, :, self.columns] = self.blocks
        return matrix


@dataclass
class Solution:
    """The estimate at `penalty`, whose objective is at most `gap` above the least.

    `pull` (p, p) is the norm of the gradient for a zero block, and the penalty plus its own norm
    for an edge: edges have pull > penalty.
    """

    precision: BlockMatrix
    penalty: float
    pull: Tensor
    gap: float
    n_iter: int

    @classmethod
    def of(
        cls, precision: BlockMatrix, penalty: float, gradient_norms: Tensor, gap: float, n_iter: int
    ) -> "Solution":
        norms = _norms(precision.blocks)
        strength = precision.spread(norms, len(gradient_norms)).double()
        idle = gradient_norms.double().triu(1).clamp_max(penalty)
        pull = torch.where(strength > 0, penalty + strength, idle + idle.T).fill_diagonal_(0)
        kept = norms > 0
        nonzero = BlockMatrix(precision.rows[kept], precision.columns[kept], precision.blocks[kept])
        return cls(nonzero, penalty, pull, gap, n_iter)

    @property
    def n_edges(self) -> int:
        return int((self.precision.rows != self.precision.columns).sum())


def block_norms(matrix: Tensor) -> Tensor:
    """Frobenius norms (p, q) of the blocks of (p, m, q, m)."""
    # In two steps, because torch is several times slower over axes that are apart.
    by_row = [part.square().sum(1).sum(-1) for part in matrix.split(_rows_in_cache(matrix))]
    return torch.cat(by_row).sqrt()


def submatrix(matrix: Tensor, nodes: Tensor, dtype: torch.dtype) -> Tensor:
    """The blocks of (p, m, p, m) among `nodes`, in their order."""
    size = matrix.shape[1]
    out = matrix.new_empty(len(nodes), size, len(nodes), size, dtype=dtype)
    count = _rows_in_cache(matrix)
    for part, rows in zip(out.split(count), nodes.split(count), strict=True):
        part.copy_(matrix.index_select(0, rows).index_select(2, nodes))
    return out


def _rows_in_cache(matrix: Tensor) -> int:
    return max(1, (2**18 if matrix.is_cpu else 2**26) // matrix[0].numel())


def descend(
    correlation: Tensor, penalty: float, start: BlockMatrix, tol: float, max_iter: int
) -> Solution:
    """Barzilai–Borwein steps from `start`, in the dtype of `correlation` (p, m, p, m)."""
    work = _WorkingSet(correlation, penalty, start)
    recent = deque([work.objective(work.blocks)], maxlen=8)
    if math.isinf(recent[0]):
        no_edges = BlockMatrix.identity(len(correlation), correlation.shape[1], correlation)
        return descend(correlation, penalty, no_edges, tol, max_iter)
    work.differentiate()
    epsilon = torch.finfo(correlation.dtype).eps
    step, best, best_at, n_iter = 1.0, math.inf, 0, 0
    while True:
        work.update_pattern()
        residual = work.residual()
        gap = work.gap(residual) if residual**2 < 2 * tol else math.inf
        if residual < best:
            best, best_at = residual, n_iter
        stalled = correlation.dtype == torch.float32 and n_iter - best_at > _PATIENCE
        # One step is always taken, so that a close warm start still gains and loses its edges.
        if (gap <= tol and n_iter > 0) or stalled or n_iter >= max_iter:
            break
        round_off = 8 * epsilon * (abs(recent[-1]) + correlation[:, :, 0, 0].numel())
        found = _line_search(work, step, max(recent) + round_off)
        if found is None:
            break
        blocks, value, step = found
        move, before = blocks - work.blocks, work.gradient
        work.blocks = blocks
        work.differentiate()
        change = (work.gradient - before).mul_(move.flatten(1).any(1)[:, None, None])
        curvature = work.inner(move, change)
        if curvature > 0:
            long, short = work.inner(move, move) / curvature, curvature / work.inner(change, change)
            step = short if short < 0.5 * long else long
        recent.append(value)
        n_iter += 1
    precision = BlockMatrix(work.rows, work.columns, work.blocks)
    return Solution.of(precision, penalty, work.gradient_norms, work.gap(residual), n_iter)


def _line_search(
    work: "_WorkingSet", step: float, ceiling: float
) -> tuple[Tensor, float, float] | None:
    for _ in range(40):
        blocks = torch.add(work.blocks, work.gradient, alpha=-step)
        blocks *= shrinkage_factor(_norms(blocks), step * work.penalties)[:, None, None]
        value, move = work.objective(blocks), blocks - work.blocks
        if value <= ceiling - 1e-4 * work.inner(move, move) / step:
            return blocks, value, step
        step /= 2
    return None


def _norms(blocks: Tensor) -> Tensor:
    return torch.linalg.vector_norm(blocks.flatten(1), dim=1)


class _WorkingSet:
    """The iterate and its gradient, on the blocks that are nonzero or want to be."""

    def __init__(self, correlation: Tensor, penalty: float, start: BlockMatrix) -> None:
        self.correlation, self.penalty, self.n_nodes = correlation, penalty, len(correlation)
        self.rows, self.columns = start.rows, start.columns
        self.blocks = start.blocks.to(correlation.dtype)
        self._scratch = torch.empty_like(correlation).flatten(2).flatten(0, 1)
        self._plan()

    def _plan(self) -> None:
        edges = self.rows != self.columns
        self.counts = 1 + edges.double()
        self.penalties = edges.to(self.blocks.dtype) * self.penalty
        self.targets = self.correlation[self.rows, :, self.columns]
        self.pattern = self._spread(torch.ones_like(edges))
        pattern: np.ndarray = self.pattern.cpu().numpy()
        self.inverse = SparseInverse(pattern, self.blocks.shape[-1], self.blocks)
        self._ordered: Tensor | None = self.correlation if self.inverse.is_dense else None

    def _spread(self, values: Tensor) -> Tensor:
        return BlockMatrix(self.rows, self.columns, self.blocks).spread(values, self.n_nodes)

    def inner(self, first: Tensor, second: Tensor) -> float:
        return float(
            torch.linalg.vecdot(first.flatten(1), second.flatten(1)).double() @ self.counts
        )

    def objective(self, blocks: Tensor) -> float:
        log_determinant = self.inverse.factorise(self.rows, self.columns, blocks)
        penalty = float((_norms(blocks) * self.penalties).double() @ self.counts)
        return self.inner(blocks, self.targets) - log_determinant + penalty

    def differentiate(self) -> None:
        """R − Q⁻¹, for the blocks last given to `objective`."""
        if self._ordered is None:
            self._ordered = submatrix(self.correlation, self.inverse.order, self.blocks.dtype)
        inverse = self.inverse.invert(self._scratch).view_as(self.correlation)
        self._dense_gradient = torch.sub(self._ordered, inverse, out=inverse)
        self._position = position = self.inverse.position
        self.gradient_norms = block_norms(self._dense_gradient)[position][:, position]
        self._gather_gradient()

    def _gather_gradient(self) -> None:
        gradient = self._dense_gradient[self._position[self.rows], :, self._position[self.columns]]
        own = (self.rows == self.columns).nonzero()[:, 0]
        gradient[own] = symmetrize(gradient[own])
        self.gradient = gradient

    def update_pattern(self) -> None:
        """Take in the blocks that break optimality, and let idle ones go once they are many."""
        nonzero = _norms(self.blocks) > 0
        wanted = (self._spread(nonzero) | (self.gradient_norms > self.penalty)).triu()
        if not (wanted & ~self.pattern).any() and wanted.sum() > 0.7 * len(self.blocks):
            return
        kept = self._spread(torch.arange(1, len(nonzero) + 1, device=nonzero.device))[wanted]
        self.blocks = self.blocks[kept - 1].mul_((kept > 0)[:, None, None])
        self.rows, self.columns = wanted.nonzero().unbind(1)
        self._gather_gradient()
        self._plan()

    def residual(self) -> float:
        """The Frobenius norm of the smallest subgradient."""
        norms = _norms(self.blocks)
        rates = torch.where(norms > 0, self.penalties / norms, 0)
        lengths = _norms(torch.addcmul(self.gradient, rates[:, None, None], self.blocks))
        lengths = torch.where(norms > 0, lengths, (lengths - self.penalties).clamp_min(0))
        return math.sqrt(lengths.double().square() @ self.counts)

    def gap(self, residual: float) -> float:
        """By self-concordance the gap is at most −δ − log(1 − δ), with δ = ‖Q‖₂ · residual."""
        shifted = self.blocks.clone()
        shifted.diagonal(dim1=1, dim2=2).sub_((2 - self.counts)[:, None].to(shifted.dtype))
        spectral_bound = 1 + torch.linalg.eigvalsh(self._spread(_norms(shifted).double()))[-1]
        delta = float(spectral_bound) * residual
        return -delta - math.log1p(-delta) if delta < 1 else math.inf
