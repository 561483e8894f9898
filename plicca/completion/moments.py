"""The mean, the partial covariance and the noise, by pairwise moments or local linear smoothing.

Visits count at their nearest grid point, and times run over [0, 1].
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.completion.batches import positions
from plicca.completion.curves import Curves
from plicca.core.spectral import symmetrize

# Keeps a local fit's slopes finite where all of its data lie on one line.
_SLOPE_RIDGE = 1e-6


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
    counts, products = residuals.pairs()
    if reflected:
        counts, products = (x.triu() - torch.diag(x.diagonal()) / 2 for x in (counts, products))
    kernels = _kernels(grid, bandwidth)
    powers = [(0, 0), (1, 0), (0, 1)]
    rows = [
        torch.stack([kernels[a + c] @ counts @ kernels[b + d].T for c, d in powers], -1)
        for a, b in powers
    ]
    mass = rows[0][..., :1]
    normal = torch.stack(rows, -2) / mass[..., None]
    normal.diagonal(dim1=-2, dim2=-1)[..., 1:] += _SLOPE_RIDGE
    right = torch.stack([kernels[a] @ products @ kernels[b].T for a, b in powers], -1) / mass
    fit = torch.linalg.solve_ex(normal, right[..., None]).result[..., 0, 0]
    covariance = fit.triu() + fit.triu(1).T if reflected else symmetrize(fit)
    visits = residuals.counts.sum(0)
    noise = (residuals.squares.sum() - visits @ covariance.diagonal()) / visits.sum()
    return covariance, noise.clamp_min(0)


def _kernels(grid: Tensor, bandwidth: float) -> Tensor:
    """(3, p, p) the kernel's weights times the powers 0, 1 and 2 of the scaled offset."""
    offsets = (grid - grid[:, None]) / bandwidth
    weights = torch.exp(-(offsets**2).clamp_max(200) / 2)
    return torch.stack([weights, weights * offsets, weights * offsets**2])
