"""X and the confounds, from the columns of the X tables."""

import re
import unicodedata
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.io.cells import number
from plicca.io.columns import select, some
from plicca.io.ids import id_columns, index_columns, serial_numbers
from plicca.io.sentinels import check_codes, check_labels
from plicca.io.table import Table

_SITE = re.compile(r"(.*[ _.])?(site|scanner|center|centre|batch)([ _.]?id)?", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/. ])(\d{1,2}|[^\W\d]{3,9})\1\d{1,4}([ T].*)?")
# A spreadsheet may save a date as a count of days, and a person as 20240131.
_DATE_NAME = re.compile(r"(^|[ _.])(date|dob)($|[ _.])", re.IGNORECASE)
_FEW_LEVELS = 10
_FAMILY = re.compile(r"(family|fam|household)[ _.-]?(id|no|nr)?|fid", re.IGNORECASE)


def is_categorical(table: Table, name: str, notes: list[str]) -> bool:
    """Whether a column holds labels, by the settings, its cells, or a name such as site."""
    if name in select(table.settings.categorical, [name], None, None):
        return True
    if not table.holds_numbers(name):
        return True
    if _SITE.fullmatch(name):
        levels = set(table.labels(name)) - {""}
        if 2 < len(levels) <= len(table) / 2 and all(level.isdigit() for level in levels):
            notes.append(f"The numbers in {name!r} are taken as labels.")
            return True
    return False


def family_column(table: Table) -> str | None:
    """The column that, by its name and its many small classes, tells families apart."""
    excluded = select(table.settings.x_exclude, table.names, None, None)
    for name in filter(_FAMILY.fullmatch, table.names):
        filled = [cell for cell in table.labels(name) if cell]
        if name not in excluded and max(_FEW_LEVELS, len(filled) / 10) < len({*filled}) < len(
            filled
        ):
            return name
    return None


def no_covariates(whole: Table, table: Table, reserved: Collection[str]) -> dict[str, str]:
    """The columns that X leaves out unless they are asked for, each with what it holds.

    `table` has the rows of `whole` that are used.
    """
    found = dict.fromkeys(id_columns(whole), "IDs") | dict.fromkeys(
        index_columns(whole), "row numbers"
    )
    found = dict.fromkeys(serial_numbers(whole), "row numbers") | found
    if family := family_column(table):
        found[family] = "families"
    declared = select(table.settings.categorical, table.names, None, None)
    empty = np.isnan(table.values).all(axis=0)
    for j, name in enumerate(table.names):
        if name in found or name in reserved:
            continue
        if _DATE_NAME.search(name) and {len(cell) for cell in table.text(name)} - {0} in ({5}, {8}):
            found[name] = "dates"
        elif j not in table.texts:
            found |= {name: "nothing"} if empty[j] else {}
        elif not (cells := table.labels(name)).any():
            found[name] = "nothing"
        elif name not in declared and not table.holds_numbers(name) and (why := _not_labels(cells)):
            found[name] = why
        elif not table.holds_numbers(name) and _are_remarks(cells):
            found[name] = "free text"
    return {name: why for name, why in found.items() if name not in (*reserved, *declared)}


def _are_remarks(cells: np.ndarray) -> bool:
    """Whether a column of text is mostly blank, and repeats none of its entries."""
    filled = cells[cells != ""]
    return len(set(filled)) == len(filled) < len(cells) / 4


def _not_labels(cells: np.ndarray) -> str | None:
    """What a column of text holds, if that is not a few repeated labels."""
    filled = cells[cells != ""]
    levels = pd.unique(filled)
    if len(levels) and all(_DATE.fullmatch(level) for level in levels):
        return "dates"
    return "free text" if len(levels) > max(_FEW_LEVELS, len(filled) / 2) else None


def frame_of(
    columns: Mapping[str, tuple[Table, str]],
    categorical: Mapping[str, bool],
    *,
    new: bool,
) -> pd.DataFrame:
    """The columns, each given as its table and its name there, as numbers or categories."""
    numeric: dict[int, list[str]] = {}
    for name, (table, _) in columns.items():
        if not categorical[name]:
            numeric.setdefault(id(table), []).append(name)
    frames = []
    for names in numeric.values():
        table, own = columns[names[0]][0], [columns[name][1] for name in names]
        frames.append(pd.DataFrame(_numbers(table, own, new=new), columns=names, copy=False))
    labelled = {n: _categories(*columns[n], new=new) for n in columns if categorical[n]}
    if labelled:
        frames.append(pd.DataFrame(labelled))
    return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1)[list(columns)]


def _numbers(table: Table, names: list[str], *, new: bool) -> np.ndarray:
    block = table.numbers(names)
    check_codes(
        block, lambda j: f"{table.path}, column {names[j]!r}", table.settings, covariates=True
    )
    empty = np.isnan(block).all(axis=0)
    if empty.any() and not new:
        raise InputError(
            f"{table.path} has no values in column {names[empty.argmax()]!r} for these subjects; "
            "leave it out with data.x_exclude."
        )
    return block


def _categories(table: Table, name: str, *, new: bool) -> pd.Categorical:
    cells = table.labels(name)
    levels = sorted(set(cells) - {""}, key=lambda level: (number(level) or 0, level))
    place = f"{table.path}, column {name!r}"
    check_labels(levels, place, table.settings)
    if not select(table.settings.categorical, [name], None, None):
        remedy = "or list the column in data.categorical"
        if not new and (why := _not_labels(cells)):
            raise InputError(f"{place} holds {why} ({some(levels, 2)}); use numbers, {remedy}.")
        seen: dict[str, str] = {}
        for level in levels:
            plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
            if seen.setdefault(plain, level) != level:
                raise InputError(
                    f"{place} has both {seen[plain]!r} and {level!r}; spell them alike, "
                    f"{remedy} if they differ."
                )
    return pd.Categorical.from_codes(pd.Index(levels).get_indexer(cells), levels)
