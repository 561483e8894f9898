"""Refining a pairwise covariance until it can be inverted.

Its errors are small beside its entries, but not beside its least eigenvalues, on which the inverse
rests. A few steps of Gaussian EM remove them.
"""

import torch
from torch import Tensor

from plicca.core.spectral import eigh
from plicca.graphs.factors import Factors
from plicca.graphs.precision import cross_validated_ridge

_STEPS = 8
# A curve's gaps are filled from the other folds, since it would otherwise predict itself.
_FOLDS = 4


def refine(curves: Tensor, pairwise: Factors) -> Factors:
    """Better factors of `curves` (n, points) with NaN in their gaps, from their `pairwise` ones."""
    n_samples = len(curves)
    varies = (pairwise.rows != 0).any(0)
    deviations = pairwise.rows[:, varies].norm(dim=0)
    values = curves[:, varies]
    missing = values.isnan()
    filled = ((values - values.nanmean(0)) / deviations).nan_to_num()
    n_points = filled.shape[1]
    start = pairwise.estimate[:, varies] / deviations
    covariance = start.T @ start
    # About the norm of the pairwise errors.
    nugget = 4 * ((1 - pairwise.share_seen) * n_points / n_samples) ** 0.5
    folds = torch.arange(n_samples, device=curves.device) % _FOLDS
    unknown = torch.zeros_like(covariance)
    for step in range(_STEPS):
        earlier, unknown = unknown, torch.zeros_like(unknown)
        for fold in range(_FOLDS):
            if step:
                others = filled[folds != fold]
                covariance = torch.addmm(earlier, others.T, others, alpha=1 / len(others))
            rows = (missing.any(1) & (folds == fold)).nonzero()[:, 0].tolist()
            if rows:
                _fill(filled, missing, rows, covariance, nugget, unknown)
        unknown /= n_samples
        filled -= filled.mean(0)
        spectrum = torch.linalg.svdvals(filled).square() / n_samples
        nugget = max(cross_validated_ridge(spectrum, n_points, n_samples), 1e-8)
    variances, directions = eigh(unknown)
    kept = variances > 1e-12 * variances[-1]
    factor = torch.cat([filled / n_samples**0.5, (directions[:, kept] * variances[kept].sqrt()).T])
    estimate = curves.new_zeros(len(factor), curves.shape[1])
    estimate[:, varies] = factor * deviations
    return Factors(estimate, estimate[:n_samples], n_samples, pairwise.share_seen)


def _fill(
    filled: Tensor,
    missing: Tensor,
    rows: list[int],
    covariance: Tensor,
    nugget: float,
    unknown: Tensor,
) -> None:
    """Put conditional means in the gaps of `rows`, and add their covariances to `unknown`."""
    ridged = covariance.clone()
    ridged.diagonal().add_(nugget)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(ridged))
    for row in rows:
        gaps = missing[row].nonzero()[:, 0]
        links = precision[gaps]
        conditional = torch.linalg.inv(links[:, gaps])
        filled[row, gaps] -= conditional @ (links @ filled[row])
        unknown[gaps[:, None], gaps] += conditional
