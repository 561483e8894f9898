"""Refining a pairwise covariance until it can be inverted.

Its errors are small beside its entries, but not beside its least eigenvalues, on which the inverse
rests. A few steps of Gaussian EM remove them.
"""

import numpy as np
import torch
from torch import Tensor

from plicca.core.errors import InputError
from plicca.core.spectral import eigh
from plicca.graphs.factors import Factors, from_curves
from plicca.graphs.precision import cross_validated_ridge

_STEPS = 8
# A curve's gaps are filled from the other folds, since it would otherwise predict itself.
_FOLDS = 4


def pairwise_error(factors: Factors) -> float:
    """About the operator norm of what the gaps add to the error of the pairwise correlations."""
    n_samples, n_points = factors.rows.shape
    return 4 * ((1 - factors.share_seen) * n_points / n_samples) ** 0.5


def refine_nodes(curves: Tensor, sizes: list[int], names: np.ndarray) -> Factors:
    """Factors of `curves` (n, points), each node's gaps filled from that node alone.

    So independent nodes stay independent. A curve that is missing whole is left at the mean.
    """
    rows = torch.zeros_like(curves)
    parts = curves.split(sizes, dim=1)
    present = torch.stack([~part.isnan().all(1) for part in parts])
    apart = (present.double() @ present.double().T == 0) & present.any(1) & present.any(1)[:, None]
    if apart.any():
        first, second = apart.nonzero()[0].tolist()
        raise InputError(
            f"No subject has curves at both node {names[first]!r} and node {names[second]!r}, so "
            "their correlation is unknown; drop one of them."
        )
    for name, part, seen, out in zip(names, parts, present, rows.split(sizes, dim=1), strict=True):
        if not seen.any():
            continue
        try:
            factors = from_curves(part[seen])
        except InputError as error:
            raise InputError(f"At node {name!r}: {error}") from None
        out[seen] = (refine(part[seen], factors) if factors.share_seen < 1 else factors).rows
    return Factors(rows, rows, len(curves))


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
    nugget = pairwise_error(pairwise)
    folds = torch.arange(n_samples, device=curves.device) % _FOLDS
    unknown = torch.zeros_like(covariance)
    for step in range(_STEPS):
        earlier, unknown = unknown, torch.zeros_like(unknown)
        for fold in range(_FOLDS):
            if step:
                others = filled[folds != fold]
                covariance = torch.addmm(earlier, others.T, others, alpha=1 / len(others))
            rows = (missing.any(1) & (folds == fold)).nonzero()[:, 0]
            if len(rows):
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
    rows: Tensor,
    covariance: Tensor,
    nugget: float,
    unknown: Tensor,
) -> None:
    """Put conditional means in the gaps of `rows`, and add their covariances to `unknown`."""
    ridged = covariance.clone()
    ridged.diagonal().add_(nugget)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(ridged))
    most = int(missing[rows].sum(1).max())
    for batch in rows.split(max(1, 2**22 // most**2)):
        real, gaps = (part[:, :most] for part in missing[batch].double().sort(descending=True))
        pairs = (gaps[:, :, None], gaps[:, None])
        both = real[:, :, None] * real[:, None]
        conditional = torch.linalg.inv(precision[pairs] * both + torch.diag_embed(1 - real)) * both
        pulls = (filled[batch] @ precision).gather(1, gaps)
        filled[batch[:, None], gaps] -= (conditional @ pulls[..., None])[..., 0]
        unknown.index_put_(pairs, conditional, accumulate=True)
