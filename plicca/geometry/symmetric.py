"""Symmetric matrices: their roots, congruences and packed coordinates."""

import math

import torch
from torch import Tensor

from plicca.geometry.jacobi import unordered_eigh


def congruence(factor: Tensor, matrices: Tensor) -> Tensor:
    """A C Aᵀ."""
    return factor @ matrices @ factor.mT


def square_root(matrices: Tensor) -> Tensor:
    """The symmetric S with S Sᵀ = C, for positive definite C."""
    factor, rotation = _polar(matrices)
    return factor @ rotation.mT


def inverse_root(matrices: Tensor) -> Tensor:
    """The symmetric W with W C Wᵀ = I, for positive definite C."""
    factor, rotation = _polar(matrices)
    return torch.linalg.solve_triangular(factor, rotation, upper=False, left=False)


def _polar(matrices: Tensor) -> tuple[Tensor, Tensor]:
    # Unlike eigenvalues, the Cholesky factor stays exact when regions have very different units.
    factor = torch.linalg.cholesky(matrices)
    left, _, right = torch.linalg.svd(factor)
    return factor, left @ right


def log_spectrum(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, in any order, and the eigenvectors of the logarithms of `matrices`."""
    values, vectors = unordered_eigh(matrices)
    # Round-off may have made the least eigenvalue negative.
    floor = torch.finfo(values.dtype).eps * values.sum(-1, keepdim=True)
    return values.clamp_min(floor).log(), vectors


def pack(matrices: Tensor) -> Tensor:
    """Orthonormal coordinates (..., m (m + 1) / 2) of the symmetric part of (..., m, m)."""
    m = matrices.shape[-1]
    rows, columns = torch.triu_indices(m, m, device=matrices.device)
    doubled = (matrices + matrices.mT).reshape(-1, m * m)
    upper = doubled.gather(1, (rows * m + columns).expand(len(doubled), -1))
    upper *= (1 + (rows != columns)).to(upper.dtype).sqrt() / 2
    return upper.reshape(*matrices.shape[:-2], len(rows))


def unpack(coordinates: Tensor) -> Tensor:
    """The inverse of `pack`."""
    m = math.isqrt(2 * coordinates.shape[-1])
    rows, columns = torch.triu_indices(m, m, device=coordinates.device)
    entries = coordinates * (1 + (rows != columns)).to(coordinates.dtype).rsqrt()
    matrices = coordinates.new_empty((*coordinates.shape[:-1], m, m))
    matrices[..., rows, columns] = entries
    matrices[..., columns, rows] = entries
    return matrices
