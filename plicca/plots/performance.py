"""How well a canonical model does: scores, correlations, tuning, training and sample size."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from sklearn.utils.validation import check_is_fitted

from plicca.core.errors import InputError
from plicca.core.settings import check_choice, check_number
from plicca.plots import style
from plicca.plots.style import as_array

_MARKERS = "osD^v"
_MOST_POINTS = 18
_HISTORY_LABELS = {
    "loss": "Training loss",
    "score": "Sum of held-out correlations",
    "reconstruction": "Held-out error of Y",
}
_SETTING_LABELS = {
    "n_latents": "Number of latents",
    "n_selected": "Covariates selected",
    "n_steps": "Training steps",
}


def scores(x_scores: Any, y_scores: Any, mode: int = 0, *, ax: Axes | None = None) -> Axes:
    """Each subject's pair of scores on `mode`, as in `scores(*model.transform(X, Y))`."""
    x_scores, y_scores = as_array(x_scores), as_array(y_scores)
    check_number("mode", mode, maximum=x_scores.shape[1] - 1, integer=True)
    x, y = x_scores[:, mode], y_scores[:, mode]
    ax = style.one_axes(ax, (3.8, 3.6))
    style.label_axes(ax, f"X score of mode {mode + 1} (SD)", f"Y score of mode {mode + 1} (SD)")
    if not (np.ptp(x) > 0 and np.ptp(y) > 0):
        return style.say(ax, "These scores do not vary.")
    style.scatter(ax, x, y)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=style.INK, linewidth=1)
    note = f"r = {np.corrcoef(x, y)[0, 1]:.2f}, n = {len(x):,}"
    ax.text(0.04, 0.98, note, transform=ax.transAxes, va="top", fontsize=8)
    return ax


def correlations(model: Any, *, linear: Any = None, ax: Axes | None = None) -> Axes:
    """Each mode's held-out correlation and 95% interval, beside its in-sample value.

    `linear` is another fitted model, whose held-out correlations are set beside them.
    """
    check_is_fitted(model)
    ax = style.one_axes(ax)
    modes = np.arange(1, model.n_components_ + 1)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    _held_out(ax, model, 0.0, "o", style.BLUE, "Held out")
    in_sample = model.train_correlations_[: len(modes)]
    ax.plot(modes - 0.15, in_sample, "o", color=style.GREY, fillstyle="none", label="In sample")
    if linear is not None:
        _held_out(ax, linear, 0.15, "s", style.ORANGE, "Linear model, held out")
    sought = len(model.cv_correlations_)
    for absent in range(len(modes) + 1, sought + 1):
        ax.text(absent, 0.04, "not found", rotation=90, ha="center", fontsize=8, color=style.GREY)
    style.label_axes(ax, "Mode", "Correlation", grid="y")
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.set(xlim=(0.5, sought + 0.5), ylim=(min(ax.get_ylim()[0], -0.03), 1.03))
    style.legend_above(ax)
    return ax


def tuned_settings(model: Any) -> list[str]:
    """The names in `model.tuning_` of the settings of which several values were tried."""
    return [
        name
        for name, values in model.tuning_.items()
        if name != "score" and pd.Series(values).nunique() > 1
    ]


def tuning(model: Any, setting: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The cross-validated score against one `setting`, at the best values of all others.

    The best of these scores flatters the model; report `cv_correlations_`.
    """
    check_is_fitted(model)
    ax = style.one_axes(ax)
    setting = setting or next(iter(tuned_settings(model)), None)
    if setting is None:
        style.label_axes(ax, "Setting", "Cross-validated score")
        return style.say(ax, "No setting was tuned.")
    check_choice("setting", setting, [name for name in model.tuning_ if name != "score"])
    tried, score = np.asarray(model.tuning_[setting]), as_array(model.tuning_["score"])
    known = np.isfinite(score) & (np.isfinite(tried) if tried.dtype.kind == "f" else True)
    tried, score = tried[known], score[known]
    numeric = tried.dtype.kind in "iuf"
    values, which = np.unique(tried, return_inverse=True)
    places = tried if numeric else which
    # Each rank has its own penalties, so the best is taken among neighbouring values.
    bins = which * min(_MOST_POINTS, len(values)) // len(values) if numeric else which
    best = pd.Series(score).groupby(bins).idxmax().to_numpy()
    if len(best) < len(tried):
        ax.plot(places, score, ".", color=style.PALE, markersize=3, label="Tried")
    line = "o-" if numeric else "o"
    ax.plot(places[best], score[best], line, markersize=3, color=style.BLUE, label="Best")
    chosen = getattr(model, f"{setting}_", None)
    if setting == "n_selected":
        chosen = model.selected_.sum()
    if not numeric:
        names = [style.short(value, 16) for value in values]
        ax.set_xticks(range(len(names)), names, **style.AS_TEXT)
    elif chosen is not None and np.isfinite(chosen):
        ax.axvline(chosen, color=style.ORANGE, linewidth=1.2, linestyle="--", label="Chosen")
    if numeric:
        _scale_for(ax, values)
    name = _SETTING_LABELS.get(setting, setting.replace("_", " ").capitalize())
    style.label_axes(ax, name, "Cross-validated score", grid="y")
    style.legend_above(ax)
    return ax


def training(model: Any, quantity: str = "score", *, ax: Axes | None = None) -> Axes:
    """A neural model's "loss", held-out "score" or "reconstruction" error against the step."""
    if not hasattr(model, "history_"):
        raise InputError(
            f"This {type(model).__name__} has no training curve; give a fitted neural model."
        )
    check_choice("quantity", quantity, [name for name in model.history_ if name != "step"])
    steps, values = as_array(model.history_["step"]), as_array(model.history_[quantity])
    known = np.isfinite(values)
    ax = style.one_axes(ax)
    style.label_axes(ax, "Training step", _HISTORY_LABELS.get(quantity, quantity), grid="y")
    if not known.any():
        return style.say(ax, "Not recorded.")
    ax.plot(steps[known], values[known], "o-", markersize=3, color=style.BLUE, label="Measured")
    ax.axvline(model.n_steps_, color=style.ORANGE, linewidth=1.2, linestyle="--", label="Chosen")
    style.legend_above(ax)
    return ax


def learning_curve(curve: Any, *, ax: Axes | None = None) -> Axes:
    """Held-out correlation, ± one standard error, against the number of training rows."""
    ax = style.one_axes(ax)
    for mode, (mean, error) in enumerate(
        zip(curve.correlations.T, curve.standard_errors.T, strict=True)
    ):
        colour = style.PALETTE[mode % len(style.PALETTE)]
        marker = _MARKERS[mode % len(_MARKERS)]
        ax.fill_between(curve.sizes, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
        ax.plot(curve.sizes, mean, marker=marker, ms=4, color=colour, label=f"Mode {mode + 1}")
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    style.label_axes(ax, "Training rows", "Held-out correlation (± 1 SE)", grid="y")
    style.legend_above(ax, 4)
    return ax


def _held_out(ax: Axes, model: Any, shift: float, marker: str, colour: str, label: str) -> None:
    found = model.n_components_
    places = np.arange(1, found + 1) + shift
    ax.vlines(places, *model.cv_intervals_[:found].T, color=colour, linewidth=1.6)
    ax.plot(places, model.cv_correlations_[:found], marker, color=colour, label=label)


def _scale_for(ax: Axes, values: np.ndarray) -> None:
    """A logarithmic axis for values that span orders of magnitude, with room for zero."""
    positive = values[values > 0]
    if len(positive) < 2 or positive.max() < 20 * positive.min():
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=values.dtype.kind != "f"))
        return
    if len(positive) == len(values):
        ax.set_xscale("log")
        if positive.max() < 200 * positive.min():
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        linear_up_to = 10 ** np.floor(np.log10(positive.min()))
        ax.set_xscale("symlog", linthresh=linear_up_to, linscale=0.8)
        ax.set_xlim(-0.2 * linear_up_to, 1.4 * positive.max())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
