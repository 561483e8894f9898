"""Images of rings and discs, with covariates that follow their radii (Buenfil 2025, B.1)."""

from dataclasses import dataclass

import numpy as np

from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_number

_NOISE_VARIANCE = 0.005


@dataclass(frozen=True)
class Rings:
    """Covariates `X` (n, p), images `y` (n, size, size) and the truth behind them.

    `factors` (n, 2) holds each hole's radius and each ring's width, and `support` (p,) marks the
    two covariates that follow them.
    """

    X: np.ndarray
    y: np.ndarray
    factors: np.ndarray
    support: np.ndarray


def make_rings(
    n: int = 250, *, size: int = 80, n_covariates: int = 10, random_state: RandomState = None
) -> Rings:
    """Noisy images, half of discs and half of rings, in random order.

    >>> make_rings(4, size=16, random_state=0).y.shape
    (4, 16, 16)
    """
    check_number("n", n, minimum=1, integer=True)
    check_number("size", size, minimum=2, integer=True)
    check_number("n_covariates", n_covariates, minimum=2, integer=True)
    rng = make_rng(random_state)
    is_ring = rng.permutation(n) < n // 2
    hole = np.where(is_ring, rng.uniform(0.1, 0.5, n), 0.0)
    width = np.where(is_ring, 0.2, rng.uniform(0.2, 0.5, n))

    axis = np.linspace(-1, 1, size)
    radius = np.hypot(axis[:, None], axis)
    inside = (radius >= hole[:, None, None]) & (radius <= (hole + width)[:, None, None])
    images = inside + rng.normal(0, _NOISE_VARIANCE**0.5, inside.shape)

    covariates = rng.normal(0, _NOISE_VARIANCE**0.5, (n, n_covariates))
    covariates[:, :2] += np.c_[hole + width, hole - width] / 2
    return Rings(covariates, images, np.c_[hole, width], np.arange(n_covariates) < 2)
