"""Selection frequencies and intervals from refits on resampled subjects."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from plicca.cca.base import CanonicalModel
from plicca.core.errors import InputError
from plicca.core.progress import progress
from plicca.core.random import RandomState, draw_seed, make_rng
from plicca.core.settings import check_number
from plicca.inference.maps import map_store, mode_intervals, summarise_maps
from plicca.inference.parts import FEWEST_GROUPS
from plicca.inference.results import BootstrapResult
from plicca.inference.subjects import Subjects, run_all

_USUALLY_FOUND = 0.8


class Estimates(NamedTuple):
    """What the bootstrap keeps of a fit. Modes lie along the last axis, and Y is flat."""

    selected: np.ndarray
    x_weights: np.ndarray
    x_loadings: np.ndarray
    y_loadings: np.ndarray

    @classmethod
    def of(cls, model: CanonicalModel, x_names: np.ndarray) -> "Estimates":
        """With a row for each of `x_names`: 0 for a category that the model's rows lacked."""
        places = pd.Index(x_names).get_indexer(model.x_names_)
        x_parts = np.zeros((2, len(x_names), model.n_components))
        x_parts[:, places] = model.x_weights_, model.x_loadings_
        y_loadings = model.y_loadings_.reshape(-1, model.n_components)
        return cls(model.selected_, x_parts[0], x_parts[1], y_loadings)

    def matched(self, reference: "Estimates") -> "Estimates":
        """These modes in the order and with the signs of the reference's."""
        # Weights times loadings is the correlation of two modes' X scores.
        agreement = self.x_weights.T @ reference.x_loadings
        # Y decides too, since a resample may select columns that the reference never did.
        agreement += _unit(self.y_loadings).T @ _unit(reference.y_loadings)
        # Modes that the reference lacks keep their own order and signs.
        agreement += 1e-9 * np.eye(len(agreement))
        own, theirs = linear_sum_assignment(np.abs(agreement), maximize=True)
        move = np.zeros_like(agreement)
        move[own, theirs] = np.where(agreement[own, theirs] < 0, -1, 1)
        return Estimates(self.selected, *(part @ move for part in self[1:]))


def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    confounds: Any = None,
    n_resamples: int = 200,
    random_state: RandomState = None,
    *,
    times: Any = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> BootstrapResult:
    """How often each column of X is selected, and intervals for the weights and loadings.

    Subjects, or whole `groups`, are drawn with replacement, and a copy of `model` is tuned and
    fitted on each resample. Modes take their order and signs from `model` if it was fitted to
    these data, and else from a new fit. `model` is not changed.

    Parameters
    ----------
    confidence : the level of the intervals, and of the threshold for Y's loading maps.
    n_jobs : how many fits joblib runs at once. The result does not depend on it.
    """
    check_number("n_resamples", n_resamples, minimum=2, integer=True)
    check_number("confidence", confidence, minimum=0.5, maximum=1)
    rng = make_rng(random_state)
    subjects, _ = Subjects.read(model, X, y, groups, confounds, times)
    n_groups = subjects.units.max() + 1
    if n_groups < FEWEST_GROUPS:
        raise InputError(
            f"groups has {n_groups} labels, which is too few groups to resample and split; "
            f"at least {FEWEST_GROUPS} are needed."
        )
    first_seed, *seeds = (draw_seed(rng) for _ in range(n_resamples + 1))
    fitted = model if _was_fitted_to(model, subjects) else subjects.fit(model, first_seed)
    reference = Estimates.of(fitted, fitted.x_names_)
    unfitted = clone(model)
    tasks = ((unfitted, subjects, fitted.x_names_, seed) for seed in seeds)

    selected = np.zeros((n_resamples, len(reference.selected)), dtype=bool)
    x_weights, x_loadings = np.zeros((2, n_resamples, *reference.x_weights.shape))
    with map_store(n_resamples, *reference.y_loadings.shape) as y_loadings:
        with progress("Resampling", n_resamples, verbose) as advance:
            for draw, refit in enumerate(run_all(_refit, tasks, subjects.workers(n_jobs))):
                matched = refit.matched(reference)
                selected[draw], x_weights[draw], x_loadings[draw], y_loadings[draw] = matched
                advance()
        found = x_weights.any(1)
        # A rare miss says nothing of a mode's shape, and would blank its map. Common ones do count.
        used = found | (found.mean(0) < _USUALLY_FOUND)
        y_interval, thresholded = summarise_maps(y_loadings, used, reference.y_loadings, confidence)
    return BootstrapResult(
        selection_frequency=selected.mean(0),
        mode_frequency=found.mean(0),
        x_weights_interval=mode_intervals(x_weights, used, confidence),
        x_loadings_interval=mode_intervals(x_loadings, used, confidence),
        y_loadings_interval=y_interval.reshape(*fitted.y_loadings_.shape, 2),
        y_loadings_thresholded=thresholded.reshape(fitted.y_loadings_.shape),
        confidence=confidence,
        n_resamples=n_resamples,
    )


def resample_rows(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows of as many groups as there are, drawn with replacement."""
    n_groups = units.max() + 1
    copies = np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups)
    return np.repeat(np.arange(len(units)), copies[units])


def _was_fitted_to(model: CanonicalModel, subjects: Subjects) -> bool:
    """A model keeps no rows, but only its own give back its training correlations."""
    if len(getattr(model, "train_correlations_", ())) != model.n_components:
        return False
    try:
        correlations = subjects.correlations(model)
    except InputError:
        return False
    return np.allclose(correlations, model.train_correlations_, rtol=0, atol=1e-5)


def _refit(model: CanonicalModel, subjects: Subjects, x_names: np.ndarray, seed: int) -> Estimates:
    rng = make_rng(seed)
    resample = subjects.take(resample_rows(subjects.units, rng))
    return Estimates.of(resample.fit(model, draw_seed(rng)), x_names)


def _unit(columns: np.ndarray) -> np.ndarray:
    return columns / np.linalg.norm(columns, axis=0).clip(1e-300)
