"""The canonical completion of a covariance that is known only in part."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.completion.patterns import Pattern, find_pattern
from plicca.completion.sweeps import regress, sweep_serrated, sweep_tree
from plicca.core.arrays import as_tensor, like, precision_of, require_finite
from plicca.core.device import Device, resolve_device
from plicca.core.errors import InputError
from plicca.core.settings import check_number
from plicca.core.spectral import eigh

_EPSILON = torch.finfo(torch.float64).eps
_ROWS_AT_ONCE = 128


def complete(partial: Any, *, device: Device = "auto") -> Any:
    """The canonical completion of a (p, p) covariance with NaN where it is unknown.

    It is the covariance with the given entries under which any two points with no entry are
    uncorrelated given the points that separate them. If it is invertible, it has the largest
    determinant, and its inverse is zero wherever `partial` is NaN. The known entries must form a
    chordal pattern, as bands and overlapping squares do; their blocks may be singular.

    >>> nan = float("nan")
    >>> complete([[1, 0.5, nan], [0.5, 1, 0.5], [nan, 0.5, 1]])[0].round(6)
    array([1.  , 0.5 , 0.25])
    """
    matrix, pattern = read_partial(partial, device)
    return write_like(fill(matrix, pattern, rounding_of(partial)), pattern, partial)


def extend_stationary(covariances: Any, n_lags: int, *, device: Device = "auto") -> Any:
    """The canonical extension to lags 0 to `n_lags` − 1 of covariances at lags 0, 1, ....

    This is the first row of the canonical completion of their band: an autoregression.

    >>> extend_stationary([1, 0.5], 4).round(6)
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    given = as_tensor(covariances, "covariances", _device_for(covariances, device))
    if given.ndim != 1 or len(given) == 0:
        raise InputError(f"covariances has shape {tuple(given.shape)}; give one for each lag.")
    require_finite(given, "covariances")
    check_number("n_lags", n_lags, minimum=len(given), integer=True)
    extended = torch.cat([given, given.new_zeros(n_lags - len(given))])
    if not bool(given.any()):
        return like(extended, covariances)
    lags = torch.arange(len(given), device=given.device)
    block, order = given[(lags[:, None] - lags).abs()], len(given) - 1
    for ridge, least in _ridges(len(given), rounding_of(covariances)):
        slopes, pivot = regress(block + torch.diag(ridge * block.diagonal()), order)
        if pivot > least:
            for lag in range(len(given), n_lags):
                extended[lag] = slopes[0] @ extended[lag - order : lag]
            return like(extended, covariances)
    lag = int(torch.linalg.cholesky_ex(block + torch.diag(ridge * block.diagonal())).info) - 1
    raise InputError(
        f"No stationary process has these covariances at lags 0 to {lag}; correct them, or give "
        "fewer lags."
    )


def read_partial(partial: Any, device: Device) -> tuple[Tensor, Pattern]:
    """A checked partial covariance in its pattern's order. It may share the caller's memory."""
    if isinstance(partial, pd.DataFrame) and set(partial.index) == set(partial.columns):
        partial = partial if partial.index.equals(partial.columns) else partial[partial.index]
    matrix = as_tensor(partial, "partial", _device_for(partial, device))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or len(matrix) == 0:
        raise InputError(f"partial has shape {tuple(matrix.shape)}; give a square matrix.")
    variances = matrix.diagonal()
    bad = ~((variances >= 0) & variances.isfinite())
    if bool(bad.any()):
        row = int(bad.byte().argmax())
        raise InputError(
            f"partial has the variance {float(variances[row]):g} at ({row}, {row}); every "
            "variance must be given, and none can be negative."
        )
    pattern = find_pattern(~np.isnan(matrix.cpu().numpy()))
    _check_entries(matrix, pattern, rounding_of(partial))
    _name_parts(pattern, len(matrix))
    if pattern.order is not None:
        order = torch.from_numpy(pattern.order).to(matrix.device)
        matrix = matrix[order[:, None], order]
    return matrix, pattern


def write_like(matrix: Tensor, pattern: Pattern, partial: Any) -> Any:
    """A completion in the order and the form of the user's `partial`."""
    if pattern.order is not None:
        back = torch.from_numpy(pattern.order.argsort()).to(matrix.device)
        matrix = matrix[back[:, None], back]
    result = like(matrix, partial)
    if not isinstance(partial, pd.DataFrame):
        return result
    named = set(partial.index) == set(partial.columns)
    return pd.DataFrame(result, partial.index, partial.index if named else partial.columns)


def rounding_of(given: Any) -> float:
    """The relative error that entries may carry from the precision in which they came."""
    return 1e-6 if precision_of(given) == torch.float32 else 1e-10


def fill(partial: Tensor, pattern: Pattern, rounding: float = 1e-10) -> Tensor:
    """The canonical completion of a partial covariance from `read_partial`.

    Singular blocks get the least ridge that makes them definite. As it goes to zero the result
    tends to that of the pseudo-inverses, and unlike theirs it is positive semidefinite throughout.
    """
    variances = partial.diagonal()
    scale = torch.where(variances > 0, variances, 1.0)
    if pattern.first is None:
        width = max(len(step.clique) for step in pattern.steps)
    else:
        width = int((np.arange(len(partial)) - pattern.first).max()) + 1
    for ridge, least in _ridges(width, rounding):
        matrix = _copy(partial)
        matrix.diagonal().copy_(scale * (1 + ridge))
        if pattern.first is None:
            pivot = sweep_tree(matrix, pattern.steps)
        else:
            pivot = sweep_serrated(matrix, pattern.first)
        if pivot > least:
            matrix.diagonal().copy_(variances)
            return matrix
    raise InputError(_impossible_block(partial, pattern, scale, ridge))


def _copy(matrix: Tensor) -> Tensor:
    # NumPy asks for huge pages, which makes a large copy several times faster.
    return torch.from_numpy(matrix.numpy().copy()) if matrix.is_cpu else matrix.clone()


def _ridges(width: int, rounding: float) -> Iterator[tuple[float, float]]:
    """Relative ridges to try in turn, each with the least pivot that shows it to be enough."""
    yield 0.0, 1e-11
    ridge = 2 * _EPSILON * width
    while ridge < 30 * rounding * width:
        yield ridge, ridge / 2
        ridge *= 30


def _device_for(given: Any, device: Device) -> torch.device:
    return resolve_device(
        given.device if isinstance(given, Tensor) and device == "auto" else device
    )


def _check_entries(matrix: Tensor, pattern: Pattern, rounding: float) -> None:
    """Refuse entries that differ from their mirror image, or that imply a correlation above 1."""
    deviations = matrix.diagonal().sqrt()
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        columns = slice(0 if pattern.first is None else int(pattern.first[start]), rows.stop)
        block, mirror = matrix[rows, columns], matrix[columns, rows].T
        bound = deviations[rows].outer(deviations[columns])
        large = block.abs() > bound * (1 + 100 * rounding)
        bad = large | ((block - mirror).abs_() > bound * (100 * rounding))
        if bool(bad.any()):
            i, j = bad.nonzero()[0].tolist()
            row, column, entry = start + i, columns.start + j, float(block[i, j])
            if bool(large[i, j]):
                raise InputError(
                    f"partial has {entry:g} at ({row}, {column}), but no covariance can exceed "
                    f"{float(bound[i, j]):g} in size with those variances; correct it or set it "
                    "to NaN."
                )
            raise InputError(
                f"partial has {entry:g} at ({row}, {column}) but {float(mirror[i, j]):g} at "
                f"({column}, {row}); make it symmetric."
            )


def _name_parts(pattern: Pattern, size: int) -> None:
    if pattern.first is None:
        heads = [step.start for step in pattern.steps if len(step.shared) == 0]
    else:
        heads = np.flatnonzero(pattern.first == np.arange(size)).tolist()
    if len(heads) > 1:
        parts = np.split(pattern.original(np.arange(size)), heads[1:])
        named = " and ".join(f"rows {_ranges(part)}" for part in parts[:3])
        more = f" (and {len(parts) - 3} more parts)" if len(parts) > 3 else ""
        warnings.warn(
            f"No entry of partial connects {named}{more}; the canonical completion leaves them "
            "uncorrelated.",
            stacklevel=4,
        )


def _impossible_block(partial: Tensor, pattern: Pattern, scale: Tensor, ridge: float) -> str:
    """Name a small set of rows whose given entries are not positive semidefinite."""
    correlations = partial / scale.sqrt().outer(scale.sqrt())
    correlations.diagonal().fill_(1 + ridge / 4)
    for step in pattern.steps:
        rows = torch.from_numpy(step.clique).to(partial.device)
        if not torch.linalg.cholesky_ex(correlations[rows[:, None], rows]).info:
            continue
        values, vectors = eigh(correlations[rows[:, None], rows])
        rows = rows[vectors[:, 0].abs().argsort(descending=True)]
        count = int(torch.linalg.cholesky_ex(correlations[rows[:, None], rows]).info) or len(rows)
        return (
            f"No covariance has the entries that partial gives among rows "
            f"{_ranges(pattern.original(rows[:count].cpu().numpy()))}: their block of correlations "
            f"is not positive semidefinite (eigenvalue {float(values[0]):.2g}); correct them, or "
            "estimate from the curves with CovarianceCompletion."
        )
    return "partial is too close to indefinite to complete; add a little to its diagonal."


def _ranges(points: np.ndarray) -> str:
    points = np.sort(points)
    runs = np.split(points, np.flatnonzero(np.diff(points) > 1) + 1)
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
