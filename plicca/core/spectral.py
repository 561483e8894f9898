"""Functions of symmetric matrices, batched over leading axes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

# CUDA's batched solver has failed on more than about 32,000 matrices.
_MOST_MATRICES = 16_384
# On a CPU, LAPACK takes a batch in turn, and gives matrices up to this side one thread.
_SERIAL_SIDE = 32
_VALUES_PER_THREAD = 2**15


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues (..., m) and eigenvectors (..., m, m) of symmetric (..., m, m)."""
    count, side = matrices.shape[:-2].numel(), matrices.shape[-1]
    n_threads = 1
    if matrices.device.type == "cpu" and side <= _SERIAL_SIDE:
        n_threads = max(1, min(torch.get_num_threads(), matrices.numel() // _VALUES_PER_THREAD))
    if n_threads == 1 and count <= _MOST_MATRICES:
        values, vectors = torch.linalg.eigh(matrices)
        return values, vectors
    pieces = matrices.flatten(0, -3).split(min(-(-count // n_threads), _MOST_MATRICES))
    with ThreadPoolExecutor(n_threads) as pool:
        parts = list((pool.map if n_threads > 1 else map)(torch.linalg.eigh, pieces))
    values, vectors = (torch.cat(own) for own in zip(*parts, strict=True))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def compose(values: Tensor, vectors: Tensor) -> Tensor:
    """V diag(values) Vᵀ."""
    return (vectors * values.unsqueeze(-2)) @ vectors.mT


def spectral(matrices: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `function` to the ascending eigenvalues (..., m) of symmetric (..., m, m)."""
    values, vectors = eigh(matrices)
    return compose(function(values), vectors)


def pseudo_power(values: Tensor, power: float, tolerance: float = 1e-10) -> Tensor:
    """`values ** power`, and 0 for those below `tolerance` times the largest of the last axis."""
    kept = values > tolerance * values.amax(-1, keepdim=True).clamp_min(0)
    return torch.where(kept, values, 1.0).pow(power) * kept


def matrix_power(matrices: Tensor, power: float, tolerance: float = 1e-10) -> Tensor:
    """A power of positive semidefinite matrices, taken on their range."""
    return spectral(matrices, lambda values: pseudo_power(values, power, tolerance))


def peak_signs(columns: Tensor) -> Tensor:
    """The sign (1, k) of each column's largest entry, by which eigenvectors are made to agree."""
    return columns.gather(0, columns.abs().argmax(0, keepdim=True)).sign()


def symmetrize(matrices: Tensor) -> Tensor:
    """(A + Aᵀ) / 2."""
    return (matrices + matrices.mT) / 2


def identity(size: int, like: Tensor) -> Tensor:
    """The identity matrix with the device and dtype of `like`."""
    return torch.eye(size, dtype=like.dtype, device=like.device)
