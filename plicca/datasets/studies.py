"""Simulated studies with planted modes, families and sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plicca.core.errors import InputError
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_number


@dataclass(frozen=True)
class Study:
    """A sample, and the truth about the population without its site and size effects.

    Attributes:
        X, Y: (n, p) and (n, q).
        families, sites: (n,) whole numbers. A family lies within one site.
        correlations: (k,) the canonical correlations.
        x_loadings, y_loadings: (p, k) and (q, k). The columns of X and of Y are uncorrelated and
            have unit variance, so these are also the canonical weights.
    """

    X: np.ndarray
    Y: np.ndarray
    families: np.ndarray
    sites: np.ndarray
    correlations: np.ndarray
    x_loadings: np.ndarray
    y_loadings: np.ndarray


def make_study(
    n: int = 300,
    p: int = 20,
    q: int = 10,
    *,
    correlations: Sequence[float] = (0.7,),
    n_active: int = 3,
    family_sizes: Sequence[int] = (1,),
    family_share: float = 0.0,
    size_effect: float = 0.0,
    n_sites: int = 1,
    site_effect: float = 0.0,
    site_spread: float = 0.0,
    random_state: RandomState = None,
) -> Study:
    """A Gaussian study in which X and Y are linked by the planted modes and by sites alone.

    Args:
        correlations: one for each mode; none gives a study without any.
        n_active: each mode weighs this many columns of X, and of Y, of its own.
        family_sizes: each family's size is drawn from these.
        family_share: the share of each column's variance that a family has in common.
        size_effect: the first column of X rises by this for each member of the family.
        site_effect: the standard deviation of the sites' shifts, in every column of both views.
        site_spread: that of the logarithm of the sites' scales, which both views share.

    >>> study = make_study(100, family_sizes=(1, 2, 5), n_sites=4, random_state=0)
    >>> study.X.shape, study.Y.shape, study.x_loadings.shape
    ((100, 20), (100, 10), (20, 1))
    """
    for name, count in {"n": n, "p": p, "q": q, "n_active": n_active, "n_sites": n_sites}.items():
        check_number(name, count, minimum=1, integer=True)
    for size in family_sizes:
        check_number("family_sizes", size, minimum=1, integer=True)
    for correlation in correlations:
        check_number("correlations", correlation, maximum=1)
    check_number("family_share", family_share, maximum=1)
    if len(correlations) * n_active > min(p, q):
        raise InputError(
            f"{len(correlations)} modes of n_active={n_active} columns need p and q of at least "
            f"{len(correlations) * n_active}; lower n_active."
        )
    rng = make_rng(random_state)
    families = np.repeat(np.arange(n), rng.choice(family_sizes, n))[:n]
    sites = families % n_sites

    def draw(width: int) -> np.ndarray:
        shared = rng.standard_normal((families[-1] + 1, width))[families]
        own = rng.standard_normal((n, width))
        return np.sqrt(family_share) * shared + np.sqrt(1 - family_share) * own

    rho = np.asarray(correlations, dtype=float)
    x_loadings, y_loadings = (_disjoint_modes(width, len(rho), n_active) for width in (p, q))
    X, Y = draw(p), draw(q)
    Y += (X @ x_loadings * rho + Y @ y_loadings * (np.sqrt(1 - rho**2) - 1)) @ y_loadings.T
    X[:, 0] += size_effect * np.bincount(families)[families]
    scales = np.exp(site_spread * rng.standard_normal((n_sites, 1)))[sites]
    X, Y = (
        scales * view + site_effect * rng.standard_normal((n_sites, view.shape[1]))[sites]
        for view in (X, Y)
    )
    return Study(X, Y, families, sites, rho, x_loadings, y_loadings)


def _disjoint_modes(width: int, n_modes: int, n_active: int) -> np.ndarray:
    owner = np.arange(width)[:, None] // n_active
    return (owner == np.arange(n_modes)) / np.sqrt(n_active)
