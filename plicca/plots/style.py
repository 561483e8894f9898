"""Colours, text and axes that all figures share. Nothing here changes matplotlib's settings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from plicca.core.errors import InputError

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
)
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW)
INK, GREY, FAINT = "#1F2933", "#7B8794", "#E4E7EB"
# Keyword arguments under which a name such as "cost_$_2020_$" is shown as it was typed.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def as_array(value: Any) -> np.ndarray:
    """An array, frame or tensor on any device as an array of floats."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    return np.asarray(value, dtype=np.float64)


def short(text: object, width: int = 40) -> str:
    """`text` on one printable line, cut in the middle since names differ at both ends.

    >>> short("left_superior_frontal_thickness", 15)
    'left_su…ickness'
    """
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    half = (width - 1) // 2
    return line if len(line) <= width else f"{line[:half]}…{line[-half:]}"


def axes_grid(given: Any, rows: int, columns: int, panel: tuple[float, float]) -> np.ndarray:
    """The axes `given` as a grid, or those of a new figure with panels of that size in inches."""
    if given is None:
        from matplotlib import pyplot

        size = (panel[0] * columns, panel[1] * rows)
        return pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]
    grid = np.asarray(given, dtype=object)
    if grid.size != rows * columns:
        raise InputError(
            f"This figure needs {rows} × {columns} axes, but {grid.size} were given; "
            "give that many, or none."
        )
    return grid.reshape(rows, columns)


def one_axes(given: Axes | None, size: tuple[float, float] = (5.0, 3.6)) -> Axes:
    """The axes `given`, or those of a new figure."""
    return axes_grid(given, 1, 1, size)[0, 0]


def label_axes(ax: Axes, x: str, y: str, *, grid: str | None = None) -> None:
    """Label a chart, open its frame, and rule it faintly along the axis `grid`."""
    ax.set_xlabel(short(x, 70), fontsize=9, **AS_TEXT)
    ax.set_ylabel(short(y, 70), fontsize=9, **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=8, color=GREY)
    if grid is not None:
        getattr(ax, f"{grid}axis").grid(True, color=FAINT, linewidth=0.7)
        ax.set_axisbelow(True)


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(short(title, 70), fontsize=10, color=INK, **AS_TEXT)


def name_rows(ax: Axes, names: Iterable[object]) -> None:
    """Put one name beside each row of a chart, the first at the top."""
    labels = [short(name) for name in names]
    ax.set_yticks(range(len(labels)), labels, **AS_TEXT)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def say(ax: Axes, message: str) -> Axes:
    """Fill a chart that has nothing to show with the reason."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    return ax


def legend_above(ax: Axes) -> None:
    """A legend in a row over the chart, where it hides nothing."""
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize=8, frameon=False, borderpad=0
    )


def colour_scale(values: Any, *, signed: bool, colours: str = "viridis") -> ScalarMappable:
    """A scale that spans `values`; if `signed`, blue to red about a white zero."""
    values = as_array(values)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if signed:
        reach = max(-low, high) or 1.0
        return ScalarMappable(Normalize(-reach, reach), "RdBu_r")
    margin = 0.0 if high > low else abs(high) / 2 or 0.5
    return ScalarMappable(Normalize(low - margin, high + margin), colours)


def colour_bar(axes: Any, scale: ScalarMappable, label: str) -> None:
    """One colour bar to the right of `axes`, as tall as the last of them is drawn."""
    last = np.ravel(axes)[-1]
    # A thin inset follows the panel when a fixed aspect shrinks it; a plain colour bar does not.
    slot = last.inset_axes((1.04, 0.0, 0.05 * min(1.0, 1.3 * last.get_data_ratio()), 1.0))
    bar = last.figure.colorbar(scale, cax=slot, ticks=MaxNLocator(4))
    bar.set_label(short(label, 50), fontsize=8, **AS_TEXT)
    bar.outline.set_visible(False)
    slot.tick_params(labelsize=8, color=GREY)
    slot.yaxis.get_offset_text().set_fontsize(8)
