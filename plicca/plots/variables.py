"""Figures of the covariates: weights, loadings and how often each is selected."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from plicca.plots import style
from plicca.plots.views import strongest


def x_weights(
    model: Any, mode: int = 0, *, bootstrap: Any = None, limit: int = 20, ax: Axes | None = None
) -> Axes:
    """The weights of the selected covariates in `mode`, with a `bootstrap`'s intervals.

    Of more than `limit`, the largest are shown.
    """
    interval = None if bootstrap is None else bootstrap.x_weights_interval
    return _per_variable(model, mode, model.x_weights_, interval, limit, "Weight (per SD)", ax)


def x_loadings(
    model: Any, mode: int = 0, *, bootstrap: Any = None, limit: int = 20, ax: Axes | None = None
) -> Axes:
    """The correlation with the score of `mode`, for the covariates that `x_weights` shows."""
    interval = None if bootstrap is None else bootstrap.x_loadings_interval
    label = "Loading (correlation)"
    ax = _per_variable(model, mode, model.x_loadings_, interval, limit, label, ax)
    ax.set_xlim(-1.05, 1.05)
    return ax


def stability(model: Any, bootstrap: Any, *, limit: int = 25, ax: Axes | None = None) -> Axes:
    """The share of resamples that selected each of the `limit` most often selected covariates."""
    frequency = bootstrap.selection_frequency
    shown = strongest(frequency, limit)
    ax = style.one_axes(ax, (5.0, 1.3 + 0.2 * len(shown)))
    for selected, colour, name in ((True, style.BLUE, "Selected"), (False, style.PALE, "Left out")):
        rows = np.flatnonzero(model.selected_[shown] == selected)
        if len(rows):
            ax.barh(rows, frequency[shown][rows], 0.65, color=colour, label=f"{name} in the fit")
    rows_label = _covariates_label(len(shown), len(frequency), "most stable")
    style.label_axes(ax, "Share of resamples that selected it", rows_label, grid="x")
    style.name_rows(ax, column_names(model)[shown])
    ax.set_xlim(0, 1.02)
    style.legend_above(ax)
    return ax


def column_names(model: Any) -> np.ndarray:
    """The name of each column of X; `x_names_` has one for each level of a categorical column."""
    return np.asarray(model._preparation_.x_columns.names, dtype=object)


def column_of_weights(model: Any) -> np.ndarray:
    """For each row of `x_weights_`, the column of X that it belongs to."""
    return model._preparation_.x_columns.membership


def _per_variable(
    model: Any,
    mode: int,
    values: np.ndarray,
    interval: np.ndarray | None,
    limit: int,
    label: str,
    ax: Axes | None,
) -> Axes:
    style.require_mode(model, mode)
    weights = model.x_weights_[:, mode]
    n_selected = int(np.count_nonzero(weights))
    shown = strongest(weights, min(limit, n_selected))
    ax = style.one_axes(ax, (5.0, 1.2 + 0.22 * len(shown)))
    rows, heights = np.arange(len(shown)), values[shown, mode]
    thickness = min(0.6, 0.1 + 0.08 * len(shown))
    ax.barh(
        rows, heights, thickness, color=[style.ORANGE if h > 0 else style.BLUE for h in heights]
    )
    if interval is not None:
        ax.hlines(rows, *interval[shown, mode].T, color=style.INK, linewidth=1.2)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.locator_params("x", nbins=5)
    style.label_axes(ax, label, _covariates_label(len(shown), n_selected, "largest"), grid="x")
    style.name_rows(ax, model.x_names_[shown])
    return ax


def _covariates_label(n_shown: int, n_all: int, which: str) -> str:
    return "Covariate" if n_shown == n_all else f"The {n_shown} {which} of {n_all} covariates"
