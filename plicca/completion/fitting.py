"""From visits in the user's units to a completed covariance, by either estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.completion import domain, moments
from plicca.completion.batches import positions
from plicca.completion.canonical import fill
from plicca.completion.curves import Curves
from plicca.completion.likelihood import FLOOR
from plicca.completion.patterns import Pattern
from plicca.completion.shrunken import fit_shrunken
from plicca.completion.truncated import complete_truncated
from plicca.core.errors import InputError
from plicca.core.folds import make_splits
from plicca.core.grids import quadrature_weights
from plicca.core.spectral import eigh, spectral, symmetrize

# So many equal values at one time, and no other, show that the curves are pinned there.
_PINNED_VISITS = 20
_ALWAYS_KEPT = 128


@dataclass
class Estimate:
    """A fit on the ascending grid."""

    mean: Tensor
    covariance: Tensor
    noise: Tensor
    first: np.ndarray  # the domain
    definite: Tensor  # the covariance and the noise with which to predict
    working_noise: Tensor
    doubt: Tensor  # the covariance of the mean's error
    tuning: Any


@dataclass
class Units:
    """The map to times in [0, 1] and to values of about unit variance around their mean curve."""

    times: np.ndarray  # the ascending grid
    shift: float
    scale: float
    spread: float  # of all values, in the new units; 0 if the mean is known to be zero

    @classmethod
    def of(cls, curves: Curves, times: np.ndarray, center: bool) -> "Units":
        """The units that suit these curves."""
        shift = float(curves.value.mean()) if center else 0.0
        total = float(np.sqrt(np.mean((curves.value - shift) ** 2)))
        cells = positions(curves.time, times).round().astype(np.int64)
        counts = np.bincount(cells)
        residuals = curves.value - (np.bincount(cells, curves.value) / counts.clip(1))[cells]
        freedom = len(cells) - np.count_nonzero(counts)
        within = float(np.sqrt(np.sum(residuals**2) / freedom)) if freedom >= 3 else total
        if within <= 1e-13 * (abs(shift) + total):
            raise InputError("All subjects in curves have the same values; give curves that vary.")
        scale = max(within, 1e-6 * total) if center else total
        return cls(times, shift, scale, total / scale if center else 0.0)

    @property
    def grid(self) -> np.ndarray:
        """The grid in [0, 1]."""
        return (self.times - self.times[0]) / np.ptp(self.times)

    def standardise(self, curves: Curves) -> Curves:
        """The curves in the new units."""
        time = (curves.time - self.times[0]) / np.ptp(self.times)
        return replace(curves, time=time, value=(curves.value - self.shift) / self.scale)

    def restore(self, found: Estimate) -> Estimate:
        """A fit in the user's units."""
        names = ("covariance", "noise", "definite", "working_noise", "doubt")
        scaled = {name: getattr(found, name) * self.scale**2 for name in names}
        return replace(found, mean=found.mean * self.scale + self.shift, **scaled)


def by_shrinkage(
    curves: Curves,
    units: Units,
    first: np.ndarray | None,
    min_subjects: int,
    cv: Any,
    rng: np.random.Generator,
    device: torch.device,
    advance: Callable[[], None],
) -> Estimate:
    """The default estimate: the canonical completion of the shrunken one from the domain."""
    curves, grid = units.standardise(curves), units.grid
    if first is None:
        first = domain.supported_domain(domain.spanning_counts(curves, grid), min_subjects)
    # Copied rows and pinned times would each pass for proof that there is no noise.
    changes = np.diff([curves.subject, curves.time, curves.value]).any(0)
    curves = curves.keep(np.r_[True, changes])
    levels, at_pinned = _pinned(curves, grid, bool(units.spread))
    # Past two visits for each grid point, more cost much and tell little about the covariance.
    curves = curves.keep(~at_pinned).at_most(max(_ALWAYS_KEPT, 2 * len(grid)))
    models, share = fit_shrunken(curves, grid, units.spread, cv, rng, device, advance)
    definite = symmetrize(
        spectral(models.covariance[0], lambda values: values.clamp_min(FLOOR / 100))
    )
    pinned = torch.from_numpy(levels).to(device)
    varies = pinned.isnan()[:, None] & pinned.isnan()
    covariance = symmetrize(fill(definite, Pattern(first))) * varies
    mean, noise = torch.where(pinned.isnan(), models.mean[0], pinned), models.noise[0]
    doubt = symmetrize(models.doubt[0]) * varies
    return units.restore(Estimate(mean, covariance, noise, first, covariance, noise, doubt, share))


def _pinned(curves: Curves, grid: np.ndarray, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """(p,) the value that all subjects share at a grid point or else NaN, and those visits."""
    place = positions(curves.time, grid)
    exact = place % 1 == 0
    cells, values = place[exact].astype(np.int64), curves.value[exact]
    low, high = np.full(len(grid), np.inf), np.full(len(grid), -np.inf)
    np.minimum.at(low, cells, values)
    np.maximum.at(high, cells, values)
    enough = np.bincount(cells, minlength=len(grid)) >= min(_PINNED_VISITS, len(curves))
    pinned = enough & (low == high) & (center | (low == 0))
    return np.where(pinned, low, np.nan), exact & pinned[place.astype(np.int64)]


def by_truncation(
    curves: Curves,
    units: Units,
    first: np.ndarray | None,
    min_subjects: int,
    partial: str,
    bandwidth: Any,
    rank: Any,
    cv: Any,
    rng: np.random.Generator,
    device: torch.device,
) -> Estimate:
    """The estimate of Waghmare (2023): moments on the domain, and truncated inverses off it."""
    curves, grid = units.standardise(curves), torch.from_numpy(units.grid).to(device)
    binned = moments.Binned.of(curves, units.grid, device)
    counts, sums = binned.counts.sum(0), binned.sums.sum(0)
    spanning = domain.spanning_counts(curves, units.grid)
    seen = binned.counts.sign()
    together = (seen.T @ seen).cpu().numpy()
    if partial == "auto":
        dense = together.sum() > 0.5 * spanning.sum() and together.diagonal(1).all()
        partial = "pairwise" if dense else "smooth"
    if first is None:
        support = together if partial == "pairwise" else spanning
        first = domain.with_fewer_teeth(domain.supported_domain(support, min_subjects))
    width = 0.1 if bandwidth == "auto" else bandwidth / np.ptp(units.times)
    if not units.spread:
        mean = torch.zeros_like(grid)
    elif partial == "pairwise":
        mean = sums / counts.clamp_min(1)
    else:
        mean = moments.smooth_curve(counts, sums, grid, width / 2)
    if partial == "pairwise":
        _require_pairs(together, first, units.times)
        known, noise = moments.pairwise_covariance(binned.centred(mean), grid)
    else:
        reflected, residuals = partial == "reflected", binned.centred(mean)
        if bandwidth == "auto":
            splits = make_splits(cv, len(curves), None, rng)
            width = moments.choose_bandwidth(residuals, grid, reflected, splits)
        known, noise = moments.smooth_covariance(residuals, grid, width, reflected)
    covariance, ranks = complete_truncated(known, first, quadrature_weights(grid), rank)
    definite = spectral(covariance, lambda values: values.clamp_min(0))
    # Predictions cannot be surer than the estimate is close to being a covariance. Unsmoothed
    # moments err in every direction, and are singular where subjects are few.
    excess = definite - covariance
    error = excess.diagonal().mean()
    if partial == "pairwise":
        error = eigh(excess)[0][-1] + (covariance.diagonal() / counts).mean()
    working = torch.maximum(noise, error).clamp_min(FLOOR)
    doubt = torch.zeros_like(definite)
    tuning = np.array(ranks, dtype=np.int64)
    return units.restore(Estimate(mean, covariance, noise, first, definite, working, doubt, tuning))


def _require_pairs(together: np.ndarray, first: np.ndarray, times: np.ndarray) -> None:
    missing = np.argwhere(domain.mask_of(first) & (together == 0))
    if len(missing):
        earlier, later = times[missing[0]]
        raise InputError(
            f"No subject in curves is seen at both {earlier:g} and {later:g}, which the domain "
            "pairs; narrow domain, or use partial='smooth'."
        )
