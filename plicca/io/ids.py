"""Which columns hold IDs or row numbers, and what a file says about its rows."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from plicca.io.cells import number
from plicca.io.columns import is_id_name, is_index_name, is_subject_name
from plicca.io.table import Table

# Below this many rows, a column of distinct whole numbers is as likely a measurement.
ENOUGH_ROWS = 20
_DIGITS = re.compile(r"\d+")


@dataclass
class Roster:
    """The ways in which one file, or one pattern of files, names its rows.

    Attributes:
        named: The columns that the settings call the ID.
        likely: Columns that are IDs by their name or look.
        possible: Columns that are IDs if they match another file's.
        indexes: Leftover row numbers.
        numbers: Columns of distinct whole numbers, which may be IDs or measurements.
    """

    source: str
    n_rows: int
    named: dict[str, np.ndarray] = field(default_factory=dict)
    likely: dict[str, np.ndarray] = field(default_factory=dict)
    possible: dict[str, np.ndarray] = field(default_factory=dict)
    indexes: dict[str, np.ndarray] = field(default_factory=dict)
    numbers: dict[str, np.ndarray] = field(default_factory=dict)


def table_roster(table: Table, named: list[str]) -> Roster:
    """The roster of a table whose ID columns are `named`, or unknown."""
    roster = Roster(str(table.path), len(table), {name: table.text(name) for name in named})
    if named:
        return roster
    roster.likely = {name: table.text(name) for name in id_columns(table)}
    roster.indexes = {name: table.text(name) for name in index_columns(table)}
    first = table.position[first_column(table)]
    for j in sorted({first, *table.texts}):
        name = table.names[j]
        if name in roster.likely or name in roster.indexes:
            continue
        if table.holds_numbers(name):
            distinct = (
                j == first and table.header is not None and _whole_numbers(table, name) is not None
            )
        else:
            distinct = 2 * len(pd.unique(table.texts[j])) > len(table)
        if distinct and len(table) > 2:
            roster.possible[name] = table.text(name)
    if len(table) >= ENOUGH_ROWS and table.header is not None:
        outer = [n for n in table.names[:10] + table.names[10:][-10:] if n not in roster.indexes]
        roster.numbers = {n: table.text(n) for n in outer if _whole_numbers(table, n) is not None}
    return roster


def natural_order(text: str) -> tuple[str, str]:
    """A key that sorts `scan2` before `scan10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), text), text


def is_id(name: str, cells: np.ndarray) -> bool:
    """Whether a column with an ID's name tells rows apart, unlike SITE_ID or patient = 0 or 1."""
    filled = cells[cells != ""]
    distinct = pd.unique(filled)
    if not len(filled) or any("." in cell and number(cell) for cell in distinct[:5]):
        return False
    if is_subject_name(name) and len(distinct) > 4:
        return True
    return 2 * len(distinct) > len(filled) and (len(distinct) > 2 or len(distinct) == len(filled))


def id_columns(table: Table) -> list[str]:
    """The columns that identify rows: by their name, or as distinct text in the first column."""
    whole = table.values[0] == np.round(table.values[0])
    positions = sorted({*table.texts, *np.flatnonzero(whole | np.isnan(table.values[0])).tolist()})
    names = [table.names[j] for j in positions]
    found = [name for name in names if is_id_name(name) and is_id(name, table.text(name))]
    first = first_column(table)
    if first not in found and table.position[first] in table.texts:
        cells = table.text(first)
        padded = any(len(cell) > 1 and cell[0] == "0" and cell.isdigit() for cell in cells[:100])
        distinct = len(table) > 2 and len(pd.unique(cells)) >= 0.9 * len(table)
        if distinct and (padded or is_subject_name(first) or not table.holds_numbers(first)):
            found.append(first)
    return sorted(found, key=lambda name: not is_subject_name(name))


def index_columns(table: Table) -> list[str]:
    """The columns of row numbers that pandas or R left behind."""
    found = []
    for name in table.names[:10] + table.names[10:][-2:]:
        if is_index_name(name) and (values := _whole_numbers(table, name)) is not None:
            unnamed = name.startswith(("column_", "Unnamed", "...", "level_", "__"))
            if unnamed or (np.diff(values) > 0).all() or np.ptp(values) == len(values) - 1:
                found.append(name)
    return found


def first_column(table: Table) -> str:
    """The first column after any leftover row numbers."""
    leftover = index_columns(table)
    return next((name for name in table.names if name not in leftover), table.names[0])


def serial_numbers(table: Table) -> list[str]:
    """The first column, if it numbers the subjects under a name that does not say so."""
    if table.header is None or len(table) < ENOUGH_ROWS or len(table.names) < 2:
        return []
    values = _whole_numbers(table, name := first_column(table))
    counts = values is not None and (
        (np.diff(values) > 0).all() or np.ptp(values) < 1.2 * len(values)
    )
    return [name] if counts else []


def _whole_numbers(table: Table, name: str) -> np.ndarray | None:
    """A column's values, if they are distinct whole numbers that are not padded with zeros."""
    j = table.position[name]
    values = table.values[:, j]
    if j in table.texts:
        cells = table.text(name)
        if not all(c.isascii() and c.isdigit() and (c[0] != "0" or c == "0") for c in cells):
            return None
        values = cells.astype(np.float64)
    whole = np.isfinite(values).all() and (values == np.round(values)).all()
    return values if whole and len(np.unique(values)) == len(values) else None
