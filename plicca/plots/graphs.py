"""Figures of a fitted `ContinuousGraphicalModel` or `FunctionalGraphicalLasso`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.utils.validation import check_is_fitted

from plicca.core.errors import InputError
from plicca.graphs.edges import count_edges
from plicca.plots.style import (
    AS_TEXT,
    BLUE,
    FAINT,
    INK,
    ORANGE,
    PALE,
    as_array,
    axes_grid,
    colour_bar,
    label_axes,
    legend_above,
    one_axes,
    say,
    set_title,
    short,
)

_MOST_NAMES = 100


def plot_strengths(model: Any, ax: Axes | None = None, *, label: str = "Time") -> Axes:
    """The matrix of strengths, with dots above any threshold. `label` names an interval's axis."""
    check_is_fitted(model)
    ax = one_axes(ax, (6.4, 5.4))
    scale = _strength_scale([model], "viridis")
    ends = _matrix_axes(ax, model, label)
    strengths = np.ma.masked_array(model.strength_, np.eye(len(model.strength_), dtype=bool))
    ax.pcolormesh(
        ends, ends, strengths, cmap=scale.cmap, vmin=0, vmax=scale.get_clim()[1], rasterized=True
    )
    if hasattr(model, "threshold_"):
        centres = (ends[:-1] + ends[1:]) / 2
        size = min(4, 80 / len(centres))
        dots = centres[np.argwhere(model.adjacency_)].T
        ax.plot(*dots, "o", ms=size, mfc="white", mec=INK, mew=size / 8)
    colour_bar(ax, scale, "Strength")
    return ax


def plot_graph(model: Any, ax: Axes | None = None, *, positions: Any = None) -> Axes:
    """The named nodes and their edges, darker and thicker where stronger.

    Nodes lie at `positions`: (nodes, 2), or a dict from each name to its (x, y). By default they
    lie on a circle, with joined nodes close together. The cells of an image lie at their centres.
    """
    check_is_fitted(model)
    return _draw_graph(model, one_axes(ax, (6.6, 5.6)), positions, [model])


def _draw_graph(model: Any, ax: Axes, positions: Any, peers: list[Any]) -> Axes:
    """One graph, with the layout and the colour scale that it shares with `peers`."""
    places, on_circle = _places(model, positions, peers)
    scale = _strength_scale(peers, ListedColormap(colormaps["Blues"](np.linspace(0.25, 1))))
    pairs = np.argwhere(np.triu(model.adjacency_))
    strengths = model.strength_[tuple(pairs.T)]
    order = strengths.argsort()
    lines = [_arc(*places[pair]) if on_circle else places[pair] for pair in pairs[order]]
    widths = 0.4 + 1.8 * strengths[order] / scale.get_clim()[1]
    ax.add_collection(LineCollection(lines, colors=scale.to_rgba(strengths[order]), lw=widths))
    ax.plot(*places.T, "o", color=INK, ms=min(5, 250 / len(places)))
    _name_nodes(ax, model.node_names_, places, on_circle)
    ax.set_aspect("equal")
    ax.margins(0.1)
    if on_circle:
        reach = 1.08 + 0.045 * max(len(short(name, 16)) for name in model.node_names_)
        ax.set(xlim=(-reach, reach), ylim=(-reach, reach))
    ax.set_axis_off()
    set_title(ax, _edge_count(model))
    colour_bar(ax, scale, "Strength")
    return ax


def plot_graphs(models: Mapping[Any, Any], ax: Any = None, *, positions: Any = None) -> np.ndarray:
    """The graphs of named groups side by side, on one colour scale; `ax` is one for each."""
    _require_models(list(models.values()))
    row = axes_grid(ax, 1, len(models), (6.6, 5.6))[0]
    for panel, (name, model) in zip(row, models.items(), strict=True):
        _draw_graph(model, panel, positions, list(models.values()))
        set_title(panel, f"{short(name)}: {_edge_count(model)}")
    return row


def plot_log_norms(model: Any, ax: Axes | None = None) -> Axes:
    """The histogram of the pairs' log strengths, with the threshold where the model has one."""
    check_is_fitted(model)
    ax = one_axes(ax)
    label_axes(ax, "log₁₀ strength", "Pairs", grid="y")
    shown = np.triu(model.strength_, 1) > 0
    if not shown.any():
        return say(ax, "Every strength is zero")
    logs, joined = np.log10(model.strength_[shown]), model.adjacency_[shown]
    parts: dict[str, Any] = {"color": [PALE, BLUE], "label": ["Not joined", "Joined"]}
    ax.hist([logs[~joined], logs[joined]], bins=40, stacked=True, **parts)
    if getattr(model, "threshold_", 0) > 0:
        ax.axvline(np.log10(model.threshold_), color=ORANGE, ls="--", label="Threshold")
    legend_above(ax)
    return ax


def plot_resolutions(models: Sequence[Any], ax: Axes | None = None, *, label: str = "Time") -> Axes:
    """The graphs of one interval at several resolutions, the finer drawn over the coarser.

    Each cell counts as joined to itself. `models` come from `fit_resolutions`.
    """
    _require_models(models)
    if any(_boundaries(model) is None for model in models):
        raise InputError(
            "models must cut an interval into equal cells to be overlaid; "
            "draw other partitions side by side with plot_graphs."
        )
    ax = one_axes(ax, (6.4, 5.2))
    ordered = sorted(models, key=lambda model: len(model.adjacency_))
    colours = colormaps["YlGnBu"](np.linspace(1, 0.25, len(ordered))[::-1])
    for model, colour in zip(ordered, colours, strict=True):
        ends = _matrix_axes(ax, model, label)
        joined = np.ma.masked_equal(model.adjacency_ + np.eye(len(ends) - 1), 0)
        ax.pcolormesh(ends, ends, joined, cmap=ListedColormap([colour]), rasterized=True)
    names = [f"{len(model.adjacency_)} cells" for model in ordered]
    patches = [Patch(color=colour) for colour in colours]
    ax.legend(patches, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
    ax.set_facecolor("white")
    return ax


def _require_models(models: Sequence[Any]) -> None:
    if not len(models):
        raise InputError("models is empty; give at least one fitted model.")
    for model in models:
        check_is_fitted(model)


def _boundaries(model: Any) -> np.ndarray | None:
    return getattr(model, "boundaries_", None)


def _edge_count(model: Any) -> str:
    count = count_edges(model)
    cap = " (set by the cap, not the data)" if getattr(model, "capped_", False) else ""
    return f"{count or 'no'} edge{'' if count == 1 else 's'}{cap}"


def _strength_scale(models: Sequence[Any], colours: Any) -> ScalarMappable:
    top = max(float(np.triu(model.strength_, 1).max()) for model in models)
    return ScalarMappable(Normalize(0, top or 1), colours)


def _matrix_axes(ax: Axes, model: Any, label: str) -> np.ndarray:
    """Label a square chart by time or by name, and give the ends of its cells."""
    ends = _boundaries(model)
    if ends is None:
        count = len(model.node_names_)
        ends, label = np.arange(count + 1) - 0.5, "Cell" if hasattr(model, "cells_") else "Node"
        ticks = np.arange(0, count, -(-count // 64))
        names = [short(name, 16) for name in model.node_names_[ticks]]
        label_axes(ax, label, label)
        size = min(8, 290 / len(ticks))
        ax.set_xticks(ticks, names, rotation=90, fontsize=size, **AS_TEXT)
        ax.set_yticks(ticks, names, fontsize=size, **AS_TEXT)
    else:
        label_axes(ax, label, label)
    ax.set(xlim=(ends[0], ends[-1]), ylim=(ends[-1], ends[0]), aspect="equal", facecolor=FAINT)
    return ends


def _places(model: Any, positions: Any, peers: list[Any]) -> tuple[np.ndarray, bool]:
    names = model.node_names_
    if positions is None and np.ndim(getattr(model, "cells_", 0)) == 2:
        centres = [np.argwhere(model.cells_ == cell).mean(0) for cell in range(len(names))]
        return np.array(centres)[:, ::-1] * [1, -1], False
    if positions is None:
        angles = 2 * np.pi * (_seats(model, peers) + 0.5) / len(names)
        return np.column_stack([np.sin(angles), np.cos(angles)]), True
    if isinstance(positions, Mapping):
        by_name = {str(name): place for name, place in positions.items()}
        if missing := [name for name in names if name not in by_name]:
            raise InputError(f"positions has no place for the node {missing[0]!r}; add one.")
        positions = [by_name[name] for name in names]
    places = as_array(positions)
    if places.shape != (len(names), 2):
        raise InputError(f"positions has shape {places.shape}; give ({len(names)}, 2).")
    return places, False


def _seats(model: Any, peers: list[Any]) -> np.ndarray:
    """Each node's turn round the circle. Cells keep their order, and other nodes are clustered."""
    names = model.node_names_
    alike = [peer.strength_ for peer in peers if np.array_equal(peer.node_names_, names)]
    strengths = np.sum(alike, axis=0)[np.triu_indices(len(names), 1)]
    if hasattr(model, "cells_") or not strengths.any():
        return np.arange(len(names))
    tree = linkage(strengths.max() - strengths, "average", optimal_ordering=True)
    return leaves_list(tree).argsort()


def _arc(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """A curve that bends towards the centre, so that edges between neighbours show."""
    middle = (start + end) / 2 * max(0.9 - float(np.linalg.norm(start - end)) / 2, 0)
    share = np.linspace(0, 1, 24)[:, None]
    return (1 - share) ** 2 * start + 2 * share * (1 - share) * middle + share**2 * end


def _name_nodes(ax: Axes, names: np.ndarray, places: np.ndarray, on_circle: bool) -> None:
    stride = -(-len(names) // _MOST_NAMES)
    text = {"fontsize": min(8, 520 * stride / len(names)), "color": INK, **AS_TEXT}
    for name, (x, y) in zip(names[::stride], places[::stride], strict=True):
        if on_circle:
            angle = np.degrees(np.arctan2(y, x)) + 180 * (x < 0)
            turned = {"rotation": angle, "rotation_mode": "anchor", "va": "center", **text}
            ax.text(1.04 * x, 1.04 * y, short(name, 16), ha="right" if x < 0 else "left", **turned)
        else:
            ax.annotate(short(name, 16), (x, y), (3, 4), textcoords="offset points", **text)
