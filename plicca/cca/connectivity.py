"""Positive definite connectivity matrices from regional time series."""

import warnings
from collections import defaultdict
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor, like
from plicca.core.device import Device, resolve_device
from plicca.core.errors import InputError
from plicca.core.settings import check_choice, check_number
from plicca.core.spectral import symmetrize
from plicca.geometry.manifold import BLOCK_ENTRIES

# Ledoit and Wolf's estimate is zero for two samples, and for regions that copy one another.
_LEAST_SHRINKAGE = 1e-3


def connectivity(
    timeseries: Any,
    window: int | None = None,
    step: int | None = None,
    *,
    n_windows: int | None = None,
    kind: str = "correlation",
    shrinkage: float | str = "auto",
    device: Device = "auto",
) -> Any:
    """Matrices (n, m, m), or (n, windows, m, m), from series (n, t, m) or a list of (t, m).

    Each window's regions are standardised, and their correlation matrix R becomes (1 − s) R + s I,
    which is positive definite however short the window. A flat region is uncorrelated with the
    others. No subject's matrices depend on another's values.

    Parameters
    ----------
    window, step : The length of a sliding window and its stride, in samples. The default stride
        is the length. Where series differ in length, all get the windows that the shortest has.
    n_windows : Instead, cut each subject's whole series into this many equal parts.
    kind : "correlation", or "covariance", which puts the standard deviations back after shrinking.
        A region that is flat in a window gets its deviation over the whole series; one that is flat
        throughout gets the median of the subject's other regions.
    shrinkage : s, or "auto" for Ledoit and Wolf's (2004) estimate in each window, at least 0.001.

    >>> import numpy as np
    >>> connectivity(np.random.default_rng(0).normal(size=(4, 60, 5)), window=20, step=10).shape
    (4, 5, 5, 5)
    """
    check_choice("kind", kind, ["correlation", "covariance"])
    check_number("shrinkage", shrinkage, minimum=1e-9, maximum=1, also=["auto"])
    subjects = _read_subjects(timeseries, resolve_device(device))
    lengths = [len(series) for series in subjects]
    count = _count_windows(lengths, window, step, n_windows)
    m = subjects[0].shape[1]
    matrices = subjects[0].new_empty((len(subjects), count, m, m))

    by_length = defaultdict(list)
    for index, length in enumerate(lengths):
        by_length[length].append(index)
    for length, members in by_length.items():
        width = window or length // count
        starts = torch.arange(count, device=matrices.device)
        starts = starts * (step or width) if window else starts * length // count
        samples = starts[:, None] + torch.arange(width, device=matrices.device)
        size = max(1, BLOCK_ENTRIES // (count * m * max(m, width)))
        for first in range(0, len(members), size):
            block = members[first : first + size]
            series = torch.stack([subjects[index] for index in block])
            _require_finite(series, block)
            shrunk, deviations = _shrunk_correlations(series[:, samples], shrinkage)
            if kind == "covariance":
                deviations = torch.where(deviations > 0, deviations, _usual_deviations(series))
                shrunk *= deviations.mT * deviations
            for index, result in zip(block, shrunk, strict=True):
                matrices[index] = result
    given = timeseries[0] if isinstance(timeseries, list | tuple) else timeseries
    return like(matrices if window or n_windows else matrices[:, 0], given)


def _read_subjects(timeseries: Any, device: torch.device) -> list[Tensor]:
    ragged = isinstance(timeseries, list | tuple) or getattr(timeseries, "dtype", None) == "O"
    if ragged:
        parts = _same_columns(list(timeseries))
        subjects = [as_tensor(part, f"timeseries[{i}]", device) for i, part in enumerate(parts)]
    else:
        subjects = list(torch.atleast_1d(as_tensor(timeseries, "timeseries", device)))
    if not subjects or any(series.ndim != 2 or series.shape[1] == 0 for series in subjects):
        raise InputError(
            "timeseries must be (subjects, samples, regions), or a list of (samples, regions); "
            "put a single subject in a list."
        )
    for index, series in enumerate(subjects):
        if series.shape[1] != subjects[0].shape[1]:
            raise InputError(
                f"timeseries has {series.shape[1]} regions for subject {index}, but "
                f"{subjects[0].shape[1]} for subject 0; regions go in the columns."
            )
    return subjects


def _same_columns(parts: list[Any]) -> list[Any]:
    """Frames with their regions in the order of the first."""
    if not parts or not all(isinstance(part, pd.DataFrame) for part in parts):
        return parts
    regions = parts[0].columns
    for index, part in enumerate(parts):
        if len(differing := regions.symmetric_difference(part.columns)):
            raise InputError(
                f"timeseries has the region {differing[0]!r} for only one of subjects 0 and "
                f"{index}; give every subject the same regions."
            )
    return [part if part.columns.equals(regions) else part[regions] for part in parts]


def _count_windows(
    lengths: list[int], window: int | None, step: int | None, n_windows: int | None
) -> int:
    check_number("window", window, minimum=2, integer=True, also=[None])
    check_number("step", step, minimum=1, integer=True, also=[None])
    check_number("n_windows", n_windows, minimum=1, integer=True, also=[None])
    if (window and n_windows) or (step and not window):
        raise InputError("Give either window, with or without step, or n_windows.")
    shortest, needed = min(lengths), window or 2 * (n_windows or 1)
    if shortest < needed:
        raise InputError(
            f"timeseries has {shortest} samples for subject {lengths.index(shortest)}, but the "
            f"windows need {needed}; drop that subject, or shorten the window."
        )
    if not window:
        return n_windows or 1
    count, most = ((length - window) // (step or window) + 1 for length in (shortest, max(lengths)))
    if most > count:
        warnings.warn(
            f"Subject {lengths.index(shortest)} has {count} windows and others up to {most}, so "
            f"all keep their first {count}. n_windows= uses the whole of every series.",
            stacklevel=3,
        )
    return count


def _require_finite(series: Tensor, subjects: list[int]) -> None:
    if not bool(series.sum().isfinite()) and len(places := (~series.isfinite()).nonzero()):
        subject, sample, region = places[0].tolist()
        raise InputError(
            f"timeseries is not finite for subject {subjects[subject]} at sample {sample}, region "
            f"{region}; drop that sample, and give series of different lengths as a list."
        )


def _standardise(series: Tensor) -> tuple[Tensor, Tensor]:
    """Standard scores (..., t, m) and deviations (..., 1, m), both zero for a flat region."""
    level = series.mean(-2, keepdim=True)
    centred = series - level
    deviations = centred.square().mean(-2, keepdim=True).sqrt()
    flat = deviations <= 1e-13 * level.abs()
    return centred.mul_(torch.where(flat, 0, 1 / deviations)), deviations.masked_fill(flat, 0)


def _shrunk_correlations(windows: Tensor, shrinkage: float | str) -> tuple[Tensor, Tensor]:
    scores, deviations = _standardise(windows)
    t = scores.shape[-2]
    correlations = symmetrize(scores.mT @ scores) / t
    if isinstance(shrinkage, str):
        total = correlations.square().sum((-2, -1))
        noise = (scores.square().sum(-1).square().mean(-1) - total) / t
        off_diagonal = total - (deviations > 0).sum((-2, -1))
        amount = (noise / off_diagonal.clamp_min(1e-30)).clamp(_LEAST_SHRINKAGE, 1)
        correlations *= 1 - amount[..., None, None]
    else:
        correlations *= 1 - shrinkage
    correlations.diagonal(dim1=-2, dim2=-1).fill_(1)
    return correlations, deviations


def _usual_deviations(series: Tensor) -> Tensor:
    """Positive deviations (n, 1, 1, m) over the whole series."""
    deviations = _standardise(series)[1]
    typical = deviations.masked_fill(deviations == 0, torch.nan).nanmedian(-1, keepdim=True).values
    return torch.where(deviations > 0, deviations, typical.nan_to_num(1.0)).unsqueeze(1)
