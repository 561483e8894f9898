"""Figures in the shape of Y: one subject, a mode's loadings, and reconstructions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from plicca.cca.tables import align_columns, align_rows
from plicca.core.settings import check_number
from plicca.inference.subjects import rows_of
from plicca.plots import style
from plicca.plots.choice import choose_view, mean_target
from plicca.plots.style import as_array
from plicca.plots.views import CurveView, View

# Pictures wider than this, in inches, are stacked downwards and not set side by side.
_WIDE = 3.2


def draw(
    values: Any, *, view: View | None = None, signed: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw one subject's Y, or with `signed=True` a pattern of its shape on a scale about zero."""
    view = view or choose_view(values)
    values = as_array(values)
    view = view.focus(values)
    ax = style.one_axes(ax, single_size(view, values))
    draw_series([ax], view, values[None], view.scale(values[None], signed=signed), view.label)
    return ax


def y_loadings(
    model: Any,
    mode: int = 0,
    *,
    bootstrap: Any = None,
    view: View | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The correlation of each value of Y with the score of `mode`.

    With a `bootstrap`, only the loadings that pass its threshold for the whole map are coloured,
    and tables and curves get their intervals.
    """
    style.require_mode(model, mode)
    loadings = np.atleast_1d(model.y_loadings_[..., mode])
    view = (view or choose_view(model)).focus(loadings)
    ax = style.one_axes(ax, single_size(view, loadings))
    label = "Loading (correlation)"
    if bootstrap is None or not view.is_chart:
        shown = loadings if bootstrap is None else bootstrap.y_loadings_thresholded[..., mode]
        draw_series([ax], view, shown[None], view.scale(loadings[None], signed=True), label)
        return ax
    interval = np.moveaxis(np.atleast_2d(bootstrap.y_loadings_interval[..., mode, :]), -1, 0)
    scale = view.scale(np.stack([loadings, *interval]), signed=True)
    view.prepare(ax, loadings, scale, label)
    view.band(ax, *interval)
    view.paint(ax, loadings, scale, style.PALE)
    passed = bootstrap.y_loadings_thresholded[..., mode] != 0
    view.paint(ax, np.where(passed, loadings, np.nan), scale)
    return ax


def reconstructions(
    model: Any,
    y: Any,
    rows: Sequence[int] = (0, 1, 2),
    *,
    confounds: Any = None,
    view: View | None = None,
    axes: Any = None,
) -> np.ndarray:
    """The subjects at `rows` of `y`, beside what the model rebuilds from their latents.

    Pictures take `(3, len(rows))` axes: observed, rebuilt and their difference. Curves take
    two rows of axes, and other charts one. What is rebuilt stands at average confounds.
    """
    view = view or choose_view(model)
    for row in rows if len(rows) else [None]:
        check_number("rows", row, minimum=-len(y), maximum=len(y) - 1, integer=True)
    y, confounds = (rows_of(part, np.array(rows)) for part in align_rows(y=y, confounds=confounds))
    mean = mean_target(model)
    rebuilt = as_array(model.decode(model.encode(y, confounds))).reshape(-1, *mean.shape)
    names = None if model.y_names_ is None else list(model.y_names_)
    observed = as_array(align_columns(y, names, "y")).reshape(rebuilt.shape)
    grid = style.axes_grid(axes, *reconstruction_layout(view, mean, len(rows)))
    if view.is_chart:
        for column, seen, made, row in zip(grid.T, observed, rebuilt, rows, strict=True):
            _compare(column, view, np.stack([seen, made]), mean)
            style.set_title(column[0], f"Row {row}")
        return grid
    view = view.focus(rebuilt.std(axis=0))
    shared = view.scale(np.concatenate([observed, rebuilt]), signed=False)
    residuals = observed - rebuilt
    series = {
        "observed": (observed, shared, view.label),
        "rebuilt": (rebuilt, shared, view.label),
        "observed − rebuilt": (residuals, view.scale(residuals, signed=True), "Difference"),
    }
    for line, (name, content) in zip(grid, series.items(), strict=True):
        draw_series(line, view, *content)
        for ax, row in zip(line, rows, strict=True):
            style.set_title(ax, f"Row {row}, {name}")
    style.thin_labels(grid)
    return grid


def reconstruction_layout(
    view: View, values: np.ndarray, n_subjects: int
) -> tuple[int, int, tuple[float, float]]:
    """The rows, the columns and a panel's size in inches for `reconstructions`."""
    if isinstance(view, CurveView):
        return 2, n_subjects, (3.5, 2.4)
    if view.is_chart:
        return 1, n_subjects, (3.5, 3.3)
    width, height = view.size(values)
    return 3, n_subjects, (width + 0.9 / n_subjects, height - 0.3)


def is_wide(view: View, values: np.ndarray) -> bool:
    return not view.is_chart and view.size(values)[0] > _WIDE


def single_size(view: View, values: np.ndarray) -> tuple[float, float]:
    """The size in inches of a panel that stands alone, with its colour bar."""
    width, height = view.size(values)
    return (width, height) if view.is_chart else (1.3 * width + 0.7, 1.3 * height - 0.2)


def draw_series(
    axes: Any, view: View, stack: np.ndarray, scale: ScalarMappable, label: str
) -> None:
    """Each Y of `stack` on its own axes and on one `scale`, whose bar stands by the last."""
    for ax, values in zip(axes, stack, strict=True):
        view.prepare(ax, values, scale, label)
        view.paint(ax, values, scale)
    if not view.is_chart:
        style.colour_bar(axes[-1], scale, label, values=stack)


def _compare(axes: np.ndarray, view: View, pair: np.ndarray, mean: np.ndarray) -> None:
    # The mean is often so dominant that any model would look perfect with it left in.
    deviations, label = view.difference(pair - mean)
    if isinstance(view, CurveView):
        labels = (view.label, f"{label} from the mean")
        for ax, both, name in zip(axes, (pair, deviations), labels, strict=True):
            scale = view.scale(both, signed=False)
            view.prepare(ax, mean, scale, name)
            view.paint(ax, both[0], scale, style.INK)[0].set_label("Observed")
            view.paint(ax, both[1], scale, style.ORANGE)[0].set_label("Rebuilt")
        axes[0].legend(fontsize=8, frameon=False)
        return
    (ax,), unit = axes, label.removeprefix("Difference")
    style.scatter(ax, deviations[0].ravel(), deviations[1].ravel())
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    limits = 1.05 * np.array(style.colour_scale(deviations, signed=True).get_clim())
    ax.set(xlim=limits, ylim=limits)
    style.label_axes(ax, f"Observed − mean{unit}", f"Rebuilt − mean{unit}")
