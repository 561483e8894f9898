"""Held-out correlation against sample size."""

from numbers import Integral
from typing import Any

import numpy as np

from plicca.cca.base import CanonicalModel
from plicca.core.errors import InputError
from plicca.core.progress import progress
from plicca.core.random import RandomState, draw_seed, make_rng
from plicca.core.settings import check_number
from plicca.inference.results import LearningCurve
from plicca.inference.subjects import Subjects, run_all

_N_SIZES = 5
_SMALLEST_DEFAULT = 20
_FEWEST_HELD_OUT = 3


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    confounds: Any = None,
    sizes: Any = None,
    random_state: RandomState = None,
    *,
    times: Any = None,
    cv: Any = 5,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> LearningCurve:
    """Show whether more subjects would help: a curve that still rises at its end says yes.

    In each fold of `cv`, copies of `model` are tuned and fitted on growing subsets of the training
    rows, made of whole `groups`, and all are scored on that fold's held-out rows.

    Parameters
    ----------
    sizes : shares of the training rows (floats up to 1.0), or numbers of rows (integers). By
        default five even steps from a fifth, or from 20 rows if that is more.
    cv : as for the models: a number of folds, a splitter, a list of splits, or "sites".
    n_jobs : how many fits joblib runs at once.
    """
    rng = make_rng(random_state)
    subjects, study = Subjects.read(model, X, y, groups, confounds, times)
    study.rng = rng
    splits = study.split(cv)
    if min(len(test) for _, test in splits) < _FEWEST_HELD_OUT:
        raise InputError(
            f"cv leaves a fold of fewer than {_FEWEST_HELD_OUT} rows, which have no meaningful "
            "correlation; use fewer folds."
        )
    wanted = _read_sizes(sizes, min(len(train) for train, _ in splits))
    subsets = [_nested_subsets(train, subjects.units, wanted, rng) for train, _ in splits]
    tasks = [
        (model, subjects, own[step], test, draw_seed(rng))
        for step in range(len(wanted))
        for own, (_, test) in zip(subsets, splits, strict=True)
    ]
    scored = []
    with progress("Tracing the learning curve", len(tasks), verbose) as advance:
        for correlations in run_all(_fit_and_score, tasks, subjects.workers(n_jobs)):
            scored.append(correlations)
            advance()
    folds = np.reshape(scored, (len(wanted), len(splits), -1))
    return LearningCurve(
        np.mean([[len(rows) for rows in own] for own in subsets], axis=0),
        folds.mean(1),
        folds.std(1, ddof=1) / len(splits) ** 0.5,
        folds,
    )


def _read_sizes(sizes: Any, n_training: int) -> list[float | int]:
    """Ascending shares (floats) and numbers of rows (integers)."""
    if sizes is None:
        first = min(max(1 / _N_SIZES, _SMALLEST_DEFAULT / n_training), 1)
        sizes = np.unique(np.linspace(first, 1, _N_SIZES))
    listed = np.array(sizes, dtype=object).ravel().tolist()
    if not listed:
        raise InputError("sizes is empty; give shares of the training rows, or numbers of rows.")
    for size in listed:
        if isinstance(size, Integral):
            check_number("A number of rows in sizes", size, minimum=1, maximum=n_training)
        else:
            check_number("A share in sizes", size, maximum=1)
    return sorted(listed, key=lambda size: _n_rows(size, n_training))


def _n_rows(size: float | int, n_training: int) -> int:
    return int(size) if isinstance(size, Integral) else max(round(size * n_training), 1)


def _nested_subsets(
    train: np.ndarray, units: np.ndarray, sizes: list[float | int], rng: np.random.Generator
) -> list[np.ndarray]:
    """For each size, the first groups of one random order that together reach it."""
    turns = rng.permutation(units.max() + 1)[units[train]]
    ordered = np.sort(turns)
    return [train[turns <= ordered[_n_rows(size, len(train)) - 1]] for size in sizes]


def _fit_and_score(
    model: CanonicalModel, subjects: Subjects, train: np.ndarray, test: np.ndarray, seed: int
) -> np.ndarray:
    return subjects.take(test).correlations(subjects.take(train).fit(model, seed))
