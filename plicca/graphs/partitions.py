"""Cutting an interval or a rectangle into cells."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor
from plicca.core.errors import InputError
from plicca.core.grids import as_times, quadrature_weights
from plicca.core.settings import check_number


@dataclass
class Partition:
    """The cell of each point (−1 for none) and its quadrature weight, both in the grid's shape.

    `boundaries` (n_cells + 1,) are there where the cells are consecutive intervals.
    """

    labels: Tensor
    weights: Tensor
    n_cells: int
    boundaries: Tensor | None = None


def make_partition(
    shape: tuple[int, ...], times: Any, n_cells: Any, cells: Any, device: torch.device
) -> Partition:
    """Cut a grid of `shape` by the labels `cells`, or else into `n_cells` equal cells."""
    if len(shape) == 1:
        times = [times]
    elif times is None:
        times = [None, None]
    elif not hasattr(times, "__len__") or len(times) != 2:
        raise InputError("times must be a pair for images: the rows' places, and the columns'.")
    axes = [as_times(axis, length, device) for axis, length in zip(times, shape, strict=True)]
    weights = quadrature_weights(axes[0])
    if len(axes) == 2:
        weights = weights[:, None] * quadrature_weights(axes[1])
    if cells is not None:
        labels = _given_labels(cells, shape, device)
        return Partition(labels, weights, int(labels.max()) + 1)
    counts = _counts(n_cells, shape)
    cuts = [_cut(axis, count) for axis, count in zip(axes, counts, strict=True)]
    if len(axes) == 1:
        return Partition(cuts[0][0], weights, counts[0], cuts[0][1])
    return Partition(cuts[0][0][:, None] * counts[1] + cuts[1][0], weights, math.prod(counts))


def _counts(n_cells: Any, shape: tuple[int, ...]) -> list[int]:
    """Cells along each axis. One number for an image gives the squarest cells that make it up."""
    if np.ndim(n_cells) == 0:
        check_number("n_cells", n_cells, minimum=2, integer=True)
        if len(shape) == 1:
            return [int(n_cells)]
        rows = min(
            (count for count in range(1, shape[0] + 1) if n_cells % count == 0),
            key=lambda count: abs(math.log(count**2 / n_cells * shape[1] / shape[0])),
        )
        return [rows, int(n_cells) // rows]
    for count in n_cells:
        check_number("n_cells", count, minimum=1, integer=True)
    if len(n_cells) != len(shape) or math.prod(n_cells) < 2:
        raise InputError(
            f"n_cells is {n_cells!r}, but the grid has shape {shape}; "
            "give one count for each axis, and at least two cells in all."
        )
    return [int(count) for count in n_cells]


def _cut(times: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Labels and boundaries of equal intervals. The domain reaches half a step past each end."""
    if count > len(times):
        raise InputError(
            f"n_cells asks for {count} cells along {len(times)} points; use at most {len(times)}."
        )
    ordered = times.sort().values
    steps = ordered.diff() if len(times) > 1 else torch.ones_like(times)
    low, high = ordered[0] - steps[0] / 2, ordered[-1] + steps[-1] / 2
    # The nudge sends a point on a boundary to the right, whatever its round-off.
    labels = ((times - low) / (high - low) * count + 1e-7).long().clamp_max(count - 1)
    shares = torch.linspace(0, 1, count + 1, dtype=times.dtype, device=times.device)
    boundaries = low + (high - low) * shares
    if (empty := _first_empty(labels, count)) is not None:
        raise InputError(
            f"With n_cells={count}, no time lies in cell {empty} ({float(boundaries[empty]):g} to "
            f"{float(boundaries[empty + 1]):g}); use fewer cells, or label the points with cells=."
        )
    return labels, boundaries


def _given_labels(cells: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    values = as_tensor(cells, "cells", device)
    if values.shape != shape:
        raise InputError(
            f"cells has shape {tuple(values.shape)}, but the grid has shape {shape}; "
            "give each point the number of its cell."
        )
    valid = (values == values.round()) & (values >= -1) & (values < values.numel())
    if not valid.all() or values.max() < 1:
        raise InputError("cells must number two cells or more from 0, with -1 for no cell.")
    labels = values.long()
    if (empty := _first_empty(labels[labels >= 0], int(labels.max()) + 1)) is not None:
        raise InputError(f"cells gives no point to cell {empty}; number them 0, 1, 2 with no gap.")
    return labels


def _first_empty(labels: Tensor, count: int) -> int | None:
    sizes = torch.bincount(labels, minlength=count)
    return int(sizes.argmin()) if sizes.min() == 0 else None
