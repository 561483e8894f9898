"""Evening out subjects' amplitudes, so that a few large curves cannot make edges.

Scaling each curve about the mean keeps the partial correlations of an elliptical law, as in the
M-estimators of scatter (Maronna 1976).
"""

import torch
from torch import Tensor

from plicca.core.spectral import eigh
from plicca.graphs.precision import cross_validated_ridge

_STEPS = 4
# Fourth moments up to this multiple of the Gaussian's, plus sampling error, are left alone.
_ORDINARY = 1.2
_SAMPLING_ERROR = 3.0
# Below this, the eigenvalues of a Gram matrix are round-off.
_LEAST_RIDGE = 1e-9


def even_amplitudes(rows: Tensor, least_ridge: float = 0.0) -> tuple[Tensor, float] | None:
    """Weights (n,) that shrink the centred `rows` (n, points) to at most the median amplitude.

    With them comes the factor by which the unevenness that is left raises a correlation's sampling
    variance. The result is None where amplitudes vary no more than those of Gaussian curves.
    """
    rows = rows[:, (rows != 0).any(0)]
    if not rows.numel():
        return None
    lengths, kurtosis = _lengths(rows, least_ridge)
    if not kurtosis > _ORDINARY + _SAMPLING_ERROR / len(rows) ** 0.5:
        return None
    weights = torch.ones_like(lengths)
    for _ in range(_STEPS):
        unweighted = lengths / weights.square()
        weights = (unweighted.median() / unweighted).clamp_max(1).sqrt()
        centred = rows - weights @ rows / weights.sum()
        lengths, kurtosis = _lengths(weights[:, None] * centred, least_ridge)
    return weights, max(kurtosis, 1.0)


def shrink(curves: Tensor, weights: Tensor) -> Tensor:
    """`curves` (n, points), each drawn towards the weighted mean by its weight. Gaps stay."""
    seen = weights[:, None] * ~curves.isnan()
    mean = (seen * curves).nansum(0) / seen.sum(0)
    return mean + weights[:, None] * (curves - mean)


def _lengths(rows: Tensor, least_ridge: float) -> tuple[Tensor, float]:
    """Each row's squared Mahalanobis length under the others, and their kurtosis (Gaussian: 1)."""
    n_samples, n_points = rows.shape
    rows = rows / rows.norm(dim=0)
    wide = n_samples <= n_points
    values, vectors = eigh(rows @ rows.T if wide else rows.T @ rows)
    values = values.clamp_min(0)
    ridge = max(cross_validated_ridge(values, n_points, n_samples), least_ridge, _LEAST_RIDGE)
    used = values / (values + ridge)
    if wide:
        leverages = vectors.square() @ used
    else:
        leverages = (rows @ vectors).square_() @ (1 / (values + ridge))
    lengths = (leverages / (1 - 1 / n_samples - leverages).clamp_min(1e-12)).clamp_min(1e-12)
    # Gaussian lengths follow an F law, whose two degrees of freedom give its second moment.
    dimensions = used.sum().square() / used.square().sum()
    gaussian = (1 + 2 / dimensions) * (1 + 2 / (n_samples - used.sum() - 5).clamp_min(1))
    return lengths, float(lengths.square().mean() / lengths.mean().square() / gaussian)
