"""The parts of a page. They hold plain text, which the template escapes."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, ClassVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_CSS_PIXELS_PER_INCH = 104
_PAGE_INCHES = 11


@dataclass
class Text:
    """A paragraph. Its `tone` is "plain", "paper", "source", or "absent" if not computed."""

    kind: ClassVar[str] = "text"
    text: str
    tone: str = "plain"


@dataclass
class Table:
    """Rows of text. Long or `folded` tables open on a click; the columns `words` are flush left."""

    kind: ClassVar[str] = "table"
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    folded: bool = False
    words: Sequence[int] = (0,)


@dataclass
class Picture:
    """A figure as a data address. `basis` says which rows it rests on, such as "in sample"."""

    kind: ClassVar[str] = "picture"
    title: str
    caption: str
    basis: str
    source: str
    width: int

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str, basis: str = "") -> "Picture":
        """`figure` as SVG, which stays sharp in a paper and, inside <img>, can run nothing."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=raster_resolution(figure), metadata={"Date": None})
        return cls(title, caption, basis, data_address(buffer, "image/svg+xml"), css_width(figure))


@dataclass
class Slider:
    """One picture for each of `labels`, of which a slider shows one."""

    kind: ClassVar[str] = "slider"
    title: str
    caption: str
    basis: str
    sources: Sequence[str]
    labels: Sequence[str]
    width: int


Block = Text | Table | Picture | Slider


@dataclass
class Section:
    title: str
    blocks: list[Block]


@dataclass
class Content:
    """What one kind of model adds to the page. `facts` are pairs of a figure and its meaning."""

    kind: str
    finding: str
    facts: list[tuple[str, str]]
    sections: list[Section]
    methods: list[str]
    n_subjects: int | None
    models: dict[str, Any]
    unit: str = "subjects"


def new_figure(
    rows: int, columns: int, panel: tuple[float, float], **grid: Any
) -> tuple[Figure, np.ndarray]:
    """A figure that pyplot does not know of, and its grid of axes."""
    figure = Figure((columns * panel[0], rows * panel[1]), layout="compressed", facecolor="white")
    FigureCanvasAgg(figure)
    return figure, figure.subplots(rows, columns, squeeze=False, **grid)


def new_panels(
    count: int, most_in_a_row: int, panel: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in as few and as even rows as will hold them."""
    rows = ceil(count / most_in_a_row)
    figure, grid = new_figure(rows, ceil(count / rows), panel)
    for ax in grid.flat[count:]:
        ax.set_visible(False)
    return figure, list(grid.flat[:count])


def panels_of_y(count: int, panel: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    """Panels side by side, or one above the other and as wide as the page if they are wide."""
    width, height = panel
    if width < 2.5 * height:
        return new_figure(1, count, (min(width, _PAGE_INCHES / count), height))
    zoom = min(_PAGE_INCHES / width, 1.4)
    return new_figure(count, 1, (zoom * width, zoom * height))


def data_address(buffer: io.BytesIO, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def raster_resolution(figure: Figure) -> float:
    """Dots per inch for pixels: sharp at the size shown, and no larger than the page needs."""
    return min(150, 1500 / figure.get_figwidth())


def css_width(figure: Figure) -> int:
    return round(figure.get_figwidth() * _CSS_PIXELS_PER_INCH)
