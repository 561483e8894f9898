"""The frames of a traversal's slider."""

import io
from typing import Any

import numpy as np
from PIL import Image

from plicca.plots import View, style
from plicca.plots.targets import single_size
from plicca.plots.traversals import step_name, traversal_series
from plicca.report.blocks import Slider, css_width, data_address, panels_of_y, raster_resolution

_STEPS = np.linspace(-2, 2, 9).tolist()


def traversal_slider(model: Any, mode: int, view: View, caption: str) -> Slider:
    """Y along `mode` and its difference from the mean, on scales that no frame changes."""
    view, both = traversal_series(model, mode, _STEPS, view)
    mean = both[0].stack[_STEPS.index(0)]
    figure, grid = panels_of_y(2, single_size(view, mean))
    figure.set_dpi(raster_resolution(figure))
    for ax, series in zip(grid.flat, both, strict=True):
        view.prepare(ax, mean, series.scale, series.label)
        style.set_title(ax, series.title)
        if not view.is_chart:
            style.colour_bar(ax, series.scale, series.label, values=series.stack)
    if view.is_chart:
        view.paint(grid[0, 0], mean, both[0].scale, style.PALE)
    style.thin_labels(grid)

    # Text and layout cost far more than the data, so they are drawn once and the frames on top.
    canvas: Any = figure.canvas
    for ax in grid.flat:
        ax.title.set_alpha(0)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    sources = []
    for index, step in enumerate(_STEPS):
        canvas.restore_region(background)
        for ax, series in zip(grid.flat, both, strict=True):
            ax.title.set(text=f"{series.title} at {step_name(step)}", alpha=1)
            ax.draw_artist(ax.title)
            colour = style.ORANGE if step > 0 else style.BLUE if step < 0 else style.GREY
            for artist in view.paint(ax, series.stack[index], series.scale, colour):
                ax.draw_artist(artist)
                artist.remove()
        buffer = io.BytesIO()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        picture.save(buffer, "webp", quality=80, method=1)
        sources.append(data_address(buffer, "image/webp"))
    labels = [step_name(step) for step in _STEPS]
    title = f"Traversal of mode {mode + 1}"
    return Slider(title, caption, "fitted model", sources, labels, css_width(figure))
