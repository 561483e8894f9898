"""Figures of Y: one subject, a mode's traversal and loadings, and reconstructions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from plicca.core.files import PathLike, atomic
from plicca.plots import style
from plicca.plots.choice import choose_view
from plicca.plots.style import as_array
from plicca.plots.views import View

STEPS = (-2.0, -1.0, 0.0, 1.0, 2.0)


def draw(
    values: Any, *, view: View | None = None, signed: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw one subject's Y, or with `signed=True` a pattern of its shape on a scale about zero."""
    view = view or choose_view(values)
    values = as_array(values)
    view = view.focus(values)
    ax = style.one_axes(ax, view.size(values))
    scale = view.scale(values[None], signed=signed)
    view.prepare(ax, values, scale, view.label)
    view.paint(ax, values, scale)
    if not view.is_chart:
        style.colour_bar(ax, scale, view.label)
    return ax


def traversal(
    model: Any,
    mode: int = 0,
    steps: Sequence[float] = STEPS,
    *,
    view: View | None = None,
    axes: Any = None,
) -> np.ndarray:
    """Y at `steps` standard deviations along `mode`, and its difference from the mean."""
    view = view or choose_view(model)
    frames = as_array(model.traverse(mode, [0, *steps]))
    mean, frames = frames[0], frames[1:]
    view = view.focus(frames[-1] - frames[0])
    grid = style.axes_grid(axes, 2, len(steps), view.size(mean))
    for row, stack, signed in zip(grid, (frames, frames - mean), (False, True), strict=True):
        scale = view.scale(stack, signed=signed)
        for ax, values, step in zip(row, stack, steps, strict=True):
            view.prepare(ax, values, scale, view.label)
            view.paint(ax, values, scale)
            style.set_title(ax, f"{step:+g} SD")
    return grid


def save_traversal(
    path: PathLike,
    model: Any,
    modes: Sequence[int] | None = None,
    steps: Sequence[float] = STEPS,
    *,
    view: View | None = None,
) -> None:
    """Write the traversals of `modes` (all that were found) as one PNG, PDF or SVG picture."""
    modes = range(model.n_components_) if modes is None else modes
    figure = Figure(figsize=(12, 5 * max(len(modes), 1)), layout="constrained")
    for mode, part in zip(
        modes, figure.subfigures(max(len(modes), 1), squeeze=False)[:, 0], strict=False
    ):
        traversal(model, mode, steps, view=view, axes=part.subplots(2, len(steps)))
    with atomic(path) as partial:
        figure.savefig(partial, dpi=130)
