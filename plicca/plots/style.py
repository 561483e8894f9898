"""Colours, text and axes that all figures share. Nothing here changes matplotlib's settings."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory
from sklearn.utils.validation import check_is_fitted

from plicca.core.arrays import as_tensor
from plicca.core.errors import InputError
from plicca.core.settings import check_number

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
INK, GREY, PALE, FAINT = "#1F2933", "#7B8794", "#B8BEC6", "#E4E7EB"
# Lines and points need a middle that shows on white.
ALONG_A_MODE = LinearSegmentedColormap.from_list("along_a_mode", [BLUE, PALE, ORANGE])
# Keyword arguments under which a name such as "cost_$_2020_$" is shown as it was typed.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def as_array(value: Any) -> np.ndarray:
    """An array, frame or tensor on any device as an array of floats."""
    return as_tensor(value, "What is drawn", torch.device("cpu")).numpy()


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
        return pyplot.subplots(rows, columns, figsize=size, layout="compressed", squeeze=False)[1]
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


def thin_labels(grid: np.ndarray) -> None:
    """Of panels with equal axes, label only those on the left and at the bottom."""
    same_scale = len({ax.get_ylim() for ax in grid.flat}) == 1
    for ax in grid[:, 1:].flat if same_scale else ():
        ax.yaxis.label.set_visible(False)
        ax.tick_params(labelleft=False)
    for ax in grid[:-1].flat:
        ax.xaxis.label.set_visible(False)
        ax.tick_params(labelbottom=False)


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Points that get smaller and fainter as they get more."""
    size, opacity = np.clip(np.array([60, 14]) / np.sqrt(len(x)), (1.2, 0.12), (5, 0.8))
    ax.plot(x, y, "o", color=BLUE, ms=size, mew=0, alpha=opacity, rasterized=len(x) > 1500)


def require_mode(model: Any, mode: int) -> None:
    """Refuse a model that is not fitted, and a mode that it did not find."""
    check_is_fitted(model)
    if model.n_components_ == 0:
        raise InputError("The model selected no column of X, so it has no mode to draw.")
    check_number("mode", mode, maximum=model.n_components_ - 1, integer=True)


def say(ax: Axes, message: str) -> Axes:
    """Fill a chart that has nothing to show with the reason."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    return ax


def legend_above(ax: Axes, columns: int = 3) -> None:
    """A legend in a row over the chart, where it hides nothing."""
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        fontsize=8,
        frameon=False,
        borderpad=0,
    )


def colour_scale(values: Any, *, signed: bool) -> ScalarMappable:
    """A scale that spans `values`; if `signed`, blue to red about a white zero."""
    values = as_array(values)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if signed:
        reach = max(-low, high) or 1.0
        return ScalarMappable(Normalize(-reach, reach), "RdBu_r")
    margin = 0.0 if high > low else abs(high) / 2 or 0.5
    return ScalarMappable(Normalize(low - margin, high + margin), "viridis")


def colour_bar(ax: Axes, scale: ScalarMappable, label: str, *, values: Any = ()) -> None:
    """A colour bar right of `ax`, pointed if some of `values` lie beyond its top."""
    # An inset follows its panel when a fixed aspect shrinks that; a plain colour bar does not.
    corner = ScaledTranslation(1, 0, cast(Affine2DBase, ax.transAxes))
    inches = ax.figure.dpi_scale_trans + corner
    place = blended_transform_factory(inches, ax.transAxes)
    slot = ax.inset_axes((0.1, 0.0, 0.1, 1.0), transform=place)
    extend = "max" if np.greater(values, scale.get_clim()[1]).any() else "neither"
    bar = ax.figure.colorbar(scale, cax=slot, ticks=MaxNLocator(4), extend=extend)
    bar.set_label(short(label, 50), fontsize=8, **AS_TEXT)
    slot.spines[:].set_visible(False)
    slot.tick_params(labelsize=8, color=GREY)
    slot.yaxis.set_offset_position("left")
    slot.yaxis.get_offset_text().set_fontsize(8)
