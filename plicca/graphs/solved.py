"""Solutions of the functional graphical lasso, as they are kept and handed to users."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import symmetrize
from plicca.core.state import Saved
from plicca.graphs.memory import require_memory
from plicca.graphs.operator import correlation_matrix
from plicca.solvers.glasso_descent import BlockMatrix, Solution


@dataclass(frozen=True)
class GraphPath:
    """Graphs along falling `penalties` (k,), each within `gaps` (k,) of the optimum.

    `strengths` and `adjacencies` are (k, nodes, nodes). `entry_penalties` (nodes, nodes) ranks
    the pairs: the penalty at which each first becomes an edge, interpolated between the steps, or
    for a pair that never does, the norm of its gradient at the last step.
    """

    penalties: np.ndarray
    strengths: np.ndarray
    adjacencies: np.ndarray
    gaps: np.ndarray
    entry_penalties: np.ndarray
    ridge: float
    node_names: np.ndarray


@dataclass
class GraphOperators(Saved):
    """R as a factor (k, p, r) and Q − I as blocks, in the nodes' `bases` (p, m, r)."""

    sizes: list[int]
    bases: Tensor
    factor: Tensor
    rows: Tensor
    columns: Tensor
    blocks: Tensor

    @classmethod
    def of(
        cls, sizes: list[int], bases: Tensor, whitened: Tensor, precision: BlockMatrix
    ) -> "GraphOperators":
        # The triangular factor depends on the covariance alone, so no subject's row is kept.
        factor = torch.linalg.qr(whitened.flatten(1), mode="r").R.unflatten(1, whitened.shape[1:])
        blocks = precision.blocks.clone()
        blocks.diagonal(dim1=1, dim2=2).sub_(
            (precision.rows == precision.columns).to(blocks)[:, None]
        )
        return cls(sizes, bases, factor, precision.rows, precision.columns, blocks)

    def correlation(self) -> Tensor:
        self._require_room()
        on_points = (self.factor.transpose(0, 1) @ self.bases.mT).transpose(0, 1)
        return self._unpadded(correlation_matrix(on_points))

    def precision(self) -> Tensor:
        self._require_room()
        blocks = self.bases[self.rows] @ self.blocks @ self.bases[self.columns].mT
        own = self.rows == self.columns
        blocks[own] = symmetrize(blocks[own])
        matrix = self._unpadded(BlockMatrix(self.rows, self.columns, blocks).dense(len(self.sizes)))
        matrix.diagonal().add_(1)
        return matrix

    def _require_room(self) -> None:
        side = self.bases.shape[:2].numel()
        remedy = "use strength_ and adjacency_, or a coarser grid"
        require_memory(16 * side**2, self.bases.device, f"A matrix of {side:,} rows", remedy)

    def _unpadded(self, matrix: Tensor) -> Tensor:
        square = matrix.flatten(2).flatten(0, 1)
        if min(self.sizes) == max(self.sizes):
            return square
        sizes = torch.tensor(self.sizes, device=matrix.device)
        points = (torch.arange(matrix.shape[1], device=matrix.device) < sizes[:, None]).flatten()
        return square[points][:, points]


def strengths(solution: Solution, sizes: list[int]) -> Tensor:
    """Frobenius norms (p, p) of the blocks of Q, which is the identity outside the nodes' bases."""
    precision = solution.precision
    squares = precision.spread(precision.blocks.square().sum((1, 2)), len(sizes))
    squares.diagonal().add_(squares.new_tensor(sizes) - precision.blocks.shape[-1])
    return squares.sqrt()
