"""Visits laid on a grid, in batches of subjects with about as many visits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from plicca.completion.curves import Curves

_MOST_ENTRIES = 500_000
# Working from the gaps pays for at least so many schedules, on at least so many grid points.
_FEWEST_SCHEDULES, _FEWEST_POINTS = 12, 24


@dataclass
class Batch:
    """P schedules of up to k visits, each shared by up to r subjects; the rest is padding.

    A visit reads the curve through H: its value at a grid point, or the line between two.
    """

    nodes: Tensor  # (1 or 2, P, k) the grid points that each visit reads
    weights: Tensor  # (1 or 2, P, k) and their shares; 0 for padding
    values: Tensor  # (P, k, r)
    subjects: Tensor  # (P, r); padding is numbered one past the last subject
    size: int  # of the grid

    @property
    def seen(self) -> Tensor:
        """(P, k) 1 for a visit and 0 for padding."""
        return self.weights.sum(0)

    @cached_property
    def gaps(self) -> "Batch | None":
        """The grid points that each subject lacks, if that is the shorter way to describe them.

        Its `values` are (P, p, 1): each subject's on the whole grid, with zeros in the gaps.
        """
        count, _, sharing = self.values.shape
        small = count < _FEWEST_SCHEDULES or self.size < _FEWEST_POINTS
        if small or sharing > 1 or len(self.nodes) > 1:
            return None
        blank = self.values.new_zeros(count, self.size)
        visits = blank.scatter_add(1, self.nodes[0], self.seen)
        most = max(1, int((visits == 0).sum(1).max()))
        if most > 0.8 * self.nodes.shape[-1] or visits.max() > 1:
            return None
        seen, nodes = (part[None, :, :most] for part in visits.sort(stable=True))
        values = blank.scatter_add(1, self.nodes[0], self.values[..., 0])[..., None]
        return Batch(nodes, 1 - seen, values, self.subjects, self.size)

    def read(self, curves: Tensor) -> Tensor:
        """H x: (F, p) to (F, P, k)."""
        return (curves[:, self.nodes] * self.weights).sum(1)

    def spread(self, at_visits: Tensor) -> Tensor:
        """The sum of Hᵀ v over schedules: (F, P, k) to (F, p)."""
        shares = (at_visits[:, None] * self.weights).flatten(1)
        return shares.new_zeros(len(shares), self.size).index_add_(1, self.nodes.flatten(), shares)

    def read_pairs(self, matrices: Tensor) -> Tensor:
        """H K Hᵀ: (F, p, p) to (F, P, k, k)."""
        flat = matrices.flatten(1)
        parts = [
            flat.gather(1, index.expand(len(flat), -1)).view(-1, *weights.shape).mul_(weights)
            for index, weights in self._corners()
        ]
        return sum(parts[1:], parts[0])

    def spread_pairs(self, at_visits: Tensor) -> Tensor:
        """The sum of Hᵀ M H over schedules: (F, P, k, k) to (F, p, p)."""
        total = at_visits.new_zeros(len(at_visits), self.size**2)
        for index, weights in self._corners():
            total.scatter_add_(1, index.expand(len(total), -1), (at_visits * weights).flatten(1))
        return total.view(-1, self.size, self.size)

    def factor(self, covariance: Tensor, noise: Tensor) -> Tensor:
        """(F, P, k, k) Cholesky factors of H K Hᵀ + noise I, for (F, p, p) and (F,)."""
        blocks, seen = self.read_pairs(covariance), self.seen
        blocks.diagonal(dim1=-2, dim2=-1).add_(noise[:, None, None] * seen + (1 - seen))
        return torch.linalg.cholesky_ex(blocks).L

    def _corners(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows, row_weights in zip(self.nodes, self.weights, strict=True):
            for columns, column_weights in zip(self.nodes, self.weights, strict=True):
                index = rows[:, :, None] * self.size + columns[:, None, :]
                yield index.view(1, -1), row_weights[:, :, None] * column_weights[:, None, :]


def positions(time: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Where times fall on an ascending grid: 2.5 is midway between points 2 and 3."""
    place = np.interp(time, grid, np.arange(len(grid), dtype=np.float64))
    nearest = place.round()
    return np.where(np.abs(place - nearest) < 1e-6, nearest, place)


def make_batches(curves: Curves, grid: np.ndarray, device: torch.device) -> list[Batch]:
    """Group the subjects that have visits. Those with one schedule share its factorisation."""
    place, counts = positions(curves.time, grid), curves.counts()
    starts = counts.cumsum() - counts
    classes = np.where(counts > 0, np.ceil(2 * np.log2(counts.clip(2)) - 1e-9), 0)
    batches = []
    for size_class in np.unique(classes[counts > 0]):
        members = np.flatnonzero(classes == size_class)
        slots = np.arange(counts[members].max())
        filled = slots < counts[members, None]
        visits = (starts[members, None] + slots) * filled
        schedules, values = np.where(filled, place[visits], -1.0), curves.value[visits] * filled
        for rows, real in _sharing(schedules, len(grid)):
            nodes, weights = _interpolation(schedules[rows[:, 0]])
            subjects = np.where(real, members[rows], len(curves))
            parts = (nodes, weights, values[rows].transpose(0, 2, 1), subjects)
            a, b, c, d = (torch.from_numpy(np.ascontiguousarray(x)).to(device) for x in parts)
            batches.append(Batch(a, b, c, d, len(grid)))
    return batches


def _sharing(schedules: np.ndarray, grid_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(P, r) tables of the rows that are equal, each with the mask of what is not padding."""
    width = schedules.shape[1]
    keys = np.ascontiguousarray(schedules).view(f"V{8 * width}").ravel()
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    order, starts = codes.argsort(kind="stable"), sizes.cumsum() - sizes
    classes = np.ceil(np.log2(sizes) / 3)
    for size_class in np.unique(classes):
        chosen = np.flatnonzero(classes == size_class)
        slots = np.arange(sizes[chosen].max())
        step = max(1, _MOST_ENTRIES // (width * max(width, len(slots), grid_size // 8)))
        for part in np.split(chosen, np.arange(step, len(chosen), step)):
            real = slots < sizes[part, None]
            yield order[starts[part, None] + slots * real], real


def _interpolation(schedules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen, place = schedules >= 0, schedules.clip(0)
    share = place % 1
    if not share.any():
        return place[None].astype(np.int64), seen[None].astype(np.float64)
    nodes = np.stack([np.floor(place), np.ceil(place)]).astype(np.int64)
    return nodes, np.stack([1 - share, share]) * seen
