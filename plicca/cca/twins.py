"""Rows that are exact copies, which would flatter any split that parts them."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from plicca.core.arrays import as_numpy

_PROBED_COLUMNS = 8


def with_twins_joined(groups: np.ndarray | None, x: Tensor, y: Tensor) -> np.ndarray | None:
    """`groups` (n,), with rows that are equal in both views put in one group.

    Where rows take few distinct values, they are equal by chance, and are left as they are.
    """
    views, n_rows = (x, y.reshape(len(y), -1)), len(x)
    probes = np.hstack(
        [as_numpy(view[:, :: view.shape[1] // _PROBED_COLUMNS + 1]) for view in views]
    )
    digests = (np.nan_to_num(probes) * np.sqrt(np.arange(2, 2 + probes.shape[1]))).sum(1)
    units = np.arange(n_rows) if groups is None else groups
    kinds, _ = pd.factorize(digests, use_na_sentinel=False)
    some_unit = np.empty_like(units)
    some_unit[kinds] = units
    if (some_unit[kinds] == units).all():
        return groups
    suspects = np.flatnonzero(np.bincount(kinds)[kinds] > 1)
    first: dict[int, int] = {}
    twins = np.arange(n_rows)
    for row in suspects.tolist():
        whole = hash(tuple(as_numpy(view[row]).tobytes() for view in views))
        twins[row] = first.setdefault(whole, row)
    n_distinct = n_rows - len(suspects) + len(first)
    if n_distinct == n_rows or n_distinct < max(10, n_rows / 10):
        return groups
    links = coo_array((np.ones(n_rows), (units, units[twins])), shape=(n_rows, n_rows))
    return pd.factorize(connected_components(links, directed=False)[1][units])[0]
