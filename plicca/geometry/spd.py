"""Symmetric positive definite matrices with the affine-invariant metric."""

import torch
from torch import Tensor

from plicca.core.errors import InputError
from plicca.core.spectral import compose, spectral, symmetrize
from plicca.geometry.manifold import Manifold, first_place, subjects_per_block
from plicca.geometry.spd_mean import linearise_spd
from plicca.geometry.symmetric import (
    congruence,
    inverse_root,
    log_spectrum,
    pack,
    square_root,
    unpack,
)


class SPD(Manifold):
    """Matrices (..., m, m), with ⟨V, W⟩ = tr(P⁻¹ V P⁻¹ W) at P.

    The m (m + 1) / 2 coordinates of V are the upper triangle of P^(-1/2) V P^(-1/2), row by row,
    times √2 off the diagonal.
    """

    point_ndim = 2

    def check(self, points: Tensor, name: str) -> None:
        if points.shape[-1] != points.shape[-2]:
            raise InputError(
                f"{name} must end in square matrices, not {tuple(points.shape[-2:])}; "
                "plicca.connectivity makes them from time series."
            )
        size = subjects_per_block(points)
        lopsided, singular = points.new_empty((2, *points.shape[:2]), dtype=torch.bool)
        for first in range(0, len(points), size):
            rows = slice(first, first + size)
            lopsided[rows], singular[rows] = _faults(points[rows].double())
        if bool(lopsided.any()):
            raise InputError(
                f"{name} is not symmetric at {first_place(lopsided)}; "
                "average each matrix with its transpose."
            )
        if bool(singular.any()):
            raise InputError(
                f"{name} is not positive definite at {first_place(singular)}; estimate the "
                "matrices with plicca.connectivity, or shrink them towards a positive diagonal."
            )

    def linearise(self, points: Tensor) -> tuple[Tensor, Tensor]:
        n, m = len(points), points.shape[-1]
        mean, coordinates = linearise_spd(points.reshape(n, -1, m, m))
        return mean.reshape(points.shape[1:]), coordinates.reshape(*points.shape[:-2], -1)

    def log_coordinates(self, base: Tensor, points: Tensor) -> Tensor:
        return pack(compose(*log_spectrum(symmetrize(congruence(inverse_root(base), points)))))

    def exp_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        whitened = spectral(unpack(coordinates), torch.exp)
        return symmetrize(congruence(square_root(base), whitened))

    def to_coordinates(self, base: Tensor, tangents: Tensor) -> Tensor:
        return pack(congruence(inverse_root(base), tangents))

    def from_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        return symmetrize(congruence(square_root(base), unpack(coordinates)))

    def transport(self, start: Tensor, end: Tensor, tangents: Tensor) -> Tensor:
        whitener = inverse_root(start)
        carrier = square_root(start) @ square_root(congruence(whitener, end)) @ whitener
        return symmetrize(congruence(carrier, tangents))


def _faults(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Which matrices are not symmetric, and which not positive definite, whatever their units."""
    diagonal = matrices.diagonal(dim1=-2, dim2=-1)
    lopsided = (matrices - matrices.mT).flatten(-2).norm(dim=-1) > 1e-5 * diagonal.norm(dim=-1)
    factors, failed = torch.linalg.cholesky_ex(matrices)
    # Round-off lets some singular matrices through, but leaves them a pivot near zero.
    pivots = factors.diagonal(dim1=-2, dim2=-1).square()
    return lopsided, (failed > 0) | (pivots <= 1e-12 * diagonal).any(-1)
