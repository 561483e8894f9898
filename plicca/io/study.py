"""A study's files as aligned arrays."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from plicca.io.layout import Layout
from plicca.io.settings import DataSettings, listed
from plicca.io.tables import read_table


@dataclass
class Study:
    """Row i of everything belongs to `ids[i]`.

    Attributes:
        x: Covariates (n, p): float64 with NaN for gaps, or categorical. None without `data.x`.
        y: (n, ...), perhaps memory-mapped, or a list of series (tᵢ, m) of different lengths.
            None without `data.y`.
        ids: The subjects' IDs as text; row numbers from 1 where the files have none.
        layout: What is needed to read new subjects' files and to write maps.
        groups, blocks: (n,) labels, or None.
        confounds: (n, c), typed like `x` and without gaps, or None.
        y_names: The names along the last axis of Y, where its files give them.
        times: From `data.times`.
        mesh: Vertices and faces from `data.mesh`.
        dropped: (ID, reason) for each row that was left out.
        missing: The number of gaps in each column of X that has any.
        notes: Sentences about what was decided while reading, to be shown to the user.
    """

    x: pd.DataFrame | None
    y: Any
    ids: list[str]
    layout: Layout
    groups: np.ndarray | None = None
    blocks: np.ndarray | None = None
    confounds: pd.DataFrame | None = None
    y_names: list[str] | None = None
    times: np.ndarray | None = None
    mesh: tuple[np.ndarray, np.ndarray] | None = None
    dropped: list[tuple[str, str]] = field(default_factory=list)
    missing: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_study(settings: DataSettings, layout: Layout | None = None) -> Study:
    """Read X and Y and join them by ID.

    With the `layout` of an earlier study, the files are checked against it and put in its order
    of columns, and X or Y may come alone.
    """
    x = read_table(settings.x, settings)
    tables = [read_table(path, settings) for path in listed(settings.y)]
    if settings.x_id:
        x = x.set_index(settings.x_id)
        tables = [t.set_index(settings.y_id or t.columns[0]) for t in tables]
    y = pd.concat(tables, axis=1, join="inner")
    y = y[y.index.isin(x.index)]
    x = x.loc[y.index]
    names = list(y.columns)
    return Study(
        x[listed(settings.x_columns) or x.columns].reset_index(drop=True),
        y.to_numpy(float),
        [str(name) for name in y.index],
        layout or Layout(replace(settings, x=None, y=None), y.shape[1:], names),
        y_names=names,
    )
