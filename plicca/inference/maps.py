"""Intervals and thresholds for loading maps of any width."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_VALUES_IN_MEMORY = 2**24
_BATCH_VALUES = 2**21


@contextmanager
def map_store(n_resamples: int, width: int, n_modes: int) -> Iterator[np.ndarray]:
    """Zeros (resamples, width, modes), held in a nameless temporary file if they are many."""
    shape = (n_resamples, width, n_modes)
    if math.prod(shape) <= _VALUES_IN_MEMORY:
        yield np.zeros(shape)
        return
    with tempfile.TemporaryFile() as file:
        yield np.memmap(file, dtype=np.float64, mode="w+", shape=shape)


def mode_intervals(draws: np.ndarray, used: np.ndarray, confidence: float) -> np.ndarray:
    """(width, modes, 2) from (resamples, width, modes), over each mode's `used` resamples."""
    modes = enumerate(used.T)
    return np.stack([_percentiles(draws[rows, :, mode], confidence) for mode, rows in modes], 1)


def summarise_maps(
    draws: np.ndarray, used: np.ndarray, estimate: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Pointwise intervals (width, modes, 2), and `estimate` (width, modes) thresholded.

    An entry is kept if it is further from 0, in its own standard errors, than the largest
    deviation anywhere in that mode's map is in a share `confidence` of the `used` resamples.
    """
    interval = np.empty((*estimate.shape, 2))
    errors = np.empty(estimate.shape)
    largest = np.zeros(used.shape)
    counts = used.sum(0)
    step = max(1, _BATCH_VALUES // largest.size)
    for start in range(0, len(estimate), step):
        part = slice(start, start + step)
        batch = np.array(draws[:, part])
        interval[part] = mode_intervals(batch, used, confidence)
        squares = np.square(batch - estimate[part]) * used[:, None]
        totals = squares.sum(0)
        errors[part] = np.sqrt(totals / counts)
        # A resample is judged by the errors of the others, as the estimate is; else the maximum
        # over many vertices is too small.
        others = ((totals - squares) / (counts - 1)).clip(np.finfo(np.float32).tiny)
        largest = np.maximum(largest, np.sqrt((squares / others).max(1)))
    largest = np.where(used, largest, np.nan)
    critical = np.nanquantile(largest, confidence, axis=0, method="weibull")
    return interval, np.where(np.abs(estimate) > critical * errors, estimate, 0.0)


def _percentiles(draws: np.ndarray, confidence: float) -> np.ndarray:
    """(width, 2) from (resamples, width), such that one more falls inside with `confidence`."""
    levels = [(1 - confidence) / 2, (1 + confidence) / 2]
    return np.quantile(draws, levels, axis=0, method="weibull").T
