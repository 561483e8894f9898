"""Opening a table of any format."""

import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.core.files import PathLike
from plicca.io.arrays import ARRAY_ENDINGS, ArrayFile
from plicca.io.columns import distinct_names, select
from plicca.io.delimited import read_delimited
from plicca.io.ids import id_columns, index_columns
from plicca.io.limits import MOST_CELLS, check_count, ending, existing, reading
from plicca.io.settings import DataSettings, listed
from plicca.io.table import Table
from plicca.io.workbooks import read_parquet, read_workbook

_NOT_READ = {".xls", ".xlsb", ".ods", ".numbers", ".sav", ".dta", ".sas7bdat", ".rds", ".rdata"}
_NOT_READ |= {".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".json", ".zip"}


def read_table(path: PathLike, settings: DataSettings | None = None) -> pd.DataFrame:
    """A table with columns of numbers as float64, and IDs and other columns as text.

    Leftover row numbers are dropped. A column of numbers with a cell that cannot be read stays
    text, with a warning. Of `settings`, those about tables and ID columns count.
    """
    settings = settings or DataSettings()
    settings.check()
    table = open_table(path, settings)
    named = [*listed(settings.x_id), *listed(settings.y_id), *listed(settings.categorical)]
    ids = id_columns(table)
    as_text = {*ids, *select(named, table.names, None, None)}
    leftover = set(index_columns(table)) - as_text
    names = [name for name in table.names if name not in leftover]
    numeric = [name for name in names if name not in as_text and table.holds_numbers(name)]
    for name in [name for name in numeric if table.position[name] in table.texts]:
        try:
            table.numbers([name])
        except InputError as error:
            warnings.warn(f"A column is kept as text: {error}", stacklevel=2)
            numeric.remove(name)
    frame = pd.DataFrame(table.numbers(numeric), columns=numeric, copy=False)
    rest = set(names) - set(numeric)
    if not rest:
        return frame
    cells = {name: table.text(name) if name in ids else table.labels(name) for name in rest}
    texts = pd.DataFrame({name: [cell or None for cell in own] for name, own in cells.items()})
    return pd.concat([frame, texts], axis=1)[names]


def split_path(path: PathLike) -> tuple[Path, str | None]:
    """The file in `study.xlsx::people`, and the sheet or array after the two colons."""
    file, _, inner = str(path).partition("::")
    return existing(file), inner or None


def open_table(path: PathLike, settings: DataSettings, without: tuple[str, ...] = ()) -> Table:
    """Read any table. A file of arrays is a table of those not named in `without`."""
    file, inner = split_path(path)
    form = ending(file)
    if form in _NOT_READ:
        raise InputError(f"{file} is in a format that is not read; save it as .csv, .xlsx or .npz.")
    if form in ARRAY_ENDINGS:
        return _from_arrays(ArrayFile(file, settings), inner, without)
    if form in (".xlsx", ".xlsm"):
        with reading(file, "an Excel workbook"):
            return read_workbook(file, settings, inner or settings.sheet)
    if form in (".parquet", ".pq"):
        with reading(file, "Parquet"):
            return read_parquet(file, settings)
    with reading(file, "a text table"):
        return read_delimited(file, settings)


def read_list(path: PathLike, count: int, option: str, settings: DataSettings) -> np.ndarray:
    """`count` texts from a file of one row or column, or from a table's ID column."""
    table = open_table(path, replace(settings, header=False))
    cells = table.text(table.names[0])
    if len(table) == 1:
        cells = np.concatenate([table.text(name) for name in table.names])
    elif len(table.names) > 1:
        table = open_table(path, settings)
        worded = [name for name in table.names if not table.holds_numbers(name)]
        cells = table.text([*id_columns(table), *worded, table.names[-1]][0])
        if len(cells) != count:
            raise _wrong_count(path, len(cells), count, option)
    # One entry too many is a header only if it reads like a name, and not like the rest.
    if len(cells) == count + 1 and not any(sign.isdigit() for sign in cells[0]):
        return cells[1:]
    if len(cells) != count:
        raise _wrong_count(path, len(cells), count, option)
    return cells


def _wrong_count(path: PathLike, found: int, count: int, option: str) -> InputError:
    return InputError(f"{option} needs {count} entries, but {path} lists {found}.")


def _from_arrays(file: ArrayFile, key: str | None, without: tuple[str, ...]) -> Table:
    shapes = {name: shape for name, shape in file.shapes.items() if shape}
    if key is not None:
        main = file.choose(key, "data.x")
        shapes = {name: shape for name, shape in shapes.items() if name == main or len(shape) == 1}
    # The subjects run along the first axis of the largest array.
    count = max(shapes.values(), key=math.prod, default=(0,))[0]
    names = [
        name
        for name, shape in shapes.items()
        if shape[0] == count and len(shape) <= 2 and name not in without
    ]
    if not (names and count):
        raise InputError(f"{file.path} holds no array with one row for each subject.")
    header: list[str] = []
    blocks, texts = [], {}
    for name in names:
        check_count(file.path, shapes[name], MOST_CELLS, "cells")
        if name in file.numeric or len(shapes[name]) == 2:
            block = np.asarray(file.numbers(name), dtype=np.float64).reshape(count, -1)
        else:
            block, texts[len(header)] = np.full((count, 1), np.nan), file.text(name)
        header += (
            [name] if len(shapes[name]) == 1 else [f"{name}{j}" for j in range(block.shape[1])]
        )
        blocks.append(block)
    rows = 1 + np.arange(count)
    return Table(file.path, file.settings, distinct_names(header), np.hstack(blocks), texts, rows)
