"""Figures of a completed covariance and of the curves that it predicts."""

from statistics import NormalDist
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from plicca.completion import CovarianceCompletion, Curves
from plicca.core.errors import InputError, suggestion
from plicca.core.settings import check_number
from plicca.plots.style import PALETTE

_MARKERS = "os^Dv"


def plot_covariance(
    model: CovarianceCompletion,
    *,
    correlation: bool = False,
    time_label: str = "Time",
    ax: Axes | None = None,
) -> Axes:
    """Draw the completed covariance, or its correlations, with the observed domain outlined."""
    check_is_fitted(model)
    ax = ax or plt.subplots(layout="constrained")[1]
    order = model.grid_.argsort()
    grid, matrix = model.grid_[order], model.covariance_[np.ix_(order, order)]
    if correlation:
        deviations = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan))
        matrix = matrix / np.outer(deviations, deviations)
    limit = np.nanmax(np.abs(matrix))
    signed = np.nanmin(matrix) < -0.01 * limit
    edges = np.r_[grid[0], (grid[1:] + grid[:-1]) / 2, grid[-1]]
    style: dict[str, Any] = (
        {"cmap": "RdBu_r", "vmin": -limit} if signed else {"cmap": "Blues", "vmin": 0}
    )
    mesh = ax.pcolormesh(edges, edges, matrix, vmax=limit, rasterized=True, **style)
    ax.figure.colorbar(mesh, ax=ax, label="Correlation" if correlation else "Covariance")
    if not model.domain_.all():
        first = model.domain_[np.ix_(order, order)].argmax(1)
        stairs = np.stack([edges[first].repeat(2), edges.repeat(2)[1:-1]], 1)
        label = "Edge of the observed domain"
        ax.add_collection(LineCollection([stairs, stairs[:, ::-1]], colors="black", label=label))
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, borderaxespad=0)
    ax.set_xlabel(time_label, parse_math=False)
    ax.set_ylabel(time_label, parse_math=False)
    ax.set_aspect("equal")
    return ax


def plot_curves(
    model: CovarianceCompletion,
    curves: Any,
    subjects: Any = None,
    *,
    times: Any = None,
    level: float = 0.95,
    time_label: str = "Time",
    value_label: str = "Value",
    ax: Axes | None = None,
) -> Axes:
    """Draw subjects' visits and predicted curves, each with the band for a new visit.

    `subjects` are labels in `curves.subjects`, or rows of an array. By default they are three
    well-followed subjects, spread over time.
    """
    check_number("level", level, minimum=0.01, maximum=0.9999)
    curves = model.as_curves(curves, times=times)
    shown = curves[_spread_out(curves) if subjects is None else _rows(curves, subjects)]
    predicted = model.predict(shown, return_std=True)
    order = model.grid_.argsort()
    means, deviations = (np.array(part.tolist())[:, order] for part in predicted)
    grid, reach = model.grid_[order], NormalDist().inv_cdf((1 + level) / 2) * deviations
    ax = ax or plt.subplots(layout="constrained")[1]
    handles: list[Any] = ax.plot(grid, model.mean_[order], color="black", linestyle="--")
    for row, (mean, half) in enumerate(zip(means, reach, strict=True)):
        colour, own = PALETTE[row % len(PALETTE)], shown.subject == row
        marker = _MARKERS[row % len(_MARKERS)]
        band = ax.fill_between(grid, mean - half, mean + half, color=colour, alpha=0.15, lw=0)
        (line,) = ax.plot(grid, mean, color=colour)
        (dots,) = ax.plot(shown.time[own], shown.value[own], marker, color=colour, markersize=4)
        handles.append((band, line, dots))
    labels = ["Mean", *(f"Subject {label}" for label in shown.subjects)][: 1 + 2 * len(PALETTE)]
    legend = ax.legend(handles[: len(labels)], labels, title=f"{100 * level:g}% bands")
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_xlabel(time_label, parse_math=False)
    ax.set_ylabel(value_label, parse_math=False)
    return ax


def _spread_out(curves: Curves) -> np.ndarray:
    counts = curves.counts()
    rows = np.flatnonzero(counts >= np.quantile(counts, 0.75, method="lower"))
    middles = np.bincount(curves.subject, curves.time, len(curves))[rows] / counts[rows].clip(1)
    picks = np.unique((np.array([0.1, 0.5, 0.9]) * len(rows)).astype(int))
    return rows[middles.argsort(kind="stable")[picks]]


def _rows(curves: Curves, subjects: Any) -> list[int]:
    rows = {label: row for row, label in enumerate(curves.subjects.tolist())}
    labels = list(subjects) if np.ndim(subjects) else [subjects]
    if not labels:
        raise InputError("subjects is empty; name at least one, or leave it out.")
    for label in labels:
        if label not in rows:
            raise InputError(
                f"subjects holds {label!r}, which curves lacks.{suggestion(label, rows)}"
            )
    return [rows[label] for label in labels]
