"""Users' tables as numbers: columns matched by name, rows by index, categories as indicators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor
from plicca.core.errors import InputError, suggestion
from plicca.core.state import Saved

_NUMBERS = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")


def align_rows(**inputs: Any) -> list[Any]:
    """The inputs, with pandas objects put in the row order of the first input's index."""
    inputs |= {k: pd.DataFrame(v) for k, v in inputs.items() if _holds_series(v)}
    indexed = {k: v for k, v in inputs.items() if isinstance(v, pd.DataFrame | pd.Series)}
    leader = next(iter(indexed), "")
    for name, value in indexed.items():
        index = indexed[leader].index
        if value.index.equals(index):
            continue
        require_rows(name, len(value), leader, len(index))
        # Arrays follow the first input, so only its index can say which order is meant.
        can_lead = leader == next(iter(inputs)) and index.is_unique and value.index.is_unique
        if not (can_lead and index.isin(value.index).all()):
            raise InputError(
                f"{name} and {leader} have different indexes, so their rows cannot be matched; "
                "give them one index, or pass arrays to match rows by position."
            )
        inputs[name] = value.reindex(index)
    return list(inputs.values())


def _holds_series(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(part, pd.Series) for part in value.values())


def require_rows(name: str, n_rows: int, other: str, expected: int) -> None:
    """Refuse two inputs with unequal numbers of rows."""
    if n_rows != expected:
        raise InputError(
            f"{name} has {n_rows} rows, but {other} has {expected}; give each one row per subject."
        )


def column_labels(table: Any, name: str) -> list[str] | None:
    """The names of the columns of a frame, a dict or a named series, and otherwise None."""
    if isinstance(table, pd.Series):
        return None if table.name is None else [str(table.name)]
    if not isinstance(table, pd.DataFrame | dict):
        return None
    labels = pd.Index([str(label) for label in table])
    if not labels.is_unique:
        twice = labels[labels.duplicated()][0]
        raise InputError(f"{name} has more than one column named {twice!r}; rename or drop one.")
    return list(labels)


def align_columns(table: Any, labels: list[str] | None, name: str) -> Any:
    """The columns of a frame or dict that `fit` saw, in its order. All else goes by position."""
    if labels is None or not isinstance(table, pd.DataFrame | dict):
        return table
    given = column_labels(table, name) or []
    if given == labels:
        return table
    places = pd.Index(given).get_indexer(labels)
    if (places < 0).any():
        absent = labels[places.argmin()]
        raise InputError(
            f"{name} lacks the column {absent!r}, which the model was fitted with; add it."
            + suggestion(absent, set(given) - set(labels))
        )
    return _as_table(table, name).iloc[:, places]


@dataclass
class Columns(Saved):
    """The columns of a table: their labels if it had any, and the levels of categorical ones."""

    argument: str
    count: int
    labels: list[str] | None
    levels: dict[int, list[str]]

    @classmethod
    def of(cls, table: Any, argument: str) -> "Columns":
        """Text and pandas categoricals are categorical; numbers and booleans are numeric."""
        labels = column_labels(table, argument)
        table = _as_table(table, argument)
        columns = cls(argument, table.shape[1], labels, {})
        if not isinstance(table, pd.DataFrame):
            return columns
        for place, dtype in enumerate(table.dtypes):
            if dtype.kind in "biufc":
                continue
            column = table.iloc[:, place]
            where = f"Column {columns.names[place]!r} of {argument}"
            if dtype.kind in "mM":
                raise InputError(f"{where} holds dates or durations; turn them into numbers.")
            if pd.api.types.infer_dtype(column) in _NUMBERS:
                continue
            levels = sorted(_as_text(column).dropna().unique())
            if len(levels) > max(len(table) / 2, 10):
                raise InputError(
                    f"{where} has {len(levels)} categories in {len(table)} rows; "
                    "drop it if it is an ID, or turn it into numbers."
                )
            if levels:
                columns.levels[place] = levels
        return columns

    @property
    def names(self) -> list[str]:
        """One name for each column."""
        return self.labels or [f"x{place}" for place in range(self.count)]

    @property
    def level_names(self) -> list[str]:
        """One name for each column of the encoding, such as `age` and `site=NYU`."""
        return [
            name if level is None else f"{name}={level}"
            for place, name in enumerate(self.names)
            for level in self.levels.get(place, [None])
        ]

    @property
    def membership(self) -> np.ndarray:
        """The column of the table behind each column of the encoding."""
        widths = np.ones(self.count, dtype=np.int64)
        widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        return np.repeat(np.arange(self.count), widths)

    def encode(self, table: Any, device: torch.device) -> Tensor:
        """(n, len(level_names)) numbers, with NaN for missing values and unknown categories."""
        table = self._matched(table)
        if self.levels:
            frame = pd.DataFrame(table.cpu().numpy() if isinstance(table, Tensor) else table)
            table = np.column_stack([self._encode_column(frame, j) for j in range(self.count)])
        values = as_tensor(table, self.argument, device)
        if not bool(values.nansum().isfinite()):
            self.refuse(values.isinf(), "infinity")
        return values

    def categories(self, table: Any, place: int) -> pd.Series:
        """The categorical column at `place` as text."""
        table = self._matched(table)
        frame = pd.DataFrame(table.cpu().numpy() if isinstance(table, Tensor) else table)
        return _as_text(frame.iloc[:, place])

    def refuse(self, bad: Tensor, what: str) -> None:
        """Raise an error that names the first true cell of `bad`, a mask of the encoding."""
        if bool(bad.any()):
            row, column = bad.nonzero()[0].tolist()
            raise InputError(
                f"{self.argument} has {what} at row {row}, column "
                f"{self.names[self.membership[column]]!r}; drop such rows or fill the values in."
            )

    def _matched(self, table: Any) -> Any:
        table = _as_table(align_columns(table, self.labels, self.argument), self.argument)
        if table.shape[1] != self.count:
            raise InputError(
                f"{self.argument} has {table.shape[1]} columns, but the model was fitted with "
                f"{self.count}; give the same columns, one row per subject."
            )
        return table

    def _encode_column(self, frame: pd.DataFrame, place: int) -> np.ndarray:
        column = frame.iloc[:, place]
        if place not in self.levels:
            name = f"Column {self.names[place]!r} of {self.argument}"
            return as_tensor(column, name, torch.device("cpu")).numpy()
        codes = pd.Index(self.levels[place]).get_indexer(_as_text(column))[:, None]
        return np.where(codes < 0, np.nan, codes == np.arange(len(self.levels[place])))


def _as_table(table: Any, name: str) -> Any:
    """A frame, or a two-dimensional array or tensor of numbers."""
    if isinstance(table, pd.Series | pd.Categorical | dict):
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame | Tensor | np.ndarray):
        table = np.asarray(table, dtype=object)
    if table.ndim == 1:
        table = table[:, None]
    if table.ndim != 2 or 0 in table.shape:
        raise InputError(
            f"{name} must be a dense table with one row per subject and at least one column, "
            f"but has shape {tuple(table.shape)}."
        )
    is_text = isinstance(table, np.ndarray) and table.dtype.kind in "OSUT"
    return pd.DataFrame(table).infer_objects() if is_text else table


def _as_text(column: pd.Series) -> pd.Series:
    """Categories as text, such that the codes 1 and 1.0 are one category."""

    def text(value: Any) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return column.astype(object).map(text, na_action="ignore")
