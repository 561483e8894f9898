"""Subjects' visits, from a long table or from an array with gaps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor, require_finite
from plicca.core.errors import InputError
from plicca.core.folds import as_labels
from plicca.core.grids import as_times, in_days, times_of

_HOST = torch.device("cpu")


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """The visits of n subjects, sorted by subject and then by time.

    Attributes:
        subjects: (n,) labels, in order of first appearance.
        subject: (visits,) the position in `subjects` of each visit's subject.
        time, value: (visits,).
        columns: the times of the columns, if the curves came from an array.
        template: an empty tensor on the values' device, if they came as a tensor.

    >>> Curves.from_long(["b", "a", "b"], [2.0, 1.0, 1.5], [0.3, 0.1, 0.2])
    Curves(2 subjects, 3 visits)
    """

    subjects: np.ndarray
    subject: np.ndarray
    time: np.ndarray
    value: np.ndarray
    columns: np.ndarray | None = None
    template: Tensor | None = None

    @classmethod
    def from_long(cls, subject: Any, time: Any, value: Any) -> "Curves":
        """Curves from three columns of equal length, with one row for each visit, in any order.

        A row whose value is NaN is no visit, though its subject is kept. Dates and durations
        become days (dates count from 1970).
        """
        indexes = [part.index for part in (subject, time, value) if isinstance(part, pd.Series)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise InputError(
                "subject, time and value have different indexes; take them from one table."
            )
        times, values = _column(in_days(time), "time"), _column(value, "value")
        if len(times) != len(values):
            raise InputError(
                f"time has {len(times)} rows and value has {len(values)}; give one time for each."
            )
        require_finite(values, "value", allow_nan=True)
        require_finite(times.masked_fill(values.isnan(), 0), "time")
        if isinstance(subject, list | tuple):
            subject = pd.Series(subject)
        codes = as_labels(subject, "subject", len(values))
        labels = np.asarray(subject.cpu() if isinstance(subject, Tensor) else subject).ravel()
        rows = np.lexsort((values.numpy(), times.numpy(), codes))
        rows = rows[~values.isnan().numpy()[rows]]
        return cls(
            labels[np.unique(codes, return_index=True)[1]],
            codes[rows],
            times.numpy()[rows],
            values.numpy()[rows],
            template=_template(value),
        )

    @classmethod
    def from_array(cls, curves: Any, times: Any = None) -> "Curves":
        """Curves from an (n, times) array with NaN for gaps.

        `times` default to a frame's column labels if those are numbers or dates, else to [0, 1].
        """
        table = as_tensor(curves, "curves", _HOST)
        if table.ndim != 2 or 0 in table.shape:
            raise InputError(
                f"curves has shape {tuple(table.shape)}; give an (n, times) array with NaN for "
                "gaps, or use Curves.from_long."
            )
        require_finite(table, "curves", allow_nan=True)
        columns = as_times(times_of(curves, times), table.shape[1], _HOST).numpy()
        order = columns.argsort()
        values = table.numpy()[:, order]
        rows, places = np.nonzero(~np.isnan(values))
        labels = curves.index if isinstance(curves, pd.DataFrame) else np.arange(len(values))
        time, value = columns[order][places], values[rows, places]
        return cls(np.asarray(labels), rows, time, value, columns, _template(curves))

    def __len__(self) -> int:
        return len(self.subjects)

    def __repr__(self) -> str:
        return f"Curves({len(self)} subjects, {len(self.time)} visits)"

    @property
    def shape(self) -> tuple[int]:
        """(n,), by which scikit-learn's splitters know to index the subjects."""
        return (len(self),)

    def __getitem__(self, rows: Any) -> "Curves":
        """The subjects at these positions: a number, a slice, a list or a mask."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        counts = self.counts()
        starts, sizes = (counts.cumsum() - counts)[chosen], counts[chosen]
        visits = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        subject = np.repeat(np.arange(len(chosen)), sizes)
        return replace(self.keep(visits), subjects=self.subjects[chosen], subject=subject)

    def counts(self) -> np.ndarray:
        """(n,) the number of visits of each subject."""
        return np.bincount(self.subject, minlength=len(self))

    def keep(self, visits: np.ndarray) -> "Curves":
        """The same subjects, with only the visits in this mask."""
        return replace(
            self, subject=self.subject[visits], time=self.time[visits], value=self.value[visits]
        )

    def at_most(self, n_visits: int) -> "Curves":
        """The same subjects, each with up to `n_visits` of their visits, evenly spread."""
        counts = self.counts()
        rank = np.arange(len(self.time)) - (counts.cumsum() - counts)[self.subject]
        return self.keep(rank * n_visits % counts[self.subject] < n_visits)


def _column(values: Any, name: str) -> Tensor:
    column = as_tensor(values, name, _HOST)
    if column.shape[1:] not in ((), (1,)) or column.ndim == 0:
        raise InputError(f"{name} has shape {tuple(column.shape)}; give one number for each visit.")
    return column.flatten()


def _template(given: Any) -> Tensor | None:
    return given.new_empty(0) if isinstance(given, Tensor) else None
