"""Tables in Excel workbooks and Parquet files."""

import glob
import warnings
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError, suggestion
from plicca.io.cells import clean, number, proofs, spelled
from plicca.io.columns import some
from plicca.io.heads import SAMPLE_ROWS, find_head
from plicca.io.limits import MOST_CELLS, check_count, check_unpacked
from plicca.io.parsing import split_frame
from plicca.io.settings import DataSettings
from plicca.io.table import Table, clean_cells, make_table

_MOST_SHEET_CELLS = 50_000_000
Rows = dict[int, tuple[Any, ...]]


def read_workbook(path: Path, settings: DataSettings, sheet: str | int | None) -> Table:
    """Read the sheet that is named, or else the only one that holds a table."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as stored, warnings.catch_warnings():
        # openpyxl warns about each feature of Excel that it passes over.
        warnings.simplefilter("ignore", UserWarning)
        rows = _chosen_rows(openpyxl.load_workbook(stored, True, data_only=True), path, sheet)
    width = max(map(len, rows.values()), default=0)
    check_count(path, (len(rows), width), _MOST_SHEET_CELLS, "cells")
    grid = np.full((len(rows), width), None, dtype=object)
    for index, row in enumerate(rows.values()):
        grid[index, : len(row)] = row
    top = [[_as_text(cell) for cell in row] for row in grid[:SAMPLE_ROWS]]
    head = find_head(top, path, settings.header)
    grid = grid[head.start :]
    values, texts = np.full(grid.shape, np.nan), {}
    for j, column in enumerate(grid.T):
        if set(map(type, column)) <= {int, float, type(None)}:
            values[:, j] = column.astype(float)
        else:
            texts[j] = clean_cells([_as_text(cell, marked=True) for cell in column])
    table = make_table(path, settings, head.names, values, texts, np.array([*rows][head.start :]))
    proven = proofs(cell for cells in texts.values() for cell in cells)
    table.mark = next(iter(proven)) if len(proven) == 1 else None
    return table


def _chosen_rows(workbook: Any, path: Path, sheet: str | int | None) -> Rows:
    sheets = {page.title: page for page in workbook.worksheets}
    if sheet is not None:
        if str(sheet) not in sheets:
            hint = suggestion(sheet, sheets) or f" Its sheets are {some([*sheets])}."
            raise InputError(f"{path} has no sheet {sheet!r}.{hint}")
        return _rows(sheets[str(sheet)], path)
    read = {name: _rows(page, path) for name, page in sheets.items()}
    tables = [name for name, rows in read.items() if _holds_data(rows)]
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on the sheets {some(tables)}; "
            f"name one with data.sheet, or as in {path.name}::{tables[0]}."
        )
    return read[tables[0]] if tables else max(read.values(), key=len)


def _rows(page: Any, path: Path) -> Rows:
    """The rows that are not empty, by their number."""
    page.reset_dimensions()
    rows, cells = {}, 0
    for index, row in enumerate(page.iter_rows(values_only=True), start=1):
        cells += len(row) + 1
        check_count(path, [cells], _MOST_SHEET_CELLS, "cells or more")
        if any(cell is not None and str(cell).strip() for cell in row):
            rows[index] = row
    return rows


def _holds_data(rows: Rows) -> bool:
    top = list(rows.values())[:SAMPLE_ROWS]
    return sum(any(number(_as_text(cell)) is not None for cell in row) for row in top) >= 3


def _as_text(cell: Any, *, marked: bool = False) -> str:
    """A cell as text. If `marked`, a stored 1.234 cannot pass for 1234 beside decimal commas."""
    if not isinstance(cell, float):
        return "" if cell is None else clean(str(cell))
    text = spelled(cell)
    return f"{text}0" if marked and text[-4:-3] == "." and "e" not in text else text


@cache
def _database() -> Any:
    """DuckDB, kept from fetching extensions."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=offline)


def read_parquet(path: Path, settings: DataSettings) -> Table:
    """Read a Parquet file."""
    with _database().cursor() as database:
        stored = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        shape = stored.shape
        check_count(path, shape, MOST_CELLS, "cells")
        check_unpacked(path, 8 * shape[0] * shape[1])
        frame = stored.df()
    values, texts = split_frame(frame)
    for j, dtype in enumerate(frame.dtypes):
        # Such IDs would lose their last digits as floats.
        if dtype.kind in "iu" and (np.abs(values[:, j]) > 2**53).any():
            texts[j] = clean_cells(frame.iloc[:, j])
    header = [clean(name) for name in frame.columns]
    return make_table(path, settings, header, values, texts, 1 + np.arange(len(frame)))
