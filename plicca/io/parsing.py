"""From the rows of a text table to numbers and texts, with pandas' parser."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plicca.io.table import clean_cells

SPACES = " "
Cells = tuple[np.ndarray, dict[int, np.ndarray]]
_GAPS = ["", "NA", "n/a", "N/A", "NaN", "nan"]
_CELLS_AT_ONCE = 2**16
# In narrower tables, cutting each line costs more than parsing the columns one by one.
_FEWEST_COLUMNS = 16
MOST_THREADS = min(8, os.cpu_count() or 1)


@dataclass
class Dialect:
    """How a file is written. The columns `as_text` are not taken for numbers."""

    separator: str
    decimal: str
    as_text: set[int]

    def read(self, body: bytes, width: int, **options: Any) -> pd.DataFrame:
        """One row for each line of `body`."""
        return pd.read_csv(
            io.BytesIO(body + b"\n"),
            sep=r"\s+" if self.separator == SPACES and width > 1 else self.separator,
            header=None,
            names=range(width),
            index_col=False,
            decimal=self.decimal,
            na_values=_GAPS,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **options,
        )


def parse(body: bytes, width: int, dialect: Dialect) -> Cells:
    """The `values` and `texts` of any table."""
    return split_frame(dialect.read(body, width, dtype=dict.fromkeys(dialect.as_text, object)))


def split_frame(frame: pd.DataFrame) -> Cells:
    """The `values` and `texts` of a frame."""
    plain = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    values = np.full(frame.shape, np.nan, order="F")
    if plain.any():
        values[:, plain] = frame.loc[:, plain].to_numpy(np.float64, na_value=np.nan)
    return values, {int(j): clean_cells(frame.iloc[:, j]) for j in np.flatnonzero(~plain)}


def parse_block(lines: list[bytes], first: list[str], dialect: Dialect) -> Cells | None:
    """The same as `parse` for a block of numbers with a few texts at its sides, or else None.

    The block is parsed as one long column, a piece at a time. That spares the parser's cost for
    each column, bounds its memory, and lets threads share the work. `first` is the first row.
    """
    width, mark = len(first), dialect.separator.encode()
    edge = [j for j in {*range(width)[:8], *range(width)[-8:]} if _is_word(first[j])]
    worded = {*edge, *dialect.as_text}
    start = max((j + 1 for j in worded if j < width / 2), default=0)
    stop = min((j for j in worded if j >= width / 2), default=width)
    if 2 * (stop - start) <= width or width < _FEWEST_COLUMNS:
        return None
    values = np.full((len(lines), width), np.nan)
    sides: list[list[bytes]] = [[]] * len(lines)
    step = _CELLS_AT_ONCE // width + 1

    def parse_piece(top: int) -> None:
        block = []
        for row, line in enumerate(lines[top : top + step], start=top):
            if dialect.separator == SPACES:
                line = mark.join(line.split())
            if line.count(mark) != width - 1:
                raise ValueError("The row has another number of cells.")
            *left, rest = line.split(mark, start)
            middle, *right = rest.rsplit(mark, width - stop)
            sides[row] = left + right
            block.append(middle)
        column = b"\n".join(block).replace(mark, b"\n")
        if b'"' in column:
            raise ValueError("Quotes may hide separators.")
        parsed = dialect.read(column, 1).to_numpy()
        if parsed.dtype.kind not in "iuf":
            raise ValueError("There is text among the numbers.")
        values[top : top + step, start:stop] = parsed.reshape(len(block), stop - start)

    try:
        if len(lines) <= step:
            parse_piece(0)
        else:
            with ThreadPoolExecutor(MOST_THREADS) as pool:
                list(pool.map(parse_piece, range(0, len(lines), step)))
        columns = [*range(start), *range(stop, width)]
        if not columns:
            return values, {}
        as_text = {k for k, j in enumerate(columns) if j in dialect.as_text}
        beside = Dialect(dialect.separator, dialect.decimal, as_text)
        numbers, texts = parse(b"\n".join(map(mark.join, sides)), len(columns), beside)
    except ValueError:
        return None
    if len(numbers) != len(lines):
        return None
    values[:, columns] = numbers
    return values, {columns[k]: cells for k, cells in texts.items()}


def _is_word(cell: str) -> bool:
    return bool(cell.strip("0123456789+-.,eE"))
