"""A study's inputs as the user gave them, and fits of a model to some of their rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.base import clone
from torch import Tensor

from plicca.cca.base import CanonicalModel
from plicca.cca.study import Study
from plicca.cca.tables import align_rows
from plicca.cca.wild import WILD_PHRASE
from plicca.core.arrays import as_numpy, as_tensor
from plicca.core.errors import InputError
from plicca.io import DataSettings
from plicca.io.store import take

Result = TypeVar("Result")

# A refit is silent, and neither writes over the user's checkpoints nor resumes from them.
_REFIT_SETTINGS = {"checkpoint_dir": None, "n_processes": 1, "verbose": False}
_MOST_FOLDS = 10
_TASKS_PER_WORKER = 8


@dataclass(frozen=True)
class Subjects:
    """Rows of a study. `groups` are codes, or None where every row stands alone."""

    X: Any
    y: Any
    groups: np.ndarray | None
    confounds: Any
    times: Any

    @classmethod
    def read(
        cls, model: Any, X: Any, y: Any, groups: Any, confounds: Any, times: Any
    ) -> tuple["Subjects", Study]:
        """The rows in one order, and `model`'s view of them. What `fit` refuses is refused."""
        if not isinstance(model, CanonicalModel):
            raise InputError(
                "model must be a SparseCCA, RiemannianCCA, ConditionalVAE or ConditionalFlow, "
                f"not {type(model).__name__}."
            )
        X, y, groups, confounds = align_rows(X=X, y=y, groups=groups, confounds=confounds)
        # A copy, since reading draws from the model's `random_state`, which may be a generator.
        reader = refit_copy(model, seed=0)
        reader._check_settings()
        study = reader._study(X, y, groups, confounds, times)
        study.check_variation()
        return cls(X, y, study.groups, confounds, times), study

    def __len__(self) -> int:
        return len(self.y)

    @property
    def units(self) -> np.ndarray:
        """Each row's group, or its own number where there are no groups."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def workers(self, n_jobs: int | None) -> int | None:
        """`n_jobs`, or 1 if Y is in a nameless temporary file, which no other process can open."""
        return 1 if isinstance(self.y, np.memmap) and self.y.filename is None else n_jobs

    def take(self, rows: np.ndarray) -> "Subjects":
        """These rows. Copies of a row are in one group, so no inner split parts them."""
        alone = self.groups is None and np.bincount(rows).max() == 1
        X, y, confounds = (rows_of(table, rows) for table in (self.X, self.y, self.confounds))
        return Subjects(X, y, None if alone else self.units[rows], confounds, self.times)

    def fit(self, model: CanonicalModel, seed: int) -> CanonicalModel:
        """A copy of `model`, tuned and fitted on these rows alone."""
        try:
            with warnings.catch_warnings():
                # `read` has named wild values by the user's own row numbers.
                warnings.filterwarnings("ignore", f".* {WILD_PHRASE}")
                return refit_copy(model, seed).fit(
                    self.X, self.y, groups=self.groups, confounds=self.confounds, times=self.times
                )
        except InputError as error:
            raise InputError(f"A refit on {len(self)} of the rows failed: {error}") from None

    def scores(self, fitted: CanonicalModel) -> Tensor:
        """Both views' scores of these rows, (2, n, k), on the model's device."""
        pair = self._apply(fitted.transform)
        return torch.stack([as_tensor(scores, "scores", fitted._device) for scores in pair])

    def correlations(self, fitted: CanonicalModel) -> np.ndarray:
        """The correlation (k,) of each mode on these rows."""
        return as_numpy(as_tensor(self._apply(fitted.correlations), "scores", fitted._device))

    def _apply(self, method: Callable[..., Result]) -> Result:
        with warnings.catch_warnings():
            # It was our split, not the user's data, that kept a rare category from the fit.
            warnings.filterwarnings("ignore", ".* has categories that fit never saw")
            return method(self.X, self.y, confounds=self.confounds)


def refit_copy(model: CanonicalModel, seed: int) -> CanonicalModel:
    """An unfitted copy of `model` that can be fitted on any choice of rows."""
    copy: CanonicalModel = clone(model)
    own = copy.get_params(deep=False)
    settings = {name: value for name, value in _REFIT_SETTINGS.items() if name in own}
    cv = model.cv if isinstance(model.cv, Integral | str) else count_folds(model.cv)
    copy.set_params(**settings, cv=cv, random_state=seed)
    return copy


def count_folds(cv: Any) -> int:
    """The number of folds that stands in for `cv`, whose own splits suit only the whole study."""
    if isinstance(cv, Integral):
        return int(cv)
    count = len(cv) if isinstance(cv, list | tuple) else getattr(cv, "n_splits", 5)
    return min(max(count, 2), _MOST_FOLDS)


def run_all(
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[Result]:
    """`function(*task)` for each task, in order, on joblib's current back end."""
    waiting = (delayed(function)(*task) for task in tasks)
    # Going in rounds bounds the results held, also on back ends that cannot stream them.
    n_workers = effective_n_jobs(n_jobs)
    round_size = 1 if n_workers == 1 else _TASKS_PER_WORKER * n_workers
    with Parallel(n_jobs) as pool:
        while calls := list(islice(waiting, round_size)):
            yield from pool(calls)


def rows_of(table: Any, rows: np.ndarray) -> Any:
    """The `rows` of any input that `fit` takes, by position.

    Many rows of a mapped file go to a temporary file, since they may not fit in memory.
    """
    if table is None:
        return None
    if isinstance(table, np.memmap):
        return take(table, rows % len(table), DataSettings())
    if isinstance(table, dict | pd.Categorical):
        table = pd.DataFrame(table)
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.iloc[rows].reset_index(drop=True)
    return table[rows] if isinstance(table, np.ndarray | Tensor) else [table[row] for row in rows]
