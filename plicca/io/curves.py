"""Curves without covariates."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.io.cells import number
from plicca.io.columns import find, is_subject_name, select, some
from plicca.io.files import Files, without_files
from plicca.io.ids import id_columns, index_columns
from plicca.io.layout import Layout
from plicca.io.limits import MOST_CELLS, check_count, ending
from plicca.io.patterns import ID, PatternSource, as_pattern
from plicca.io.sentinels import check_codes
from plicca.io.settings import DataSettings, listed
from plicca.io.sources import Source, TableSource
from plicca.io.spaces import Space
from plicca.io.table import Table
from plicca.io.tables import open_table

# A time with the same word before or after it in every name, as in age_12 or 900 nm.
_TIME_IN_NAME = re.compile(r"([^\d+-]*?)([+-]?\d[\d.,]*(?:[eE][+-]?\d+)?)(\D*)")
# A long table is put on a grid if at least this share of the grid is seen.
_LEAST_SEEN = 0.05
_LONG_COLUMNS = 6


@dataclass
class CurveData:
    """Curves on a grid (`values`), or seen at each subject's own times (`long`).

    Attributes:
        ids: The subjects, in the order of `values`, or of first appearance in `long`.
        layout: What is needed to read new subjects' files.
        values: (n, times) or (n, nodes, times), with NaN for gaps. None where a long table's
            times are too irregular for a grid.
        times: The grid of `values`, where the files or `data.times` give one.
        long: Subject, time and value of each measurement, where a long table of one node came in.
        labels: (n,) classes, from `data.labels`.
        groups: (n,) labels, from `data.groups`.
        node_names: The names along the axis of nodes.
        dropped: (ID, reason) for each subject that was left out.
        notes: Sentences about what was decided while reading, to be shown to the user.
    """

    ids: list[str]
    layout: Layout
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    long: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    node_names: list[str] | None = None
    dropped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_curves(settings: DataSettings, layout: Layout | None = None) -> CurveData:
    """Read `settings.y`: a wide table, a long one (`value` names its column), or arrays."""
    settings.check()
    if not listed(settings.y):
        raise InputError("No file of curves is named; give data.y.")
    if settings.value is None and layout is None:
        settings = replace(settings, value=_evident_value(settings))
    if settings.value is not None:
        return _read_long(settings, layout)
    gaps = "keep" if settings.incomplete == "error" else settings.incomplete
    files = Files(replace(settings, incomplete=gaps), layout)
    if layout is None:
        files.drop_unlabelled("labels", "groups")
    reserved = [_beside_times(source) for source in files.sources]
    values, names, spaces = files.read_y(reserved)
    if files.match.subjects is not None and names is not None and len(names) <= _LONG_COLUMNS:
        raise InputError(
            f"IDs repeat in {files.sources[0].roster.source}, as in a long table; name its "
            f"columns with data.times and data.value (it has {some(names)})."
        )
    if isinstance(values, list) or values.ndim > 3:
        raise InputError(
            "data.y must hold curves of one length, as (subjects, times) or (subjects, nodes, "
            "times); give curves at their own times as a long table, with data.value."
        )
    if len(spaces) > 1 and values.ndim == 2 and _is_one_grid(spaces):
        values, names = values.reshape(len(values), len(spaces), -1), spaces[0].names
        nodes, times = files.listing("nodes", len(spaces)), _times(files, values.shape[-1], names)
    elif values.ndim == 3:
        values, nodes, times = _nodes_then_times(files, values, names)
    else:
        nodes, times = None, _times(files, values.shape[1], names)
    node_names = None if nodes is None else list(nodes)
    if layout is not None:
        node_names = layout.y_names
    for option, entries, axis in (("times", times, -1), ("nodes", node_names, 1)):
        if entries is not None and len(entries) != values.shape[axis]:
            raise InputError(
                f"data.{option} has {len(entries)} entries, but the curves have "
                f"{values.shape[axis]} {option}; see data.time_axis."
            )
    grid = None if times is None else times.tolist()
    kept = without_files(
        replace(settings, time_axis=files.settings.time_axis, times=None, nodes=None)
    )
    return CurveData(
        files.match.ids.tolist(),
        layout or Layout(kept, values.shape[1:], node_names, spaces, times=grid),
        values,
        times,
        labels=files.labels("labels"),
        groups=files.groups(),
        node_names=node_names,
        dropped=files.match.dropped,
        notes=files.notes,
    )


def _evident_value(settings: DataSettings) -> str | None:
    """The third column of a long table that has only an ID and a time beside it."""
    paths, times = listed(settings.y), listed(settings.times) or ["time"]
    one_file = len(paths) == 1 and ID not in as_pattern(paths[0])
    if not one_file or ending(paths[0]) not in (".csv", ".tsv", ".xlsx"):
        return None
    table = open_table(paths[0], settings)
    names = [name for name in table.names if name not in index_columns(table)]
    time = find(times[0], names)
    if len(names) != 3 or len(times) > 1 or time is None:
        return None
    subject = _subject_column(table)
    return None if subject in (None, time) else next(n for n in names if n not in (subject, time))


def _is_one_grid(spaces: list[Space]) -> bool:
    """Whether several files each hold one node's curves at the same times."""
    return all((s.shape, s.names) == (spaces[0].shape, spaces[0].names) for s in spaces)


def _beside_times(source: Source) -> list[str]:
    """The few columns of a wide table that are not named by a time, where the rest are."""
    if not isinstance(source, TableSource) or source.settings.y_columns is not None:
        return []
    table = source.table
    timed = _header_times(table.header or [], table.mark)
    if 2 * len(timed) <= len(table.names):
        return []
    # A repeated name was changed, and would now pass for another time.
    header = table.header or []
    others = [n for j, n in enumerate(table.names) if j not in timed or n != header[j]]
    unused = [
        name for name in others if table.holds_numbers(name) and name not in id_columns(table)
    ]
    if unused:
        source.notes.append(f"These columns are not named by a time of their own: {some(unused)}.")
    return others


def _header_times(names: list[str], mark: str | None) -> dict[int, float]:
    """The time in each name of the most common form, by position."""
    forms: dict[tuple[str, str], dict[int, float]] = {}
    for j, name in enumerate(names):
        parts = _TIME_IN_NAME.fullmatch(name)
        if parts and (time := number(parts[2], mark or ("," if "," in name else "."))) is not None:
            forms.setdefault((parts[1], parts[3]), {})[j] = time
    return max(forms.values(), key=len, default={})


def _times(files: Files, count: int, names: list[str] | None) -> np.ndarray | None:
    if (given := files.times(count)) is not None or names is None:
        return given
    timed = _header_times(names, None)
    return np.array(list(timed.values())) if len(set(timed.values())) == len(names) else None


def _nodes_then_times(
    files: Files, values: np.ndarray, names: list[str] | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """(subjects, nodes, times) from either order, with the nodes' names and the times."""
    source, axis = files.sources[0], files.settings.time_axis
    if axis not in (None, 1, 2, -1, -2):
        raise InputError(f"data.time_axis must be 1 or 2, not {axis}.")
    # A subject's own file has a row for each time.
    by_rows = isinstance(source, PatternSource) if axis is None else axis in (1, -2)
    n_nodes, n_times = values.shape[:0:-1] if by_rows else values.shape[1:]
    nodes, times = files.listing("nodes", n_nodes), files.times(n_times)
    given = [(len(e), size) for e, size in ((nodes, n_times), (times, n_nodes)) if e is not None]
    if axis is None and n_nodes != n_times and given and all(a == b for a, b in given):
        by_rows = not by_rows
    files.settings.time_axis = 1 if by_rows else 2
    if by_rows and nodes is None and names is not None:
        nodes = np.array(names, dtype=object)
    values = values.swapaxes(1, 2) if by_rows else values
    files.match.notes.append(
        f"The curves have {values.shape[1]} nodes and {values.shape[2]} times."
    )
    return values, nodes, times


def _column(table: Table, option: str, default: str | None = None) -> str | None:
    given = listed(getattr(table.settings, option))
    if len(given) > 1:
        raise InputError(f"data.{option} takes one column of a long table, not {given}.")
    if not given:
        return default
    return select(given, table.names, f"data.{option}", table.path)[0]


def _subject_column(table: Table) -> str | None:
    named = _column(table, "y_id") or next(filter(is_subject_name, table.names), None)
    return named or next(iter(id_columns(table)), None)


def _read_long(settings: DataSettings, layout: Layout | None) -> CurveData:
    """A table with one row for each measurement."""
    if len(listed(settings.y)) > 1:
        raise InputError("data.value is for one long table, but data.y names several files.")
    table = open_table(listed(settings.y)[0], settings)
    subject = _subject_column(table)
    time, value = _column(table, "times", find("time", table.names)), _column(table, "value")
    if subject is None or time is None or value is None:
        raise InputError(
            f"A long table needs data.y_id, data.times and data.value; the columns of {table.path} "
            f"are {some(table.names, 8)}."
        )
    node = _column(table, "nodes")
    numbers = np.asfortranarray(table.numbers([time, value]))
    columns = (time, value)
    check_codes(
        numbers, lambda j: f"{table.path}, column {columns[j]!r}", settings, covariates=False
    )
    ids = table.text(subject)
    classes = {option: _column(table, option) for option in ("labels", "groups")}
    if layout is not None:
        classes = {}
    cells = {option: table.labels(name) for option, name in classes.items() if name}
    nodes = table.labels(node) if node else np.full(len(table), "curve", dtype=object)
    seen = np.isfinite(numbers).all(axis=1) & (ids != "") & (nodes != "")
    seen &= np.all([own != "" for own in cells.values()], axis=0)
    if not seen.any():
        raise InputError(f"No row of {table.path} has a subject, a time and a value.")
    codes, subjects = pd.factorize(ids[seen])
    data = CurveData(
        subjects.tolist(), layout or Layout(without_files(settings)), notes=table.notes
    )
    if not seen.all():
        lost = pd.Index(pd.unique(ids[~seen])).difference([*data.ids, ""], sort=False)
        data.dropped = [(name, "no complete measurement") for name in lost]
        data.notes.append(f"{(~seen).sum()} rows of {table.path.name} with gaps are left out.")
    for option, own in cells.items():
        setattr(data, option, _one_each(own[seen], codes, data.ids, f"data.{option}"))
    times, values = numbers[seen].T
    if node is None:
        data.long = (ids[seen], times, values)
    _put_on_grid(data, codes, nodes[seen] if node else None, times, values, str(table.path))
    return data


def _one_each(cells: np.ndarray, codes: np.ndarray, ids: list[str], option: str) -> np.ndarray:
    each = np.empty(len(ids), dtype=object)
    each[codes] = cells
    if (differs := each[codes] != cells).any():
        raise InputError(
            f"Subject {ids[codes[differs.argmax()]]!r} has several values of {option}."
        )
    return each


def _put_on_grid(
    data: CurveData,
    subjects: np.ndarray,
    nodes: np.ndarray | None,
    times: np.ndarray,
    values: np.ndarray,
    path: str,
) -> None:
    """Fill in `data.values`, where the times are shared. Several nodes need that."""
    grid, columns = np.unique(times, return_inverse=True)
    rows, names = (0 * subjects, [""]) if nodes is None else pd.factorize(nodes)
    if nodes is not None and (known := data.layout.y_names):
        if set(known) != set(names):
            raise InputError(
                f"{path} has other nodes than the model: {some([*{*known} ^ {*names}])}."
            )
        rows, names = pd.Index(known).get_indexer(nodes), known
    shape = (len(data.ids), len(names), len(grid))
    cells = (subjects * shape[1] + rows) * shape[2] + columns
    twice = pd.Index(cells).duplicated()
    if nodes is None and (twice.any() or len(values) < _LEAST_SEEN * shape[0] * shape[2]):
        return
    if twice.any():
        first = twice.argmax()
        raise InputError(
            f"{path} has two values for subject {data.ids[subjects[first]]!r}, node "
            f"{names[rows[first]]!r} at time {times[first]:g}; average them."
        )
    check_count(
        path, shape, min(MOST_CELLS, int(len(values) / _LEAST_SEEN) + 1), "points on its grid"
    )
    full = np.full(shape, np.nan)
    full.flat[cells] = values
    data.values, data.times = full[:, 0] if nodes is None else full, grid
    if nodes is not None:
        data.node_names = data.layout.y_names = list(names)
