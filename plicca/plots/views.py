"""What draws one Y: the base of all views, and the views that are charts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from plicca.core.errors import InputError
from plicca.plots import style
from plicca.plots.style import as_array


@dataclass(eq=False)
class View(ABC):
    """How one subject's Y, or a pattern of its shape, is drawn on one axes.

    `label` names the quantity, as in "Thickness (mm)". What stays the same between the frames of
    an animation is drawn by `prepare`, and the rest by `paint`.
    """

    label: str = field(default="Value", kw_only=True)
    # Charts show several Y on one axes in different colours; pictures need an axes for each.
    is_chart: ClassVar[bool] = True

    def size(self, values: np.ndarray) -> tuple[float, float]:
        """A good width and height for one panel, in inches."""
        return 5.2, 3.4

    def focus(self, pattern: np.ndarray) -> "View":
        """A view of the part where `pattern` is strongest, if not all of Y can be shown."""
        return self

    def scale(self, values: np.ndarray, *, signed: bool) -> ScalarMappable:
        """The range, and the colours, for a stack of Y along the first axis."""
        return style.colour_scale(values, signed=signed)

    def difference(self, change: np.ndarray) -> tuple[np.ndarray, str]:
        """Differences between Y in the unit in which they are drawn, and a label for them."""
        return change, "Difference"

    def band(self, ax: Axes, low: np.ndarray, high: np.ndarray) -> None:  # noqa: B027
        """Draw an interval around each value, where the view has room for it."""

    @abstractmethod
    def prepare(self, ax: Axes, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        """Set the limits, ticks and labels for Y shaped like `values`."""

    @abstractmethod
    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = style.BLUE
    ) -> Sequence[Artist]:
        """Draw `values`, and return what was drawn."""


def require_count(what: str, given: int, needed: int, of: str) -> None:
    """Refuse a view that describes another Y than the one drawn."""
    if given != needed:
        raise InputError(
            f"The view has {given} {what}, but Y has {needed} {of}; give one for each."
        )


def strongest(values: np.ndarray, limit: int) -> np.ndarray:
    """The places of the `limit` values furthest from zero, from the highest to the lowest."""
    values = np.nan_to_num(values.ravel())
    places = np.argsort(-np.abs(values), kind="stable")[:limit]
    return places[np.argsort(-values[places], kind="stable")]


def _padded(scale: ScalarMappable) -> tuple[float, float]:
    low, high = scale.get_clim()
    return low - 0.05 * (high - low), high + 0.05 * (high - low)


def _prepare_profile(ax: Axes, scale: ScalarMappable, along: str, label: str) -> None:
    style.label_axes(ax, along, label, grid="y")
    low, high = _padded(scale)
    ax.set_ylim(low, high)
    if low < 0 < high:
        ax.axhline(0, color=style.GREY, linewidth=0.8)


@dataclass(eq=False)
class VertexView(View):
    """Many values with no geometry, such as vertices with no mesh, as points in their order."""

    along: str = "Vertex"

    def prepare(self, ax: Axes, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        _prepare_profile(ax, scale, self.along, label)
        ax.set_xlim(-0.5 - 0.01 * values.size, 1.01 * values.size - 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))

    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = style.BLUE
    ) -> Sequence[Artist]:
        size = float(np.clip(50 / np.sqrt(values.size), 1, 5))
        many = values.size > 1000
        return ax.plot(
            values.ravel(), "o", markersize=size, markeredgewidth=0, color=colour, rasterized=many
        )


@dataclass(eq=False)
class TableView(View):
    """Named columns `(q,)`, one in each row of the chart.

    Of more than `limit` columns, those where the pattern is strongest are shown. Where columns
    have different units, give their standard deviations as `spread` to draw differences in those.
    """

    names: Sequence[str] | None = None
    limit: int = 30
    spread: Any = None
    shown: np.ndarray | None = field(default=None, kw_only=True, repr=False)

    def size(self, values: np.ndarray) -> tuple[float, float]:
        return 5.6, 1.3 + 0.15 * len(self._pick(values))

    def focus(self, pattern: np.ndarray) -> View:
        if pattern.size <= self.limit or self.shown is not None:
            return self
        return replace(self, shown=strongest(pattern, self.limit))

    def difference(self, change: np.ndarray) -> tuple[np.ndarray, str]:
        if self.spread is None:
            return super().difference(change)
        spread = as_array(self.spread)
        return change / np.where(spread > 0, spread, np.inf), "Difference (column SDs)"

    def band(self, ax: Axes, low: np.ndarray, high: np.ndarray) -> None:
        low, high = self._pick(low), self._pick(high)
        ax.hlines(np.arange(len(low)), low, high, color=style.GREY, linewidth=1.2, zorder=1.9)

    def scale(self, values: np.ndarray, *, signed: bool) -> ScalarMappable:
        return style.colour_scale([self._pick(row) for row in values], signed=signed)

    def prepare(self, ax: Axes, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        names = [f"y{j}" for j in range(values.size)] if self.names is None else self.names
        require_count("names", len(names), values.size, "columns")
        shown = self._pick(np.asarray(names, dtype=object))
        some = len(shown) < len(names)
        rows = f"{len(shown)} of the {len(names)} columns of Y" if some else "Column of Y"
        style.label_axes(ax, label, rows, grid="y")
        style.name_rows(ax, shown)
        ax.tick_params(axis="y", labelsize=7.5)
        low, high = _padded(scale)
        ax.set_xlim(low, high)
        ax.xaxis.set_major_locator(MaxNLocator(5))
        if low < 0 < high:
            ax.axvline(0, color=style.GREY, linewidth=0.8)

    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = style.BLUE
    ) -> Sequence[Artist]:
        picked = self._pick(values)
        return ax.plot(picked, range(len(picked)), "o", markersize=4.5, color=colour)

    def _pick(self, values: np.ndarray) -> np.ndarray:
        return values.ravel() if self.shown is None else values.ravel()[self.shown]


@dataclass(eq=False)
class CurveView(View):
    """Curves and spectra `(times,)`, or `(times, k)` with a style of line for each component."""

    times: Any = None
    along: str = "Time"

    def prepare(self, ax: Axes, values: np.ndarray, scale: ScalarMappable, label: str) -> None:
        along = self.along if self.times is not None else f"{self.along} (index)"
        _prepare_profile(ax, scale, along, label)
        times = self._times(values)
        if len(times) > 1:
            ax.set_xlim(times.min(), times.max())

    def paint(
        self, ax: Axes, values: np.ndarray, scale: ScalarMappable, colour: Any = style.BLUE
    ) -> Sequence[Artist]:
        times = self._times(values)
        order = times.argsort()
        lines = ax.plot(times[order], values.reshape(len(times), -1)[order], color=colour)
        for component, line in enumerate(lines):
            line.set_linestyle(("-", "--", ":", "-.")[component % 4])
        return lines

    def band(self, ax: Axes, low: np.ndarray, high: np.ndarray) -> None:
        times = self._times(low)
        order = times.argsort()
        for edges in np.stack([low, high]).reshape(2, len(times), -1)[:, order].transpose(2, 0, 1):
            ax.fill_between(times[order], *edges, color=style.FAINT, linewidth=0)

    def _times(self, values: np.ndarray) -> np.ndarray:
        times = np.arange(len(values)) if self.times is None else as_array(self.times)
        require_count("times", len(times), len(values), "points")
        return times
