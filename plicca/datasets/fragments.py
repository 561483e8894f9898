"""Fragments of Gaussian curves, as in the simulations of Waghmare (2023), section 1.10."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plicca.core.errors import InputError
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number

Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _legendre(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    polynomials = [np.polynomial.Legendre.basis(j, domain=[0, 1]) for j in range(4)]
    return np.sum([(2 * j + 1) / 2**j * f(s) * f(t) for j, f in enumerate(polynomials)], axis=0)


_KERNELS: dict[str, Kernel] = {
    "K1": _legendre,
    "K2": np.minimum,
    "K3": lambda s, t: 10 * s * t * np.exp(-10 * (s - t) ** 2),
}


@dataclass
class Fragments:
    """Simulated fragments and their truth."""

    values: np.ndarray  # (n, times) with NaN where a curve is not seen
    times: np.ndarray  # (times,)
    curves: np.ndarray  # (n, times) the whole curves, without noise
    covariance: np.ndarray  # (times, times)
    intervals: np.ndarray  # (m, 2)
    domain: np.ndarray  # (times, times) True where an interval holds both times

    def long(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The subject, time and value of each visit."""
        subject, column = np.nonzero(~np.isnan(self.values))
        return subject, self.times[column], self.values[subject, column]


def make_fragments(
    n_subjects: int = 100,
    kernel: str | Kernel = "K2",
    *,
    n_intervals: int = 3,
    length: float = 0.6,
    n_times: int = 100,
    n_visits: int | None = None,
    noise: float = 0.0,
    random_state: RandomState = None,
) -> Fragments:
    """Curves of mean zero on [0, 1], each seen on one of `n_intervals` evenly spaced intervals.

    `kernel` is a function k(s, t) of arrays, or "K1" (four Legendre polynomials), "K2" (Brownian
    motion) or "K3" (smooth, with a growing variance). Subjects take the intervals in turn. With
    `n_visits`, each is seen at that many random times of its interval. `noise` is the standard
    deviation of a visit's error.

    >>> make_fragments(20, "K1", n_visits=6, random_state=0).long()[0].shape
    (120,)
    """
    check_number("n_subjects", n_subjects, minimum=1, integer=True)
    check_number("n_intervals", n_intervals, minimum=1, integer=True)
    check_number("length", length, maximum=1)
    check_number("n_times", n_times, minimum=2, integer=True)
    check_number("n_visits", n_visits, minimum=1, integer=True, also=[None])
    check_number("noise", noise)
    if not callable(kernel):
        check_choice("kernel", kernel, _KERNELS)
        kernel = _KERNELS[kernel]
    rng, times = make_rng(random_state), np.linspace(0, 1, n_times)
    covariance = kernel(times[:, None], times[None, :])
    variances, axes = np.linalg.eigh(covariance)
    if variances[0] < -1e-8 * variances[-1]:
        raise InputError("kernel is not positive semidefinite; give a covariance function.")
    # The symmetric root is the same whatever signs the eigenvectors come with.
    root = (axes * np.sqrt(variances * (variances > 1e-14 * variances[-1]))) @ axes.T
    curves = rng.standard_normal((n_subjects, n_times)) @ root
    curves[:, covariance.diagonal() == 0] = 0
    intervals = np.linspace(0, 1 - length, n_intervals)[:, None] + [0, length]
    inside = (times >= intervals[:, :1] - 1e-9) & (times <= intervals[:, 1:] + 1e-9)
    seen = inside[np.arange(n_subjects) % n_intervals]
    if n_visits is not None:
        lots = np.where(seen, rng.random(seen.shape), 2)
        seen &= lots.argsort(1).argsort(1) < n_visits
    values = np.where(seen, curves + noise * rng.standard_normal(curves.shape), np.nan)
    return Fragments(values, times, curves, covariance, intervals, inside.T @ inside)
