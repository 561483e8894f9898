"""The graphical lasso with blocks for entries:

    minimise  tr(QR) − log det Q + penalty · Σ_{i≠j} ‖Q_ij‖_F  over positive definite Q.

R is given as (p, m, p, m), with identity blocks on its diagonal.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from plicca.core.errors import InputError
from plicca.solvers.glasso_admm import admm
from plicca.solvers.glasso_descent import BlockMatrix, Solution, block_norms, descend, submatrix

# Small components are solved together up to this many rows, to share the cost of each call.
_PACK = 900
# Below this gap, float32's own round-off would be part of the bound.
_FLOAT32_GAP = 1e-8
# Needing more gradient steps than this means a badly conditioned Q, where the ADMM is quicker.
_MOST_DESCENT = 100


class GlassoProblem:
    """One matrix `correlation` (p, m, p, m), to be solved at any number of penalties."""

    def __init__(self, correlation: Tensor, tol: float = 1e-5, max_iter: int = 2000) -> None:
        self.correlation, self.tol, self.max_iter = correlation, tol, max_iter
        self.n_nodes, self.size = correlation.shape[:2]
        norms = block_norms(correlation).double().triu(1)
        self.norms = norms + norms.T

    def empty(self) -> Solution:
        """The solution at the least penalty that leaves no edge."""
        identity = BlockMatrix.identity(self.n_nodes, self.size, self.correlation)
        return Solution(identity, float(self.norms.max()), self.norms, 0.0, 0)

    def solve(self, penalty: float, start: Solution | None = None) -> Solution:
        """The solution to within `tol`, if `max_iter` steps reach it; see its `gap`."""
        if penalty == 0:
            return self._invert()
        empty = self.empty()
        initial = (start or empty).precision
        pull, alone = self.norms.clone(), self.norms.amax(1) <= penalty
        parts, gap, n_iter = [_restrict(empty.precision, alone)], 0.0, 0
        members = [alone.nonzero()[:, 0]]
        for inside in self._packs(penalty):
            nodes = inside.nonzero()[:, 0]
            share = self.tol * len(nodes) / int((~alone).sum())
            found = self._solve_pack(nodes, penalty, _restrict(initial, inside), share)
            parts.append(found.precision)
            members.append(nodes)
            pull[nodes[:, None], nodes] = found.pull
            gap, n_iter = gap + found.gap, max(n_iter, found.n_iter)
        precision = BlockMatrix(
            torch.cat([nodes[part.rows] for nodes, part in zip(members, parts, strict=True)]),
            torch.cat([nodes[part.columns] for nodes, part in zip(members, parts, strict=True)]),
            torch.cat([part.blocks.to(self.correlation.dtype) for part in parts]),
        )
        return Solution(precision, penalty, pull, gap, n_iter)

    def _packs(self, penalty: float) -> Iterator[Tensor]:
        """Masks of whole components of {‖R_ij‖ > penalty}, which are exactly the solution's."""
        graph = csr_array((self.norms > penalty).cpu().numpy())
        _, labels = connected_components(graph, directed=False)
        sizes = np.bincount(labels)
        packs = np.where(sizes > 1, 0, -1)
        pack = filled = 0
        for component in np.argsort(sizes, kind="stable")[(sizes == 1).sum() :]:
            if filled and (filled + sizes[component]) * self.size > _PACK:
                pack, filled = pack + 1, 0
            packs[component], filled = pack, filled + sizes[component]
        for pack in range(packs.max() + 1):
            yield torch.as_tensor(packs[labels] == pack, device=self.norms.device)

    def _solve_pack(
        self, nodes: Tensor, penalty: float, start: BlockMatrix, tol: float
    ) -> Solution:
        def matrix(dtype: torch.dtype) -> Tensor:
            if len(nodes) == self.n_nodes:
                return self.correlation.to(dtype).contiguous()
            return submatrix(self.correlation, nodes, dtype)

        budget = min(self.max_iter, _MOST_DESCENT)
        solution = descend(matrix(torch.float32), penalty, start, max(tol, _FLOAT32_GAP), budget)
        spent = solution.n_iter
        if (solution.gap > tol or tol < _FLOAT32_GAP) and spent < budget:
            solution = descend(
                matrix(torch.float64), penalty, solution.precision, tol, budget - spent
            )
            spent += solution.n_iter
        if solution.gap > tol and spent < self.max_iter:
            left = self.max_iter - spent
            solution = admm(matrix(torch.float64), penalty, tol, left, solution.precision)
            spent += solution.n_iter
        solution.n_iter = spent
        return solution

    def _invert(self) -> Solution:
        root, failure = torch.linalg.cholesky_ex(self.correlation.flatten(2).flatten(0, 1))
        if failure or root.diagonal().min() < 1e-6:
            raise InputError(
                "The correlation is singular, so penalty=0 has no solution; "
                "give a positive penalty or a larger ridge."
            )
        precision = BlockMatrix.of_dense(torch.cholesky_inverse(root).reshape_as(self.correlation))
        return Solution.of(precision, 0.0, self.norms, 0.0, 0)


def _restrict(matrix: BlockMatrix, inside: Tensor) -> BlockMatrix:
    """The blocks among the nodes of the mask `inside`, numbered from 0."""
    kept, number = inside[matrix.rows] & inside[matrix.columns], inside.cumsum(0) - 1
    return BlockMatrix(number[matrix.rows[kept]], number[matrix.columns[kept]], matrix.blocks[kept])
