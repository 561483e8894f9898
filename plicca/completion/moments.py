"""The mean, the partial covariance and the noise, by pairwise moments or local linear smoothing.

Visits count at their nearest grid point, and times run over [0, 1].
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.completion.batches import positions
from plicca.completion.curves import Curves
from plicca.core.folds import Split

# Keeps a local fit's slopes finite where all of its data lie on one line.
_SLOPE_RIDGE = 1e-6
_BANDWIDTHS = (0.03, 0.05, 0.07, 0.1, 0.15, 0.25, 0.5, 1.0)


@dataclass
class Binned:
    """(n, p) the number of each subject's visits at each point, and their sums and squares."""

    counts: Tensor
    sums: Tensor
    squares: Tensor

    @classmethod
    def of(cls, curves: Curves, grid: np.ndarray, device: torch.device) -> "Binned":
        """Bin the visits."""
        cells = curves.subject * len(grid) + positions(curves.time, grid).round().astype(np.int64)
        index, value = torch.from_numpy(cells).to(device), torch.from_numpy(curves.value).to(device)
        empty = value.new_zeros(len(curves) * len(grid))
        return cls(*(empty.index_add(0, index, value**k).view(len(curves), -1) for k in range(3)))

    def centred(self, mean: Tensor) -> "Binned":
        """The same for the residuals about `mean` (p,)."""
        squares = self.squares - 2 * mean * self.sums + mean**2 * self.counts
        return Binned(self.counts, self.sums - mean * self.counts, squares)

    def pairs(self) -> tuple[Tensor, Tensor]:
        """(p, p) the number and the summed products of pairs of different visits of a subject."""
        return (
            self.counts.T @ self.counts - torch.diag(self.counts.sum(0)),
            self.sums.T @ self.sums - torch.diag(self.squares.sum(0)),
        )


def pairwise_covariance(residuals: Binned, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Mean products (p, p), NaN where there are none, and the variance of the noise.

    The noise is what is left at lag zero of half the mean squared difference at the two
    shortest lags. It is taken off the diagonal.
    """
    counts, products = residuals.pairs()
    covariance = products / counts
    noise = grid.new_zeros(())
    if len(grid) > 2:
        lags, halves = [], []
        for lag in (1, 2):
            weights = counts.diagonal(lag)
            ahead = residuals.squares[:, lag:] * residuals.counts[:, :-lag]
            behind = residuals.squares[:, :-lag] * residuals.counts[:, lag:]
            halves.append(
                ((ahead + behind).sum() / 2 - products.diagonal(lag).sum()) / weights.sum()
            )
            lags.append(((grid[lag:] - grid[:-lag]) * weights).sum() / weights.sum())
        noise = (halves[0] * lags[1] - halves[1] * lags[0]) / (lags[1] - lags[0])
        noise = noise.nan_to_num(0.0, 0.0, 0.0).clamp_min(0)
    variances = residuals.squares.sum(0) / residuals.counts.sum(0)
    covariance.diagonal().copy_((variances - noise).clamp_min(0))
    return covariance, noise


def smooth_curve(counts: Tensor, sums: Tensor, grid: Tensor, bandwidth: float) -> Tensor:
    """(p,) the local linear fit, under a Gaussian kernel, to values binned on the grid."""
    kernels = _kernels(grid, bandwidth)
    (s0, s1, s2), (t0, t1) = kernels @ counts, kernels[:2] @ sums
    s2 = s2 + _SLOPE_RIDGE * s0
    return (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)


def smooth_covariance(
    residuals: Binned, grid: Tensor, bandwidth: float, reflected: bool
) -> tuple[Tensor, Tensor]:
    """The local linear fit (p, p) to products of different visits, and the noise's variance.

    `reflected` fits one triangle and mirrors it, which keeps the ridge that rough paths have
    along the diagonal. The noise is the mean excess of squares over the fit.
    """
    covariance = _smooth_surface(*residuals.pairs(), grid, bandwidth, reflected)
    visits = residuals.counts.sum(0)
    noise = (residuals.squares.sum() - visits @ covariance.diagonal()) / visits.sum()
    return covariance, noise.clamp_min(0)


def choose_bandwidth(
    residuals: Binned, grid: Tensor, reflected: bool, splits: list[Split]
) -> float:
    """The bandwidth whose fit is nearest to the products of held-out subjects."""

    def pairs(part: int) -> tuple[Tensor, Tensor]:
        folds = [Binned(*(x[split[part]] for x in vars(residuals).values())) for split in splits]
        counts, products = zip(*(fold.pairs() for fold in folds), strict=True)
        return torch.stack(counts), torch.stack(products)

    training, (counts, products) = pairs(0), pairs(1)
    fits = (_smooth_surface(*training, grid, width, reflected) for width in _BANDWIDTHS)
    losses = torch.stack([(fit * (counts * fit - 2 * products)).nansum() for fit in fits])
    return _BANDWIDTHS[int(losses.argmin())]


def _smooth_surface(
    counts: Tensor, products: Tensor, grid: Tensor, bandwidth: float, reflected: bool
) -> Tensor:
    """(..., p, p) at each pair of times, the height of the plane that fits the products nearby."""
    if reflected:
        counts, products = ((x.triu() + x.triu(1)) / 2 for x in (counts, products))
    kernels = _kernels(grid, bandwidth)
    mass = kernels[0] @ counts @ kernels[0].T

    def average(values: Tensor, row_power: int, column_power: int) -> Tensor:
        return kernels[row_power] @ values @ kernels[column_power].T / mass

    s, t, z = average(counts, 1, 0), average(counts, 0, 1), average(products, 0, 0)
    ss = average(counts, 2, 0) - s * s + _SLOPE_RIDGE
    tt = average(counts, 0, 2) - t * t + _SLOPE_RIDGE
    st = average(counts, 1, 1) - s * t
    sz, tz = average(products, 1, 0) - s * z, average(products, 0, 1) - t * z
    fit = z - (s * (tt * sz - st * tz) + t * (ss * tz - st * sz)) / (ss * tt - st * st)
    return fit.triu() + fit.triu(1).mT


def _kernels(grid: Tensor, bandwidth: float) -> Tensor:
    """(3, p, p) the kernel's weights times the powers 0, 1 and 2 of the scaled offset."""
    offsets = (grid - grid[:, None]) / bandwidth
    weights = torch.exp(-(offsets**2).clamp_max(200) / 2)
    return torch.stack([weights, weights * offsets, weights * offsets**2])
