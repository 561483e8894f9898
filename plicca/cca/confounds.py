"""Confounds, and their removal from either view by a regression fitted on training rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.cca.tables import Columns
from plicca.core.arrays import allocate
from plicca.core.spectral import matrix_power
from plicca.core.state import Saved

Rows = Tensor | slice

# A column with less than this share of its length left holds only round-off.
_ROUND_OFF = 1e-13
_EXPLAINED = 1e-7
_IMPUTATION_SWEEPS = 10
# A site's variance is drawn towards the pooled one, as if by this many more rows.
_PRIOR_ROWS = 5


@dataclass
class Confounds:
    """Encoded confounds. `values` is (n, c), with NaN for a category that `fit` never saw.

    `membership` (c,) gives the table's column behind each, or -1 for numeric ones. `sites` (n,)
    numbers the `n_sites` known sites from 0, and unknown ones after them.
    """

    values: Tensor
    membership: Tensor
    sites: Tensor | None
    n_sites: int

    @classmethod
    def read(cls, table: Any, columns: Columns, device: torch.device) -> "Confounds":
        """Encode a user's table. Missing values are refused, since no removal could be trusted."""
        values = columns.encode(table, device)
        membership = columns.membership
        missing = values.isnan()
        sites, n_sites = None, 0
        for place, levels in columns.levels.items():
            labels = columns.categories(table, place)
            absent = torch.tensor(labels.isna().to_numpy(), device=device)
            missing[:, torch.as_tensor(membership == place, device=device)] = absent[:, None]
            if place == site_column(columns):
                codes, _ = pd.factorize(np.array([*levels, *labels], dtype=object))
                sites, n_sites = torch.as_tensor(codes[len(levels) :], device=device), len(levels)
        columns.refuse(missing, "a missing value")
        membership = np.where(np.isin(membership, list(columns.levels)), membership, -1)
        return cls(values, torch.as_tensor(membership, device=device), sites, n_sites)


def site_column(columns: Columns) -> int | None:
    """The categorical column with "site" in its name, or else the one with most levels."""
    return max(
        columns.levels,
        key=lambda place: ("site" in columns.names[place].lower(), len(columns.levels[place])),
        default=None,
    )


@dataclass
class ConfoundBasis(Saved):
    """Confounds as regressors that are centred and white on the training rows."""

    mean: Tensor
    whitening: Tensor

    @classmethod
    def fit(cls, confounds: Confounds, rows: Rows) -> "ConfoundBasis":
        values = confounds.values[rows]
        mean = values.mean(0)
        centred = values - mean
        spread = centred.square().mean(0).sqrt()
        scale = torch.where(spread > _ROUND_OFF * mean.abs(), 1 / spread, 0)
        standard = centred * scale
        return cls(mean, scale[:, None] * matrix_power(standard.T @ standard / len(values), -0.5))

    def regressors(self, confounds: Confounds) -> Tensor:
        """(n, c). A category absent from the training rows counts as the average of the others."""
        centred = (confounds.values - self.mean).nan_to_num()
        membership = confounds.membership
        same_column = (membership[:, None] == membership) & (membership >= 0)
        unseen = (centred * (self.mean == 0)) @ same_column.to(centred) > 0
        return centred.masked_fill(unseen, 0) @ self.whitening


@dataclass
class Adjustment(Saved):
    """What is taken out of q columns: their mean, the confounds' effects, and sites' spreads.

    `varies` (q,) is false for columns of which nothing is left. `site_spreads` has a row for each
    site and a last row of ones for unknown sites.
    """

    mean: Tensor
    varies: Tensor
    effects: Tensor | None = None
    site_spreads: Tensor | None = None

    def remove(self, values: Tensor, regressors: Tensor | None, sites: Tensor | None) -> Tensor:
        """A float64 copy of (n, q) with all this taken out, and with 0 for NaN."""
        residuals = torch.sub(values, self.mean, out=allocate(values.shape, self.mean))
        if self.effects is not None and regressors is not None:
            residuals.addmm_(regressors, self.effects, alpha=-1)
        if self.site_spreads is not None and sites is not None:
            residuals /= self._spreads(self.site_spreads, sites)
        return residuals.nan_to_num_().mul_(self.varies)

    def restore(
        self, residuals: Tensor, regressors: Tensor | None = None, sites: Tensor | None = None
    ) -> Tensor:
        """The inverse of `remove`, in place; at average confounds where none are given."""
        if self.site_spreads is not None and sites is not None:
            residuals *= self._spreads(self.site_spreads, sites)
        if self.effects is not None and regressors is not None:
            residuals.addmm_(regressors, self.effects)
        return residuals.add_(self.mean)

    @staticmethod
    def _spreads(spreads: Tensor, sites: Tensor) -> Tensor:
        return spreads[sites.clamp_max(len(spreads) - 1)]


class Adjusted(NamedTuple):
    """The `residuals` (n, q) of all rows, and their root mean square (q,) on the training rows."""

    adjustment: Adjustment
    residuals: Tensor
    spread: Tensor


def adjust(
    values: Tensor, rows: Rows, regressors: Tensor | None, harmonized: Confounds | None
) -> Adjusted:
    """Fit an `Adjustment` of (n, q) on `rows`, and apply it to all rows.

    NaN is imputed by what the mean and the confounds predict, so its residual is 0.
    """
    in_training = _indicator(rows, values)
    share = in_training / in_training.sum()
    residuals = allocate(values.shape, share)
    values = values if values.dtype == share.dtype else residuals.copy_(values)
    mean = share @ values
    gaps = values.isnan() if bool(mean.isnan().any()) else None
    if gaps is not None:
        mean = values[rows].nanmean(0).nan_to_num()
    torch.sub(values, mean, out=residuals)
    if gaps is not None:
        residuals.masked_fill_(gaps, 0)
    spread = _spread(residuals, share)
    adjustment = Adjustment(mean, spread > _ROUND_OFF * mean.abs())
    if regressors is not None:
        adjustment.effects = _regress_out(residuals, regressors, share, gaps, mean)
        left = _spread(residuals, share)
        adjustment.varies &= left > _EXPLAINED * spread + _ROUND_OFF * mean.abs()
        spread = left
    if not bool(adjustment.varies.all()):
        residuals *= adjustment.varies
    if harmonized is not None and harmonized.sites is not None:
        at_site = (
            harmonized.sites == torch.arange(harmonized.n_sites + 1, device=mean.device)[:, None]
        )
        adjustment.site_spreads = _site_spreads(residuals, at_site * in_training, gaps)
        residuals /= adjustment.site_spreads[harmonized.sites]
        spread = _spread(residuals, share)
    return Adjusted(adjustment, residuals, spread * adjustment.varies)


def adjust_gram(gram: Tensor, rows: Rows, regressors: Tensor | None) -> Tensor:
    """The inner products (n, n) of what `adjust` leaves of rows whose own are `gram`."""
    share = _indicator(rows, gram)
    share /= share.sum()
    round_off = _ROUND_OFF * share @ gram.diagonal()
    for _ in range(2):
        mean = share @ gram
        gram = gram - mean
        if regressors is not None:
            _regress_out(gram, regressors, share, None, mean)
        gram = gram.mT
    return gram * (share @ gram.diagonal() > round_off)


def _indicator(rows: Rows, values: Tensor) -> Tensor:
    in_training = values.new_zeros(len(values), dtype=torch.float64)
    in_training[rows] = 1
    return in_training


def _spread(centred: Tensor, share: Tensor) -> Tensor:
    # In pieces that fit the cache, so that the squares are never held whole.
    step = max(1, 2**18 // centred.shape[1])
    total = centred.new_zeros(centred.shape[1])
    for part, weights in zip(centred.split(step), share.split(step), strict=True):
        total.addmv_(part.square().T, weights)
    return total.sqrt()


def _regress_out(
    residuals: Tensor, regressors: Tensor, share: Tensor, gaps: Tensor | None, mean: Tensor
) -> Tensor:
    """Take the regressors out of `residuals` in place, and return their effects (c, q)."""
    projector = regressors.T * share
    effects = residuals.new_zeros(regressors.shape[1], residuals.shape[1])
    # With gaps, repeating the step is EM for the regression on the observed cells.
    for _ in range(1 if gaps is None else _IMPUTATION_SWEEPS):
        step = projector @ residuals
        effects += step
        residuals.addmm_(regressors, step, alpha=-1)
        if gaps is not None:
            shift = share @ residuals
            mean += shift
            residuals.sub_(shift).masked_fill_(gaps, 0)
    return effects


def _site_spreads(residuals: Tensor, at_site: Tensor, gaps: Tensor | None) -> Tensor:
    """Each site's standard deviation relative to the pooled one, (sites, q)."""
    counts = at_site.sum(1, keepdim=True) if gaps is None else at_site @ (~gaps).to(at_site)
    freedom = (counts - 1).clamp_min(0)
    squares = at_site @ residuals.square()
    pooled = squares.sum(0) / freedom.sum(0).clamp_min(1)
    ratios = (squares / pooled + _PRIOR_ROWS) / (freedom + _PRIOR_ROWS)
    return torch.where(pooled > 0, ratios, 1).sqrt()
