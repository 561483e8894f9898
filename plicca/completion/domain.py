"""The grid, and the serrated domain on which the data show the covariance.

A serrated domain is held as `first` (p,), which never falls: the earliest grid point that is
paired with each point.
"""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from plicca.completion.batches import positions
from plicca.completion.curves import Curves
from plicca.core.arrays import as_tensor
from plicca.core.errors import InputError
from plicca.core.grids import as_times
from plicca.core.settings import check_number

_HOST = torch.device("cpu")
_GRID_SIZE = 101
# So far past the last time, as a share of the grid's length, is as good as at it.
OVERHANG = 0.05
# A stretch with this share of the subjects, and at least so many, is a study of its own.
_COHORT_SHARE, _COHORT_SIZE = 0.1, 3


def choose_grid(curves: Curves, grid: Any) -> np.ndarray:
    """The times of the result, in the order in which the user will see them."""
    start, stop = curves.time.min(), curves.time.max()
    if grid is None:
        times = curves.columns if curves.columns is not None else _natural_grid(curves.time)
    elif np.ndim(grid) == 0:
        check_number("grid", grid, minimum=2, integer=True, also=[None])
        times = np.unique(np.linspace(start, stop, grid))
    else:
        times = as_times(grid, len(grid), _HOST).numpy()
        slack = 1e-6 * (stop - start)
        if len(times) and (times.min() > start + slack or times.max() < stop - slack):
            raise InputError(
                f"grid runs from {times.min():g} to {times.max():g}, but the visits from "
                f"{start:g} to {stop:g}; widen it or drop those visits."
            )
    if len(times) < 2:
        raise InputError("curves has a single time; a covariance of curves needs two or more.")
    return times.copy()


def _natural_grid(time: np.ndarray) -> np.ndarray:
    distinct = np.unique(time)
    if len(distinct) <= _GRID_SIZE:
        return distinct
    even = np.linspace(distinct[0], distinct[-1], _GRID_SIZE)
    if np.ptp(np.quantile(time, [0.25, 0.75])) > np.ptp(distinct) / 8:
        return even
    # Most visits crowd into a short stretch, so half of the points follow them there.
    shares = (np.linspace(0, 1, len(distinct)) + (distinct - even[0]) / np.ptp(even)) / 2
    return np.interp(np.linspace(0, 1, _GRID_SIZE), shares, distinct)


def spanning_counts(curves: Curves, grid: np.ndarray) -> np.ndarray:
    """(p, p) the number of subjects whose follow-up covers both of two grid points."""
    begins, ends = (positions(time, grid) for time in _follow_up(curves))
    starts, stops = np.floor(begins).astype(int), np.ceil(ends).astype(int)
    size = len(grid)
    spans = np.bincount(starts * size + stops, minlength=size**2).reshape(size, size)
    counts = np.triu(spans.cumsum(0)[:, ::-1].cumsum(1)[:, ::-1])
    return np.maximum(counts, counts.T)


def _follow_up(curves: Curves) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last time of each subject who has a visit."""
    counts = curves.counts()
    stops = counts.cumsum()[counts > 0]
    return curves.time[stops - counts[counts > 0]], curves.time[stops - 1]


def name_unconnected(curves: Curves, grid: np.ndarray) -> None:
    """Refuse cohorts that no subject links, and warn of stray visits and of ends with none."""
    begins, ends = _follow_up(curves)
    if not (ends > begins).any():
        raise InputError(
            f"No subject in curves is seen at two times, so nothing connects {grid[0]:g} to "
            f"{grid[-1]:g}; give subjects with repeated visits."
        )
    order = begins.argsort()
    begins, reach, followed = (
        begins[order],
        np.maximum.accumulate(ends[order]),
        (ends > begins)[order],
    )
    heads = np.flatnonzero(np.r_[True, begins[1:] > reach[:-1]])
    tails = np.r_[heads[1:], len(begins)] - 1
    sizes = np.add.reduceat(followed.astype(int), heads)
    stretches = np.stack([begins[heads], reach[tails]], 1)
    cohorts = sizes >= max(_COHORT_SIZE, _COHORT_SHARE * sizes.sum())
    if cohorts.sum() > 1:
        raise InputError(
            f"No subject in curves connects the times {_listed(stretches[cohorts])}; "
            "fit each stretch on its own, or add subjects seen in both."
        )
    if len(heads) > 1:
        main = np.arange(len(heads)) == sizes.argmax()
        warnings.warn(
            f"No subject in curves connects the times {_listed(stretches[~main])} with "
            f"{_listed(stretches[main])}, so the covariance between them is extrapolated.",
            stacklevel=3,
        )
    if max(begins[0] - grid[0], grid[-1] - reach[-1]) > OVERHANG * np.ptp(grid):
        warnings.warn(
            f"curves has visits only from {begins[0]:g} to {reach[-1]:g}, so the rest of the times "
            f"{grid[0]:g} to {grid[-1]:g} is extrapolated.",
            stacklevel=3,
        )


def _listed(stretches: np.ndarray) -> str:
    names = [f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in stretches[:4]]
    return " and ".join(names) + (f" (and {len(stretches) - 4} more)" if len(stretches) > 4 else "")


def supported_domain(counts: np.ndarray, min_subjects: int) -> np.ndarray:
    """The widest serrated domain whose pairs all have enough subjects in `counts` (p, p).

    Where a time has few subjects at all, a quarter of them is enough. Neighbours are always paired.
    """
    own, index = counts.diagonal(), np.arange(len(counts))
    needed = np.clip(np.minimum(own[:, None], own) / 4, 1, min_subjects)
    lacking = np.tril(counts < needed, -2)
    return np.maximum.accumulate((lacking * (index + 1)).max(1))


def given_domain(intervals: Any, grid: np.ndarray) -> np.ndarray:
    """The union of the squares over (m, 2) `intervals` of time."""
    ends = as_tensor(intervals, "domain", _HOST).numpy()
    if ends.ndim != 2 or ends.shape[1] != 2 or not (ends[:, 0] < ends[:, 1]).all():
        raise InputError("domain must be 'auto' or a list of (start, stop) with start < stop.")
    slack = 1e-9 * np.ptp(grid)
    first = np.arange(len(grid))
    for start, stop in ends:
        inside = np.flatnonzero((grid >= start - slack) & (grid <= stop + slack))
        first[inside] = np.minimum(first[inside], inside[:1])
    breaks = np.flatnonzero(first == np.arange(len(grid)))[1:]
    if len(breaks):
        raise InputError(
            f"No interval of domain connects the times {grid[breaks[0] - 1]:g} and "
            f"{grid[breaks[0]]:g}; give overlapping ones from {grid[0]:g} to {grid[-1]:g}."
        )
    return first


def with_fewer_teeth(first: np.ndarray) -> np.ndarray:
    """A domain within this one, whose intervals each advance by a sixteenth of their length."""
    intervals = intervals_of(first)
    kept = intervals[:1]
    for (start, stop), (following, _) in pairwise(intervals[1:]):
        length = kept[-1][1] - kept[-1][0]
        if 16 * (start - kept[-1][0]) >= length or 2 * (kept[-1][1] - following) < length:
            kept.append((start, stop))
    fewer = np.full_like(first, intervals[-1][0])
    for start, stop in reversed(kept):
        fewer[:stop] = start
    return fewer


def intervals_of(first: np.ndarray) -> list[tuple[int, int]]:
    """The domain's maximal intervals, each as the bounds of a slice."""
    stops = np.flatnonzero(np.r_[np.diff(first) > 0, True]) + 1
    return list(zip(first[stops - 1].tolist(), stops.tolist(), strict=True))


def mask_of(first: np.ndarray) -> np.ndarray:
    """(p, p) True on the domain."""
    reached = np.arange(len(first)) >= first[:, None]
    return reached & reached.T
