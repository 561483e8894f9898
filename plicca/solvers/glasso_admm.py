"""The ADMM of Waghmare (2023), section 4.7.2: a slow cross-check that shares no step with ours."""

import math

import torch
from torch import Tensor

from plicca.core.spectral import spectral, symmetrize
from plicca.solvers.glasso import gather_solution
from plicca.solvers.glasso_descent import Solution, block_norms, descend
from plicca.solvers.shrinkage import shrinkage_factor


def admm(correlation: Tensor, penalty: float, tol: float = 1e-5, max_iter: int = 2000) -> Solution:
    """Solve for `correlation` (p, m, p, m) with ρ = 1, until the gap is at most `tol`."""
    matrix = correlation.flatten(2).flatten(0, 1)
    sparse = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    dual = torch.zeros_like(matrix)
    for n_iter in range(1, max(max_iter, 1) + 1):
        smooth = spectral(sparse - dual - matrix, lambda g: (g + (g.square() + 4).sqrt()) / 2)
        blocks = symmetrize(smooth + dual).reshape_as(correlation)
        factors = shrinkage_factor(block_norms(blocks), penalty).fill_diagonal_(1)
        before, sparse = sparse, (blocks * factors[:, None, :, None]).reshape_as(matrix)
        dual += smooth - sparse
        moved = torch.maximum(torch.dist(smooth, sparse), torch.dist(before, sparse))
        if moved < math.sqrt(2 * tol) or n_iter >= max_iter:
            precision = gather_solution(sparse.view_as(correlation), penalty).precision
            # No step is taken: this only measures the gap.
            solution = descend(correlation, penalty, precision, tol, max_iter=0)
            solution.n_iter = n_iter
            if solution.gap <= tol:
                break
    return solution
