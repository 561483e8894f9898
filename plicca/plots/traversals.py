"""What Y looks like along a mode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from plicca.core.errors import InputError
from plicca.core.files import PathLike, atomic
from plicca.plots import style
from plicca.plots.choice import choose_view
from plicca.plots.style import as_array
from plicca.plots.targets import draw_series, is_wide
from plicca.plots.views import View

STEPS = (-2.0, -1.0, 0.0, 1.0, 2.0)


class Series(NamedTuple):
    """One Y for each step, and how all of them are drawn."""

    stack: np.ndarray
    scale: ScalarMappable
    label: str
    title: str


def traversal(
    model: Any,
    mode: int = 0,
    steps: Sequence[float] = STEPS,
    *,
    kind: str = "pattern",
    view: View | None = None,
    axes: Any = None,
) -> np.ndarray:
    """Y at `steps` standard deviations along `mode`, and its difference from the mean.

    Pictures take `(2, len(steps))` axes, or `(len(steps), 2)` to run downwards. Charts hold all
    steps at once, and take `(1, 2)`. `kind` is that of `model.traverse`.
    """
    view, both = traversal_series(model, mode, steps, view or choose_view(model), kind)
    (rows, columns), panel = _arrangement(view, both[0].stack)
    if np.shape(axes) == (columns, rows) and not view.is_chart:
        rows, columns = columns, rows
    grid = style.axes_grid(axes, rows, columns, panel)
    if view.is_chart:
        _overlay(grid[0], view, both, as_array(steps))
    else:
        for line, series in zip(grid if len(grid) == 2 else grid.T, both, strict=True):
            draw_series(line, view, series.stack, series.scale, series.label)
            for ax, step in zip(line, steps, strict=True):
                less = " − mean" if series is both[1] else ""
                style.set_title(ax, step_name(step) + less)
    style.thin_labels(grid)
    return grid


def save_traversal(
    path: PathLike,
    model: Any,
    modes: Sequence[int] | None = None,
    steps: Sequence[float] = STEPS,
    *,
    kind: str = "pattern",
    view: View | None = None,
) -> None:
    """Write the traversals of `modes`, or of all modes found, as one PNG, PDF or SVG picture.

    It opens no window and leaves no figure behind.
    """
    modes = range(model.n_components_) if modes is None else modes
    figure = Figure(figsize=(6, 1), layout="constrained")
    if len(modes) == 0:
        figure.text(0.5, 0.5, "No mode was found.", ha="center", va="center")
    else:
        view = view or choose_view(model)
        focused, both = traversal_series(model, modes[0], steps, view, kind)
        (rows, columns), (width, height) = _arrangement(focused, both[0].stack)
        figure.set_size_inches(columns * width + 0.5, len(modes) * (rows * height + 0.3))
        parts = figure.subfigures(len(modes), squeeze=False)[:, 0]
        for mode, part in zip(modes, parts, strict=True):
            traversal(model, mode, steps, kind=kind, view=view, axes=part.subplots(rows, columns))
            part.suptitle(f"Mode {mode + 1}", fontweight="bold", color=style.INK)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=130)


def traversal_series(
    model: Any, mode: int, steps: Sequence[float], view: View, kind: str = "pattern"
) -> tuple[View, tuple[Series, Series]]:
    """`view` focused on the mode, with Y at each step and its difference from the mean."""
    style.require_mode(model, mode)
    if len(steps) == 0:
        raise InputError("steps is empty; give standard deviations, such as [-2, 0, 2].")
    frames = as_array(model.traverse(mode, [0.0, *as_array(steps)], kind=kind))
    frames = frames[:, None] if frames.ndim == 1 else frames
    changes, label = view.difference(frames[1:] - frames[0])
    view = view.focus(changes[np.argmax(steps)] if max(steps) > 0 else -changes[np.argmin(steps)])
    return view, (
        Series(frames[1:], view.scale(frames[1:], signed=False), view.label, "Y"),
        Series(changes, view.scale(changes, signed=True), label, "Difference from the mean"),
    )


def step_name(step: float) -> str:
    return f"{step:+g} SD".replace("-", "−") if step else "0 SD"


def _arrangement(view: View, stack: np.ndarray) -> tuple[tuple[int, int], tuple[float, float]]:
    width, height = view.size(stack[0])
    if view.is_chart:
        return (1, 2), (width, height)
    if is_wide(view, stack[0]):
        return (len(stack), 2), (width + 0.8, height - 0.3)
    return (2, len(stack)), (width - 0.3 + 1.2 / len(stack), height - 0.15)


def _overlay(axes: np.ndarray, view: View, both: Sequence[Series], steps: np.ndarray) -> None:
    reach = float(np.abs(steps).max()) or 1.0
    colours = ScalarMappable(Normalize(-reach, reach), style.ALONG_A_MODE)
    for ax, series in zip(axes, both, strict=True):
        view.prepare(ax, series.stack[0], series.scale, series.label)
        # The outer steps go first, so that they do not bury the inner ones.
        for index in np.argsort(-np.abs(steps), kind="stable"):
            view.paint(ax, series.stack[index], series.scale, colours.to_rgba(steps[index]))
        style.set_title(ax, series.title)
    style.colour_bar(axes[-1], colours, "Score of the mode (SD)")
