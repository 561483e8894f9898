"""A table whose columns become numbers or labels only when they are used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.io.cells import GAPS_AMONG_NUMBERS, clean_all, is_gap, number, proofs, readings, spelled
from plicca.io.columns import distinct_names, some
from plicca.io.settings import DataSettings

_SUMMARY = re.compile(
    r"(grand )?totals?|sum|mean|average|median|sd|std|stdev|min|max|count|summe|gesamt|mittelwert",
    re.IGNORECASE,
)
_WHOLE_WITH_POINT = re.compile(r"([+-]?\d+)[.,]0+")
_WITH_UNIT = re.compile(
    r"[$€£<>~(]? ?[+-]?\d[\d,]*(\.\d+)?( ?[%$€£)*-]+| [^\W\d][\w/]{0,6}|[a-zµ]{1,3}| ?[(±].*)?"
)


@dataclass
class Table:
    """The cells of a file. A fault in a column that nobody uses stops nothing.

    Attributes:
        names: One distinct name for each column.
        values: (rows, columns), where the file's reader found plain numbers.
        texts: For each other column's position, its clean cells, with "" for gaps.
        rows: The number of each row in the file, from 1.
        header: The header's cells as they stood, or None.
        mark: The decimal mark that the table as a whole proves.
        semicolons: Whether semicolons part the cells, as they do where the comma is the mark.
    """

    path: Path
    settings: DataSettings
    names: list[str]
    values: np.ndarray
    texts: dict[int, np.ndarray]
    rows: np.ndarray
    header: list[str] | None = None
    mark: str | None = None
    semicolons: bool = False
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def position(self) -> dict[str, int]:
        """The position of each name."""
        return {name: j for j, name in enumerate(self.names)}

    def take(self, rows: np.ndarray) -> "Table":
        """The table of these rows."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        texts = {j: cells[rows] for j, cells in self.texts.items()}
        return replace(self, values=self.values[rows], texts=texts, rows=self.rows[rows])

    def with_empty_rows(self, count: int) -> "Table":
        """The table with its empty rows as rows of gaps, if it then has `count` rows."""
        places = self.rows - self.rows[0]
        if places[-1] + 1 != count or len(self) == count:
            return self
        values = np.full((count, len(self.names)), np.nan)
        texts = {j: np.full(count, "", dtype=object) for j in self.texts}
        values[places] = self.values
        for j, cells in texts.items():
            cells[places] = self.texts[j]
        return replace(self, values=values, texts=texts, rows=self.rows[0] + np.arange(count))

    def text(self, name: str) -> np.ndarray:
        """A column as text, with "" for gaps. The 7.0 of a spreadsheet is "7"; 007 stays."""
        j = self.position[name]
        if j in self.texts:
            if not re.search("[.,]0", "".join(self.texts[j])):
                return self.texts[j].copy()
            codes, cells = pd.factorize(self.texts[j])
            words = [m[1] if (m := _WHOLE_WITH_POINT.fullmatch(cell)) else cell for cell in cells]
        else:
            codes, values = pd.factorize(self.values[:, j])
            words = [spelled(value) for value in values]
        return np.array([*words, ""], dtype=object)[codes]

    def labels(self, name: str) -> np.ndarray:
        """A column as text, with "" for gaps and for the codes of `data.missing`."""
        cells = self.text(name)
        for code in self.settings.codes(name):
            value = number(code)
            cells[(cells == code) | (cells == (code if value is None else spelled(value)))] = ""
        return cells

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is meant to hold numbers, even if some of its cells are not."""
        j = self.position[name]
        if j not in self.texts:
            return True
        counts = pd.Series(self.labels(name), dtype=object).value_counts(sort=False)
        counts = counts[[cell != "" and cell not in GAPS_AMONG_NUMBERS for cell in counts.index]]
        parsed = np.array([number(cell) is not None for cell in counts.index], dtype=bool)
        if 2 * counts[parsed].sum() >= counts.sum() or 2 * parsed.sum() > len(parsed):
            return True
        # A few repeated values such as "10 mg" are labels; many are measurements with a unit.
        decorated = sum(bool(_WITH_UNIT.fullmatch(cell)) for cell in counts.index)
        return decorated > max(min(10, counts.sum() / 2), 0.8 * len(counts))

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """These columns as (rows, len(names)) float64, with NaN for gaps and codes."""
        positions = [self.position[name] for name in names]
        run = positions and positions == list(range(positions[0], positions[-1] + 1))
        chosen = slice(positions[0], positions[-1] + 1) if run else positions
        block = np.array(self.values[:, chosen], order="C")
        for k, j in enumerate(positions):
            if j in self.texts:
                block[:, k] = self._parse(names[k], self.texts[j])
        shared = self.settings.codes()
        blank_codes(block, shared)
        if any(":" in str(entry) for entry in np.atleast_1d(self.settings.missing)):
            for k, name in enumerate(names):
                blank_codes(block[:, k], self.settings.codes(name))
        if np.isinf(block).any():
            row, k = np.argwhere(np.isinf(block))[0]
            raise InputError(
                f"{self.place(names[k], row)} is infinity; correct it, or add inf to data.missing."
            )
        return block

    def place(self, name: str, row: int) -> str:
        """A cell, for a message."""
        return f"{self.path}, row {self.rows[row]}, column {name!r}"

    def _parse(self, name: str, column: np.ndarray) -> np.ndarray:
        codes, cells = pd.factorize(column)
        gaps = {"", *GAPS_AMONG_NUMBERS, *self.settings.codes(name)}
        mark = self._mark_of(name, column, [cell for cell in cells if cell not in gaps])
        values = [np.nan if cell in gaps else number(cell, mark) for cell in cells]
        if None in values:
            strays = [cell for cell, value in zip(cells, values, strict=True) if value is None]
            row = int(np.argmax(codes == values.index(None)))
            raise InputError(
                f"{self.place(name, row)} holds text that is no number ({some(strays, 3)}); "
                "correct it, add it to data.missing, leave the column out, or list it in "
                "data.categorical."
            )
        return np.array(values, dtype=np.float64)[codes]

    def _mark_of(self, name: str, column: np.ndarray, cells: list[str]) -> str:
        proven = proofs(cells)
        if len(proven) == 2:
            row = int(np.argmax(column == proven["." if self.mark == "," else ","]))
            raise InputError(
                f"{self.place(name, row)}: the column mixes decimal points ({proven['.']!r}) and "
                f"decimal commas ({proven[',']!r}); use one of them."
            )
        if mark := next(iter(proven), None) or self.mark or self.settings.decimal:
            return mark
        both = {cell: pair for cell in cells if None not in (pair := readings(cell))}
        unclear = [cell for cell, (point, comma) in both.items() if point != comma]
        if not unclear or ("," not in "".join(unclear) and not self.semicolons):
            return "."
        # Where every cell has the same mark, the two readings differ only in their unit.
        for mark in ".,":
            if self.semicolons and all(mark in cell for cell in both):
                return mark
        point, comma = both[unclear[0]]
        raise InputError(
            f"{self.place(name, int(np.argmax(column == unclear[0])))} holds {unclear[0]!r}, which "
            f"may be {point:g} or {comma:g}; set data.decimal to '.' or ','."
        )


def blank_codes(values: np.ndarray, codes: Sequence[str]) -> None:
    """Put NaN in place of the codes that are numbers."""
    for code in map(number, codes):
        if code is not None:
            values[values == code] = np.nan


def clean_cells(cells: object) -> np.ndarray:
    """Cells of any kind as clean text, with "" for gaps."""
    codes, distinct = pd.factorize(np.asarray(cells, dtype=object))
    words = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in distinct]
    words = ["" if len(word) < 5 and is_gap(word) else word for word in clean_all(words)]
    return np.array([*words, ""], dtype=object)[codes]


def make_table(
    path: Path,
    settings: DataSettings,
    header: list[str] | None,
    values: np.ndarray,
    texts: dict[int, np.ndarray],
    rows: np.ndarray,
    written: np.ndarray | bool = False,
) -> Table:
    """A table without its empty unnamed columns, totals, and empty rows but those `written`."""
    filled = ~np.isnan(values)
    for j, cells in texts.items():
        filled[:, j] = cells != ""
    width = values.shape[1]
    labels = [str(j) for j in range(width)] if header is None else (header + [""] * width)[:width]
    named = [j for j, label in enumerate(labels) if label]
    if named and filled[:, named[-1] + 1 :].any():
        raise InputError(
            f"{path}, row {rows[filled[:, named[-1] + 1 :].any(axis=1).argmax()]} has more cells "
            "than the header has names; name every column, and put text with commas in quotes."
        )
    used = filled.any(axis=0)
    kept = [j for j in range(width) if used[j] or (header is not None and labels[j])]
    if header is None and kept:
        kept = list(range(kept[0], kept[-1] + 1))
    if len(kept) < width:
        values, filled, labels = values[:, kept], filled[:, kept], [labels[j] for j in kept]
        texts = {k: texts[j] for k, j in enumerate(kept) if j in texts}
    names = distinct_names(labels)
    table = Table(path, settings, names, values, texts, rows, None if header is None else labels)
    present = np.flatnonzero(filled.any(axis=1) | written) if kept else np.arange(0)
    while len(present) > 2 and (label := _summary_label(table, present, filled)):
        table.notes.append(f"Row {rows[present[-1]]} of {path.name} ({label!r}) is no subject.")
        present = present[:-1]
    if not len(present):
        raise InputError(f"{path} has no rows of data; export it again.")
    if repeats := [new for old, new in zip(labels, names, strict=True) if old and old != new]:
        table.notes.append(f"Repeated column names in {path.name} became {some(repeats)}.")
    return table.take(present)


def _summary_label(table: Table, present: np.ndarray, filled: np.ndarray) -> str | None:
    """What marks the last row as a footnote, or as a summary of those above it."""
    last = present[-1]
    cells = table.texts.get(int(filled[last].argmax()))
    apart = table.rows[last] > table.rows[present[-2]] + 1
    if cells is not None and apart and filled[last].sum() == 1 < filled.shape[1]:
        return str(cells[last][:40])
    if cells is not None and _SUMMARY.fullmatch(cells[last].rstrip(":")):
        alone = (cells[present] == cells[last]).sum() == 1
        return str(cells[last]) if alone and filled[last].sum() > 1 else None
    summed = np.flatnonzero(np.isfinite(table.values[last]) & (table.values[last] != 0))[:8]
    block = table.values[np.ix_(present, summed)]
    # A total has many terms; a column that is zero but for two rows proves nothing.
    if len(summed) < 2 or (np.nan_to_num(block) != 0).sum(axis=0).min() < 5:
        return None
    with np.errstate(all="ignore"):
        is_sum = np.allclose(np.nansum(block[:-1], axis=0), block[-1], rtol=1e-6, atol=0)
    return "the columns' sums" if is_sum else None
