"""The one splitter of rows into folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from plicca.core.errors import InputError
from plicca.core.settings import check_number

Split = tuple[np.ndarray, np.ndarray]


def as_labels(labels: Any, name: str, n_rows: int) -> np.ndarray:
    """Codes 0, 1, ... for one label per row, in order of first appearance."""
    # Among texts in a list, NumPy would turn a NaN into the label "nan".
    kind = object if isinstance(labels, list | tuple) else None
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels, dtype=kind)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{name} has shape {values.shape}, but there are {n_rows} rows; give each one label."
        )
    codes, _ = pd.factorize(values.ravel())
    if (codes < 0).any():
        raise InputError(f"{name} is missing at row {codes.argmin()}; give every row a label.")
    return codes


def make_splits(
    cv: Any, n_rows: int, groups: np.ndarray | None, rng: np.random.Generator
) -> list[Split]:
    """(training rows, held-out rows) for each fold. No group lies on both sides of a split.

    `cv` is a number of shuffled folds (one for each group if there are fewer), a scikit-learn
    splitter, or a list of splits. `groups` are codes from `as_labels`.
    """
    if hasattr(cv, "split") and not isinstance(cv, str):
        try:
            cv = list(cv.split(np.zeros((n_rows, 1)), groups=groups))
        except TypeError:
            raise InputError(
                f"cv is a {type(cv).__name__}, which needs labels; pass its list of splits instead."
            ) from None
    if isinstance(cv, Iterator):
        raise InputError("cv is a generator, which can be read only once; pass list(cv) instead.")
    if isinstance(cv, list | tuple):
        return [_checked_split(split, n_rows, groups) for split in cv]
    check_number("cv", cv, minimum=2, integer=True)
    folds = _assign_folds(cv, np.arange(n_rows) if groups is None else groups, rng)
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]


def _assign_folds(n_folds: int, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError("All rows are in one group, which is too few groups to split into folds.")
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    # Dealing groups out by size, there and back, evens out both rows and group sizes.
    deal = np.r_[np.arange(n_folds), np.arange(n_folds)[::-1]]
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[order] = np.resize(deal, len(sizes))
    return folds[codes]


def _checked_split(split: Any, n_rows: int, groups: np.ndarray | None) -> Split:
    rows = np.arange(n_rows)
    try:
        train, test = (rows[np.asarray(side)] for side in split)
    except (IndexError, TypeError, ValueError):
        raise InputError(f"cv holds a split that is not made of rows 0 to {n_rows - 1}.") from None
    units = rows if groups is None else groups
    if np.intersect1d(units[train], units[test]).size:
        raise InputError(
            "cv puts a row or a group on both sides of a split; "
            "use a number of folds, or a splitter that respects groups."
        )
    return train, test
