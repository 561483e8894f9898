"""Tables out, in which users' text stays text."""

from pathlib import Path
from typing import Any

import pandas as pd

from plicca.core.files import PathLike, atomic

# Spreadsheets run a cell that starts like this as a formula.
FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")


def write_table(table: pd.DataFrame, path: PathLike, *, index: bool = False) -> Path:
    """Write CSV, or TSV if `path` ends so, atomically. `index` writes the row labels first.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table`
    takes off again. Numbers keep every digit.
    """
    path = Path(path)
    safe = table.reset_index(allow_duplicates=True) if index else table.copy(deep=False)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_inert(cell) for cell in safe.iloc[:, position]]
            safe.isetitem(position, pd.Series(cells, index=safe.index, dtype=object))
    safe.columns = pd.Index([_inert(name) for name in safe.columns])
    with atomic(path) as partial:
        safe.to_csv(partial, sep="\t" if path.suffix == ".tsv" else ",", index=False)
    return path


def _inert(cell: Any) -> Any:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_START):
        return f"'{cell}"
    return cell
