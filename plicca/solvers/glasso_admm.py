"""The ADMM of Waghmare (2023), section 4.7.2.

Each step is an eigendecomposition, so it is slow, but a badly conditioned Q hardly delays it.
"""

import math

import torch
from torch import Tensor

from plicca.core.spectral import identity, spectral, symmetrize
from plicca.solvers.glasso_descent import BlockMatrix, Solution, block_norms
from plicca.solvers.shrinkage import shrinkage_factor

_CHECK_EVERY = 5
_RELAXATION = 1.7


def admm(
    correlation: Tensor,
    penalty: float,
    tol: float = 1e-5,
    max_iter: int = 2000,
    start: BlockMatrix | None = None,
) -> Solution:
    """Solve for `correlation` (p, m, p, m), until the duality gap is at most `tol`.

    Without a `start`, these are the thesis's steps with ρ = 1. With one, they are over-relaxed
    and ρ adapts.
    """
    matrix = correlation.flatten(2).flatten(0, 1)
    if start is None:
        sparse = identity(len(matrix), matrix)
        dual, rho, relaxation = torch.zeros_like(matrix), 1.0, 1.0
    else:
        sparse = start.dense(len(correlation)).to(matrix).view_as(matrix)
        dual, relaxation = torch.linalg.inv(sparse) - matrix, _RELAXATION
        rho = float(dual.norm() / sparse.norm()) or 1.0
    for n_iter in range(1, max_iter + 1):
        target = (rho * sparse - dual - matrix) / (2 * math.sqrt(rho))
        smooth = spectral(target, lambda values: values.asinh().exp()) / math.sqrt(rho)
        moved = symmetrize(sparse.lerp(smooth, relaxation) + dual / rho)
        blocks = moved.reshape_as(correlation)
        factors = shrinkage_factor(block_norms(blocks), penalty / rho).fill_diagonal_(1)
        before, sparse = sparse, (blocks * factors[:, None, :, None]).reshape_as(matrix)
        dual = rho * (moved - sparse)
        if n_iter % _CHECK_EVERY and n_iter < max_iter:
            continue
        gap = _duality_gap(correlation, sparse, dual, penalty)
        if gap <= tol:
            break
        if start is not None:
            apart = torch.dist(smooth, sparse) / sparse.norm()
            drift = rho * torch.dist(before, sparse) / dual.norm()
            rho *= float((apart / drift).nan_to_num(1).sqrt().clamp(0.5, 2))
    idle = block_norms(dual.reshape_as(correlation))
    return Solution.of(
        BlockMatrix.of_dense(sparse.view_as(correlation)), penalty, idle, gap, n_iter
    )


def distant_gap(correlation: Tensor, solution: Solution) -> float:
    """A bound on the gap that is finite even far from the optimum, where the solvers' are not."""
    matrix = correlation.flatten(2).flatten(0, 1)
    precision = solution.precision.dense(len(correlation)).to(matrix).view_as(matrix)
    largest = block_norms(correlation).fill_diagonal_(0).max()
    dual = (identity(len(matrix), matrix) - matrix) * (solution.penalty / largest).clamp_max(1)
    return _duality_gap(correlation, precision, dual, solution.penalty)


def _duality_gap(correlation: Tensor, precision: Tensor, dual: Tensor, penalty: float) -> float:
    """The objective less its lower bound log det(R + Y) + rows, for Y with blocks ≤ penalty."""
    matrix = correlation.reshape_as(precision)
    roots, failures = torch.linalg.cholesky_ex(torch.stack([precision, matrix + dual]))
    if failures.any():
        return math.inf
    norms = block_norms(precision.view_as(correlation)).fill_diagonal_(0)
    linear = (precision * matrix).sum() + penalty * norms.sum() - len(matrix)
    return max(float(linear - 2 * roots.diagonal(dim1=1, dim2=2).log().sum()), 0.0)
