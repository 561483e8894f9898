"""Gaussian processes on [0, 1] with known graphs: K1 to K5 of Waghmare (2023), section 3.7.1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number

_SEGMENTS = 10


@dataclass(frozen=True)
class Process:
    """`curves` (n, times) at `times`, drawn with the `covariance` of `kernel`."""

    curves: np.ndarray
    times: np.ndarray
    covariance: np.ndarray
    kernel: str

    def adjacency(self, n_cells: int) -> np.ndarray:
        """The true graph (n_cells, n_cells) among equal cells. Neighbours are always joined.

        K3 also joins cells that touch the lag 0.5, and K5 those in the same or adjacent segments.
        K4 has the thesis's graph (lag 0.8, and the times 0, 0.2, 0.8 and 1), which is only rough.
        """
        check_number("n_cells", n_cells, minimum=1, integer=True)
        cells = np.arange(n_cells)
        lags = np.abs(cells[:, None] - cells)
        joined = lags <= 1
        if self.kernel == "K3":
            joined |= np.abs(2 * lags - n_cells) <= 2
        elif self.kernel == "K4":
            corners = np.array([[0], [1], [4], [5]]) * n_cells
            special = ((5 * cells <= corners) & (corners <= 5 * cells + 5)).any(0)
            joined |= (np.abs(5 * lags - 4 * n_cells) <= 5) | (special[:, None] & special)
        elif self.kernel == "K5":
            first = cells * _SEGMENTS // n_cells
            last = ((cells + 1) * _SEGMENTS - 1) // n_cells
            joined |= (first[:, None] - last <= 1) & (first - last[:, None] <= 1)
        return joined & (lags > 0)


def make_process(
    kernel: str = "K2", n_samples: int = 200, n_times: int = 600, random_state: RandomState = None
) -> Process:
    """Draw curves at the midpoints of `n_times` equal steps.

    K1 is the Gaussian kernel, K2 Brownian motion, K3 its integral over the last half unit of time,
    K4 a sum of two triangular kernels, and K5 joins 11 autoregressive values by straight lines.

    >>> process = make_process("K2", n_samples=3, n_times=40, random_state=0)
    >>> process.curves.shape, int(process.adjacency(20).sum())
    ((3, 40), 38)
    """
    check_choice("kernel", kernel, _KERNELS)
    check_number("n_samples", n_samples, minimum=1, integer=True)
    check_number("n_times", n_times, minimum=1, integer=True)
    times = (np.arange(n_times) + 0.5) / n_times
    covariance = _KERNELS[kernel](times[:, None], times[None])
    values, vectors = np.linalg.eigh(covariance)
    # The symmetric root is unique, so a seed gives the same curves under any LAPACK.
    root = vectors * np.sqrt(np.where(values > 1e-15 * values[-1], values, 0)) @ vectors.T
    curves = make_rng(random_state).standard_normal((n_samples, n_times)) @ root
    return Process(curves, times, covariance, kernel)


def _moving_integral(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    def from_zero(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        low, high = np.minimum(a, b), np.maximum(a, b)
        return low**2 * (3 * high - low) / 6

    s0, t0 = np.maximum(s - 0.5, 0), np.maximum(t - 0.5, 0)
    return from_zero(s, t) - from_zero(s0, t) - from_zero(s, t0) + from_zero(s0, t0)


def _triangle(lags: np.ndarray, width: float) -> np.ndarray:
    return np.maximum(1 - np.abs(lags) / width, 0)


def _interpolated(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    knots = np.arange(_SEGMENTS + 1)
    left, right = (_triangle(x.reshape(-1, 1) * _SEGMENTS - knots, 1) for x in (s, t))
    return left @ 0.3 ** np.abs(knots[:, None] - knots) @ right.T


_KERNELS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "K1": lambda s, t: np.exp(-((s - t) ** 2)),
    "K2": np.minimum,
    "K3": _moving_integral,
    "K4": lambda s, t: 0.8 * _triangle(s - t, 0.7) + 0.2 * _triangle(s - t, 0.8),
    "K5": _interpolated,
}
