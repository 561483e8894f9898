"""A study's files as aligned arrays."""

import warnings
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.io.cifti import cortical_vertices
from plicca.io.columns import find, select, some
from plicca.io.covariates import family_column, frame_of, is_categorical, no_covariates
from plicca.io.files import Files, without_files
from plicca.io.layout import Layout
from plicca.io.meshes import Mesh, read_mesh, within_mask
from plicca.io.settings import DataSettings, listed
from plicca.io.sources import TableSource
from plicca.io.spaces import Space
from plicca.io.table import Table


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
    files = Files(settings, layout)
    new = layout is not None
    if not new:
        files.drop_unlabelled("groups", "blocks")
    confounds = layout.confounds if layout else _kinds(files, _confound_names(files))
    if (frame := _frame(files, confounds)) is not None:
        gaps = frame.isna().to_numpy()
        for j, name in enumerate(confounds):
            files.match.keep(~gaps[:, j], f"no value of the confound {name}")
            gaps = gaps[~gaps[:, j]]
    elif settings.confounds and not files.tables and not new:
        raise InputError("data.confounds names columns of data.x, which is not given.")
    names = list(layout.x_columns) if layout else _covariate_names(files, confounds)
    reserved = [set() for _ in files.sources] if new else _part_shared(files, names, confounds)
    # X is checked before the long work of reading images.
    kinds = layout.x_columns if layout else _kinds(files, names)
    count, x = len(files.match.ids), _frame(files, kinds)
    y, y_names, spaces = files.read_y(reserved) if files.sources else (None, None, [])
    if len(files.match.ids) < count:
        x = _frame(files, kinds)

    shape = () if y is None else (-1, *y[0].shape[1:]) if isinstance(y, list) else y.shape[1:]
    times = None if y is None else files.times(len(y[0]))
    if layout is None:
        grid = None if times is None else times.tolist()
        layout = Layout(without_files(settings), shape, y_names, spaces, kinds, confounds, grid)
    gaps_in_x = pd.Series(dtype=int) if x is None else x.isna().sum()
    return Study(
        x,
        y,
        files.match.ids.tolist(),
        layout,
        groups=_groups(files),
        blocks=files.labels("blocks"),
        confounds=_frame(files, confounds),
        y_names=y_names,
        times=times,
        mesh=_mesh(settings, spaces),
        dropped=files.match.dropped,
        missing={str(name): int(n) for name, n in gaps_in_x[gaps_in_x > 0].items()},
        notes=files.notes,
    )


def _used_tables(files: Files) -> list[Table]:
    return [table.take(rows) for table, rows in zip(files.tables, files.match.rows, strict=False)]


def _groups(files: Files) -> np.ndarray | None:
    """The groups that were asked for or that IDs imply, or else, with default columns, families."""
    groups = files.groups()
    for table in _used_tables(files) if groups is None and files.layout is None else ():
        if (name := family_column(table)) is None:
            continue
        if files.settings.x_columns is None and files.settings.blocks is None:
            files.match.notes.append(f"Rows with the same {name!r} stay together in every split.")
            cells = table.labels(name)
            return np.where(cells == "", "only " + files.match.ids, cells)
        warnings.warn(
            f"Column {name!r} seems to name families, but splits may part them, which can flatter "
            f"the held-out figures; give data.groups={name}.",
            stacklevel=3,
        )
    return groups


def _locate(files: Files, names: list[str]) -> dict[str, tuple[Table, str]]:
    """For each name, the rows in use of the table that has it, and its spelling there."""
    tables, found = _used_tables(files), {}
    for name in names:
        homes = [(table, name) for table in tables if name in table.position]
        homes = homes or [(table, own) for table in tables if (own := find(name, table.names))]
        if not homes:
            raise InputError(f"{files.x_place} lacks the column {name!r}, which the model needs.")
        for table, own in homes[1:]:
            if not np.array_equal(table.labels(own), homes[0][0].labels(homes[0][1])):
                raise InputError(
                    f"{homes[0][0].path} and {table.path} both have a column {name!r}, "
                    "with different values; rename one."
                )
        found[name] = homes[0]
    return found


def _kinds(files: Files, names: list[str]) -> dict[str, bool]:
    """For each column, whether it is categorical."""
    located = _locate(files, names).items()
    return {name: is_categorical(*home, files.match.notes) for name, home in located}


def _frame(files: Files, kinds: dict[str, bool]) -> pd.DataFrame | None:
    if not (kinds and files.tables):
        return None
    return frame_of(_locate(files, list(kinds)), kinds, new=files.layout is not None)


def _confound_names(files: Files) -> list[str]:
    return select(files.settings.confounds, files.x_names, None, None)


def _covariate_names(files: Files, confounds: dict[str, bool]) -> list[str]:
    """The columns of X: those of `data.x_columns`, or else all that can be covariates."""
    settings, names = files.settings, files.x_names
    given = listed(settings.x_columns)
    spelled_out = {name for entry in given if (name := find(entry, names))}
    if both := [name for name in confounds if name in spelled_out]:
        raise InputError(f"{some(both)} is in both data.x_columns and data.confounds; choose one.")
    roles = select([*listed(settings.groups), *listed(settings.blocks)], names, None, None)
    ids = [name for columns in files.match.columns[: len(files.tables)] for name in columns]
    left_out = {*ids, *roles, *confounds} - spelled_out
    left_out |= set(select(settings.x_exclude, names, None, None))
    chosen = select(given, names, None, None) if settings.x_columns is not None else names
    for whole, table in zip(files.tables, _used_tables(files), strict=True):
        if settings.x_columns is not None and set(chosen) <= spelled_out:
            break
        unfit = no_covariates(whole, table, {*left_out, *spelled_out})
        for why in dict.fromkeys(unfit[name] for name in chosen if name in unfit):
            own = [name for name in chosen if unfit.get(name) == why]
            files.match.notes.append(f"X leaves out columns that hold {why}: {some(own)}.")
        left_out |= set(unfit)
    chosen = [name for name in chosen if name not in left_out]
    if files.tables and not chosen:
        raise InputError(f"{files.x_place} has no column left for X; name some in data.x_columns.")
    return chosen


def _part_shared(files: Files, names: list[str], confounds: dict[str, bool]) -> list[set[str]]:
    """The columns that each Y table yields to X. Those that Y keeps are taken from `names`.

    A column on both sides would give a correlation of 1.
    """
    settings, reserved = files.settings, []
    for source, rows in zip(files.sources, files.match.rows[len(files.tables) :], strict=True):
        reserved.append(set[str]())
        if not isinstance(source, TableSource):
            continue
        table = source.table
        excluded = select(settings.y_exclude, table.names, None, None)
        common = [name for name in files.x_names if name in table.position and name not in excluded]
        table, own = (table.take(rows), _used_tables(files)) if common else (table, [])
        shared = [n for n in common if any(n in x.position and _equal(x, n, table) for x in own)]
        used = {*names, *confounds}
        # A few columns that Y's file repeats from X's describe the subjects, in use or not.
        if 2 * len(shared) > len(table.names) or any(x.path == table.path for x in own):
            shared = [name for name in shared if name in used]
        wanted = set(select(settings.y_columns, table.names, None, None))
        for_y = [name for name in shared if name in wanted and name in used]
        if for_y and (settings.x_columns is not None or set(for_y) & set(confounds)):
            raise InputError(f"{some(for_y)} would be in both X and Y; leave it out of one.")
        names[:] = [name for name in names if name not in wanted or name not in shared]
        reserved[-1] = set(shared) - wanted
        told = sorted(reserved[-1] - {*source.roster.indexes, *chain(*files.match.columns)})
        if told and settings.y_columns is None:
            files.match.notes.append(f"Y leaves out columns that data.x has too: {some(told)}.")
    if files.tables and not names:
        raise InputError("Every column of X is in Y too; name X's own in data.x_columns.")
    return reserved


def _equal(table: Table, name: str, other: Table) -> bool:
    ours, theirs = table.position[name], other.position[name]
    if ours in table.texts or theirs in other.texts:
        return np.array_equal(table.text(name), other.text(name))
    values = table.values[:, ours]
    varies = np.fmin.reduce(values) < np.fmax.reduce(values) or table.path == other.path
    return bool(varies) and np.array_equal(values, other.values[:, theirs], equal_nan=True)


def _mesh(settings: DataSettings, spaces: list[Space]) -> Mesh | None:
    """The mesh of the vertices that Y holds."""
    if not listed(settings.mesh):
        return None
    mesh = read_mesh(settings.mesh)
    if not spaces:
        return mesh
    used = np.concatenate(
        [np.ones(s.grid, bool).ravel() if s.mask is None else s.mask.ravel() for s in spaces]
    )
    if len(spaces) == 1 and spaces[0].kind == "cifti":
        used = cortical_vertices(spaces[0])
    if len(used) == len(mesh[0]):
        return within_mask(mesh, used)
    raise InputError(
        f"data.mesh has {len(mesh[0])} vertices, but Y has values at {len(used)}; "
        "give one mesh for each file of data.y, in the same order."
    )
