"""What every manifold offers, and Euclidean space."""

import warnings
from abc import ABC, abstractmethod

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

# Work goes through blocks of about this many numbers, which caps memory and stays in the cache.
BLOCK_ENTRIES = 2**19


class Manifold(ABC):
    """Operations on points (..., *point shape) that broadcast over the leading axes.

    A tangent vector has the shape of a point. Its coordinates (..., dimension) are taken in an
    orthonormal frame at the base, so that the metric is their dot product.
    """

    #: How many trailing axes make up one point.
    point_ndim = 1

    @abstractmethod
    def check(self, points: Tensor, name: str) -> None:
        """Refuse finite `points` (n, times, *point shape) that do not lie on the manifold."""

    @abstractmethod
    def linearise(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The Fréchet mean over the first axis, and the coordinates of the points' logs there."""

    @abstractmethod
    def log_coordinates(self, base: Tensor, points: Tensor) -> Tensor:
        """The coordinates of `log(base, points)`."""

    @abstractmethod
    def exp_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        """The inverse of `log_coordinates`."""

    @abstractmethod
    def to_coordinates(self, base: Tensor, tangents: Tensor) -> Tensor:
        """The coordinates of tangent vectors at `base`."""

    @abstractmethod
    def from_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        """The inverse of `to_coordinates`."""

    @abstractmethod
    def transport(self, start: Tensor, end: Tensor, tangents: Tensor) -> Tensor:
        """Carry tangent vectors in parallel along the geodesic from `start` to `end`."""

    def mean(self, points: Tensor) -> Tensor:
        """The point with the least sum of squared distances to those along the first axis."""
        return self.linearise(points)[0]

    def log(self, base: Tensor, points: Tensor) -> Tensor:
        """The velocities of the geodesics that go from `base` to `points` in unit time."""
        return self.from_coordinates(base, self.log_coordinates(base, points))

    def exp(self, base: Tensor, tangents: Tensor) -> Tensor:
        """The inverse of `log`."""
        return self.exp_coordinates(base, self.to_coordinates(base, tangents))

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Geodesic distances (...)."""
        return self.log_coordinates(first, second).norm(dim=-1)


class Euclidean(Manifold):
    """Vectors (..., k)."""

    def check(self, points: Tensor, name: str) -> None:
        """Every finite vector is a point."""

    def linearise(self, points: Tensor) -> tuple[Tensor, Tensor]:
        # Measuring from one of the points leaves exact zeros in a constant column.
        coordinates = points - points[0]
        offset = coordinates.mean(0)
        return points[0].double() + offset, coordinates.sub_(offset)

    def log_coordinates(self, base: Tensor, points: Tensor) -> Tensor:
        return points - base

    def exp_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        return base + coordinates

    def to_coordinates(self, base: Tensor, tangents: Tensor) -> Tensor:
        return tangents

    def from_coordinates(self, base: Tensor, coordinates: Tensor) -> Tensor:
        return coordinates

    def transport(self, start: Tensor, end: Tensor, tangents: Tensor) -> Tensor:
        return tangents


def subjects_per_block(points: Tensor) -> int:
    """How many entries of the first axis to take at once."""
    return max(1, BLOCK_ENTRIES // max(1, points.shape[1:].numel()))


def first_place(bad: Tensor) -> str:
    """Names the first true entry of `bad` (n, times), and how many there are."""
    subject, time = np.unravel_index(int(bad.flatten().to(torch.uint8).argmax()), bad.shape)
    place = f"subject {subject}" + (f", time {time}" if bad.shape[1] > 1 else "")
    return f"{place} ({int(bad.sum())} of {bad.numel()} in all)"


def warn_unconverged(step: float, iterations: int) -> None:
    """Say that a Fréchet mean was still moving."""
    warnings.warn(
        f"The Fréchet mean has not converged: after {iterations} steps it was still moving by "
        f"{step:.1e}. The points are very far apart; look for outliers.",
        ConvergenceWarning,
        stacklevel=3,
    )
