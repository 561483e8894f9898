"""Tables out, in which users' text stays text."""

from pathlib import Path
from typing import Any

import pandas as pd

from plicca.core.files import PathLike, atomic
from plicca.io.cells import runs_as_formula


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
    separator = "\t" if path.suffix == ".tsv" else ","
    with atomic(path) as partial:
        # With this line end, a cell that holds either of its characters is put in quotes.
        safe.to_csv(partial, sep=separator, index=False, lineterminator="\r\n")
    return path


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and runs_as_formula(cell) else cell
