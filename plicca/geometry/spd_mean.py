"""The Fréchet mean of positive definite matrices, and the logarithms at it, by Newton's method.

Eigendecompositions of the data are the cost to avoid. A start built from inverses is usually within
1e-3 of the mean. One decomposition there gives the logarithms and their exact derivatives, hence
Newton's step, and the logarithms after that step to first order. Widely spread data take two.

Blocks are laid out as (times, subjects, m, m), so that a product with one matrix for each time is
one large multiplication. Whatever outlives a block goes into a buffer made beforehand: small
tensors left among the large temporary ones would fragment the heap, and double the memory used.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor

from plicca.core.spectral import identity, spectral, symmetrize
from plicca.geometry.manifold import BLOCK_ENTRIES, subjects_per_block, warn_unconverged
from plicca.geometry.symmetric import congruence, inverse_root, log_spectrum, pack

_MOST_STEPS = 50
# Sizes are root mean squares of eigenvalues. The error after a last step is about a fifth of its
# square, and that of the linear solve about a fifth of its tolerance.
_LAST_STEP = 8e-4
_SOLVE_TOLERANCE = 3e-7


def linearise_spd(points: Tensor) -> tuple[Tensor, Tensor]:
    """Means (times, m, m) and log coordinates (n, times, m (m + 1) / 2) of (n, times, m, m)."""
    n, n_times, m, _ = points.shape
    coordinates = points.new_empty((n, n_times, m * (m + 1) // 2))
    width = max(1, BLOCK_ENTRIES // (n * m * m))
    parts = zip(points.split(width, 1), coordinates.split(width, 1), strict=True)
    means, last_steps = zip(*(_newton(part, out) for part, out in parts), strict=True)
    if not all(step <= _LAST_STEP for step in last_steps):
        warn_unconverged(max(last_steps), _MOST_STEPS)
    return torch.cat(means), coordinates


class _Logarithms:
    """The logarithms of a block of whitened matrices C, written to `out`, and their derivatives."""

    def __init__(self, out: Tensor, logs: Tensor, rows: Tensor, keep_slopes: bool) -> None:
        self.out, self.logs, self.rows, self.keep_slopes = out, logs, rows, keep_slopes
        self.slopes: Tensor | None = None

    def compute(self, block: Tensor, whitener: Tensor, rough: bool) -> Tensor:
        """Take the logarithms of C = W `block` Wᵀ, and give their sum."""
        whitened = _times(_times(_by_time(block), whitener.mT).mT, whitener.mT)
        logs, vectors = log_spectrum(symmetrize(whitened.float() if rough else whitened))
        matrices = vectors @ (vectors.mT * logs.unsqueeze(-1))
        self.out.copy_(pack(matrices).transpose(0, 1))
        self.logs.copy_(logs)
        self.rows.copy_(vectors.mT)
        self.slopes = self._slopes() if self.keep_slopes else None
        return matrices.sum(1).double()

    def _slopes(self) -> Tensor:
        gaps = self.logs.unsqueeze(-1) - self.logs.unsqueeze(-2)
        return gaps.div_(gaps.expm1()).nan_to_num_(1.0)

    def _half_product(self, change: Tensor) -> Tensor:
        rotated = _times(self.rows, change.float()) @ self.rows.mT
        return rotated.mul_(self._slopes() if self.slopes is None else self.slopes) @ self.rows

    def total_derivative(self, change: Tensor) -> Tensor:
        """Half the derivative of Σ log((I + E) C (I + E)ᵀ) along E = `change`."""
        return symmetrize(self.rows.flatten(1, 2).mT @ self._half_product(change).flatten(1, 2))

    def move(self, change: Tensor) -> None:
        """Update `out` to the logarithms of (I + E) C (I + E)ᵀ."""
        self.out += pack(self.rows.mT @ self._half_product(2 * change)).transpose(0, 1)


def _newton(points: Tensor, coordinates: Tensor) -> tuple[Tensor, float]:
    """The means, and the size of the last step. Fills in `coordinates`."""
    n, size = len(points), subjects_per_block(points)
    blocks = points.split(size)
    # Derivatives only ever multiply small steps, so single precision is plenty.
    vectors = points.new_empty(points.transpose(0, 1).shape, dtype=torch.float32)
    values = vectors.new_empty(vectors.shape[:-1])
    buffers = coordinates.split(size), values.split(size, 1), vectors.split(size, 1)
    # For large data, recomputing the slopes keeps the memory within twice the input's.
    logs = [_Logarithms(*own, keep_slopes=len(blocks) <= 32) for own in zip(*buffers, strict=True)]
    mean, rough = _start(blocks, n)
    whitener = inverse_root(mean)
    for _ in range(_MOST_STEPS):
        pairs = zip(logs, blocks, strict=True)
        total = _sum(part.compute(block, whitener, rough) for part, block in pairs)
        step = _solve(
            lambda change: _sum(part.total_derivative(change) for part in logs).double() / n,
            symmetrize(total) / n,
        )
        root = mean @ whitener.mT
        mean = symmetrize(congruence(root, spectral(step, _capped_exp)))
        whitener = inverse_root(mean)
        length = float(_size(step @ step).max().sqrt())
        if length <= _LAST_STEP and not rough:
            break
        rough = False
    change = whitener @ root - identity(root.shape[-1], root)
    for part in logs:
        part.move(change)
    coordinates -= coordinates.mean(0)
    return mean, length


def _start(blocks: tuple[Tensor, ...], n: int) -> tuple[Tensor, bool]:
    """A guess that follows every congruence of the data, and whether it is a rough one.

    The logarithms L have mean zero at the Fréchet mean, and L ≈ a sinh L + b tanh(L / 2). The mean
    of sinh L vanishes midway between the arithmetic and harmonic means, and that of the tanh needs
    one more inverse. Each matrix is first scaled to determinant one, since scale averages exactly.
    """
    _, n_times, m, _ = blocks[0].shape
    log_scales = blocks[0].new_empty((n_times, n, 1, 1), dtype=torch.float64)
    arithmetic, harmonic, inverses = log_scales.new_zeros((3, n_times, m, m))
    pairs = list(zip(blocks, log_scales.split(len(blocks[0]), 1), strict=True))
    for block, log_scale in pairs:
        matrices = _by_time(block)
        factors = torch.linalg.cholesky_ex(matrices).L
        log_scale[..., 0, 0] = 2 * factors.diagonal(dim1=-2, dim2=-1).log().mean(-1)
        arithmetic += torch.einsum("tn,tnij->tij", (-log_scale).exp().flatten(1), matrices)
        harmonic += _total_inverse(factors, (log_scale / 2).exp())
    root = torch.linalg.cholesky(arithmetic / n)
    ratio = congruence(root.mT, harmonic / n)
    # The ratio of the two means is at least the identity.
    midway = congruence(root, spectral(ratio, lambda values: values.clamp_min(1).rsqrt()))

    for block, log_scale in pairs:
        shifted = torch.addcmul(_by_time(block), log_scale.exp(), midway[:, None])
        inverses += _total_inverse(torch.linalg.cholesky_ex(shifted).L, (log_scale / 2).exp())
    root = torch.linalg.cholesky_ex(midway).L
    tanh = identity(root.shape[-1], root) - 2 * congruence(root.mT, inverses / n)
    diagonal = tanh.diagonal(dim1=-2, dim2=-1)
    diagonal -= diagonal.mean(-1, keepdim=True)
    # b over the curvature is 4/3 for tight data, and grows slowly with their spread.
    guess = symmetrize(congruence(root, spectral(1.45 * tanh, torch.exp)))
    excess = guess.logdet()[:, None, None] / guess.shape[-1]
    guess *= (log_scales.mean(1) - excess).exp()
    # After a long correction the first Newton step will not be the last, so it need not be precise.
    return guess, bool(_size(tanh).max() > 0.015)


def _total_inverse(factors: Tensor, weights: Tensor) -> Tensor:
    """Σ w² (R Rᵀ)⁻¹ over the subjects, for Cholesky factors R."""
    inverses = torch.linalg.solve_triangular(
        factors.mT, identity(factors.shape[-1], factors), upper=True, left=False
    )
    rows = inverses.mT.mul_(weights).flatten(1, 2)
    return rows.mT @ rows


def _solve(hessian: Callable[[Tensor], Tensor], gradient: Tensor) -> Tensor:
    """Conjugate gradients for each time, to no more precision than Newton's step has."""
    size = _size(gradient)
    tolerance = (0.05 * size * size.clamp_max(0.2)).clamp_min(_SOLVE_TOLERANCE)
    step, residual, direction = torch.zeros_like(gradient), gradient, gradient
    tiny = torch.finfo(gradient.dtype).tiny
    for _ in range(30):
        if bool((size <= tolerance).all()):
            break
        bent = hessian(direction)
        rate = size.square() * len(gradient[0]) / _dot(direction, bent).clamp_min(tiny)
        rate = rate * (size > 1e-14)
        step, residual = step + rate * direction, residual - rate * bent
        previous, size = size, _size(residual)
        direction = residual + (size / previous.clamp_min(tiny)).square() * direction
    # The Hessian is near the identity, which makes this a further iteration for free.
    return step + residual * 0.85


def _capped_exp(values: Tensor) -> Tensor:
    """The exponential of a step, shortened to where the Hessian can be trusted."""
    return (values / values.abs().amax(-1, keepdim=True).clamp_min(1)).exp()


def _by_time(block: Tensor) -> Tensor:
    return block.transpose(0, 1).to(torch.float64, memory_format=torch.contiguous_format)


def _times(matrices: Tensor, factors: Tensor) -> Tensor:
    """(times, subjects, m, m) @ (times, m, m)."""
    return (matrices.flatten(1, 2) @ factors).view(matrices.shape)


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return reduce(Tensor.add_, terms)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((-2, -1), keepdim=True)


def _size(matrices: Tensor) -> Tensor:
    return (_dot(matrices, matrices) / matrices.shape[-1]).sqrt()
