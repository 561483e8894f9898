"""Grids of times, and integration over them."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor, require_finite
from plicca.core.errors import InputError


def times_of(curves: Any, times: Any) -> Any:
    """The `times` given, or else a frame's column labels if those are numbers or dates."""
    if times is None and isinstance(curves, pd.DataFrame):
        labels = curves.columns
        # pandas's own 0, 1, 2, ... say nothing of time.
        numbered = labels.equals(pd.RangeIndex(len(labels)))
        times = (
            labels if labels.dtype.kind in "iufMm" and labels.is_unique and not numbered else None
        )
    return in_days(times)


def in_days(time: Any) -> Any:
    """Dates and durations as numbers of days, and anything else as it is."""
    kind = getattr(getattr(time, "dtype", None), "kind", None)
    if kind == "M":
        time = pd.to_datetime(time, utc=True) - pd.Timestamp(0, tz="UTC")
    return pd.to_timedelta(time) / pd.Timedelta(days=1) if kind in ("M", "m") else time


def as_times(times: Any, length: int, device: torch.device) -> Tensor:
    """`length` distinct times in any order; evenly spaced on [0, 1] where none are given."""
    if times is None:
        return torch.linspace(0, 1, length, dtype=torch.float64, device=device)
    grid = as_tensor(times, "times", device)
    if grid.shape != (length,):
        raise InputError(
            f"times has shape {tuple(grid.shape)}, but the curves have {length} points; "
            "give one time for each."
        )
    require_finite(grid, "times")
    distinct, counts = grid.unique(return_counts=True)
    if len(distinct) < length:
        raise InputError(
            f"times holds {float(distinct[counts.argmax()]):g} more than once; "
            "average the repeated points."
        )
    return grid.clone()


def quadrature_weights(times: Tensor) -> Tensor:
    """The share of the domain nearest to each time, in the order given; they sum to one.

    The domain reaches half a step past each end, so that an even grid has equal weights.
    """
    if len(times) == 1:
        return torch.ones_like(times)
    ordered, order = times.sort()
    steps = ordered.diff()
    widths = torch.cat([steps[:1], steps]) + torch.cat([steps, steps[-1:]])
    return (widths / widths.sum())[order.argsort()]
