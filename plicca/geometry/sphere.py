"""The unit sphere: directions, and the square roots of densities or compositions."""

import torch
from torch import Tensor

from plicca.core.errors import InputError
from plicca.geometry.manifold import Manifold, first_place, subjects_per_block, warn_unconverged

_MOST_STEPS = 500
_TOLERANCE = 1e-11


class Sphere(Manifold):
    """Unit vectors (..., k), with k − 1 coordinates."""

    def check(self, points: Tensor, name: str) -> None:
        if points.shape[-1] < 2:
            raise InputError(f"{name} needs at least two numbers for each point on a sphere.")
        bad = (points.norm(dim=-1) - 1).abs() > 1e-3
        if bool(bad.any()):
            raise InputError(
                f"{name} is not a unit vector at {first_place(bad)}; divide directions by their "
                "length, and give a density as the square roots of values that sum to one."
            )

    def linearise(self, points: Tensor) -> tuple[Tensor, Tensor]:
        blocks = points.split(subjects_per_block(points))
        total = points.sum(0).double()
        mean = _unit(torch.where(total.norm(dim=-1, keepdim=True) > 1e-8, total, points[0]))
        coordinates = points.new_empty((*points.shape[:-1], points.shape[-1] - 1))
        for _ in range(_MOST_STEPS):
            step = mean.new_zeros(coordinates.shape[1:])
            for block, out in zip(blocks, coordinates.split(len(blocks[0])), strict=True):
                logs = self.log_coordinates(mean, block.double())
                step += logs.sum(0) / len(points)
                out.copy_(logs)
            length = float(step.norm(dim=-1).max())
            if length <= _TOLERANCE:
                return mean, coordinates
            previous, mean = mean, self.exp_coordinates(mean, step)
        warn_unconverged(length, _MOST_STEPS)
        return previous, coordinates.sub_(step)

    def log_coordinates(self, base: Tensor, points: Tensor) -> Tensor:
        across = self.to_coordinates(base, points)
        sine = across.norm(dim=-1, keepdim=True)
        angle = torch.atan2(sine, (base * points).sum(-1, keepdim=True))
        # Every direction leads to the antipode.
        any_direction = across.shape[-1] ** -0.5
        return angle * torch.where(sine > 0, across / sine, any_direction)

    def exp_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        angle = coordinates.norm(dim=-1, keepdim=True)
        tangents = self.from_coordinates(base, coordinates)
        return _unit(angle.cos() * base + (angle / torch.pi).sinc() * tangents)

    def to_coordinates(self, base: Tensor, tangents: Tensor) -> Tensor:
        return _reflect(base, tangents)[..., 1:]

    def from_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        return _reflect(base, torch.nn.functional.pad(coordinates, (1, 0)))

    def transport(self, start: Tensor, end: Tensor, tangents: Tensor) -> Tensor:
        return _mirror(start + end, tangents)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp_min(torch.finfo(vectors.dtype).tiny)


def _mirror(normal: Tensor, vectors: Tensor) -> Tensor:
    normal = _unit(normal)
    return vectors - 2 * (vectors * normal).sum(-1, keepdim=True) * normal


def _reflect(base: Tensor, vectors: Tensor) -> Tensor:
    """The reflection that swaps `base` with the farther pole of the first axis."""
    normal = base.clone()
    normal[..., 0] += torch.ones_like(base[..., 0]).copysign(base[..., 0])
    return _mirror(normal, vectors)
