"""A covariance as a factor F with FᵀF = K, from curves, curves with gaps, or K itself."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from plicca.core.arrays import require_finite
from plicca.core.errors import InputError
from plicca.core.spectral import eigh, symmetrize
from plicca.graphs.memory import require_memory


@dataclass
class Factors:
    """`estimate` (k, points) is the factor from which the graph is found.

    `rows` (n, points) is the factor on which settings are tuned: the centred curves over √n, with
    their gaps filled. It is `estimate` itself where there are no gaps, or no curves.
    `share_seen` is the share of their values that were not gaps, and `kurtosis` the factor by
    which heavy tails raise the sampling variance.
    """

    estimate: Tensor
    rows: Tensor
    n_samples: int | None
    share_seen: float = 1.0
    kurtosis: float = 1.0

    def reduced(self) -> "Factors":
        """The same covariances, with tall `rows` replaced by their triangle (points, points)."""
        n_rows, n_points = self.rows.shape
        if n_rows <= n_points:
            return self
        estimate = rows = torch.linalg.qr(self.rows, mode="r").R
        if self.estimate is not self.rows:
            # A refined estimate begins with the rows; a pairwise one is short already.
            refined = len(self.estimate) >= n_rows
            estimate = torch.cat([rows, self.estimate[n_rows:]]) if refined else self.estimate
        return replace(self, estimate=estimate, rows=rows)


def from_curves(curves: Tensor) -> Factors:
    """Factors of curves (n, points). Gaps are NaN; a point that is never seen counts as flat."""
    seen = ~curves.isnan()
    counts = seen.sum(0)
    mean = curves.nansum(0) / counts.clamp_min(1)
    centred = torch.where(seen, curves - mean, 0)
    # Whitening would blow the round-off of a constant up into a signal.
    varies = centred.abs().amax(0) > 1e-13 * mean.abs()
    rows = centred * varies / counts.clamp_min(1).to(curves.dtype).sqrt()
    if bool((seen | ~varies).all()):
        return Factors(rows, rows, len(curves))
    estimate = _pairwise(centred * varies, seen | ~varies)
    return Factors(estimate, rows, len(curves), float(seen[:, varies].double().mean()))


def from_covariance(covariance: Tensor, n_samples: int | None) -> Factors:
    """Factors of a positive semidefinite `covariance` (points, points)."""
    if covariance.ndim != 2 or covariance.shape[0] != covariance.shape[1] or not len(covariance):
        raise InputError(f"covariance must be a square matrix, not {tuple(covariance.shape)}.")
    require_finite(covariance, "covariance")
    _require_decomposable(len(covariance), covariance.device)
    variances = covariance.diagonal()
    if variances.min() < -1e-10 * variances.max():
        raise InputError(f"covariance has a negative variance at row {int(variances.argmin())}.")
    correlation, deviations = _standardise(covariance)
    asymmetry = (correlation - correlation.T).abs()
    if asymmetry.max() > 1e-5:
        row, column = divmod(int(asymmetry.argmax()), len(covariance))
        raise InputError(
            f"covariance is not symmetric at row {row}, column {column}; "
            "average it with its transpose."
        )
    values, vectors = eigh(symmetrize(correlation))
    if values[0] < -1e-5 * values[-1]:
        raise InputError(
            "covariance is not positive semidefinite (its correlations have the eigenvalue "
            f"{float(values[0]):.3g}); set its negative eigenvalues to zero, or fit the curves."
        )
    # The negative eigenvalues show how large the round-off is.
    factor = _factor(values, vectors, -2 * float(values[0])) * deviations
    return Factors(factor, factor, n_samples)


def _pairwise(centred: Tensor, seen: Tensor) -> Tensor:
    """Each covariance from the curves that have both points, projected to be semidefinite."""
    _require_decomposable(centred.shape[1], centred.device)
    present = seen.to(centred.dtype)
    counts = present.T @ present
    if counts.min() == 0:
        first, second = divmod(int(counts.argmin()), len(counts))
        raise InputError(
            f"No curve is seen at both point {first} and point {second} (counted along all of a "
            "row's values), so their covariance is unknown; drop one of them, or complete the "
            "covariance with CovarianceCompletion and pass it to fit_covariance."
        )
    # Projecting correlations keeps the result free of each point's units.
    correlation, deviations = _standardise(centred.T @ centred / counts)
    return _factor(*eigh(correlation), 0.0) * deviations


def _standardise(covariance: Tensor) -> tuple[Tensor, Tensor]:
    deviations = covariance.diagonal().clamp_min(0).sqrt()
    inverse = torch.where(deviations > 0, 1 / deviations, 0)
    return covariance * inverse * inverse[:, None], deviations


def _factor(values: Tensor, vectors: Tensor, noise: float) -> Tensor:
    kept = values > max(noise, 1e-15 * float(values[-1]))
    kept[-1] = True
    return (vectors[:, kept] * values[kept].clamp_min(0).sqrt()).T


def _require_decomposable(n_points: int, device: torch.device) -> None:
    problem = f"The covariance of {n_points:,} points"
    require_memory(48 * n_points**2, device, problem, "use a coarser grid, or curves with no gaps")
