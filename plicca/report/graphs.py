"""The report of one graph, or of several groups' graphs."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from plicca import plots
from plicca.core.errors import InputError
from plicca.graphs import ContinuousGraphicalModel
from plicca.graphs.edges import count_edges
from plicca.plots import style
from plicca.report.blocks import Block, Content, Picture, Section, Table, Text, new_panels
from plicca.report.results import GraphResults
from plicca.report.wording import counted, listed

_EDGES_LISTED = 500


def graph_content(results: GraphResults) -> Content:
    grouped = isinstance(results.models, Mapping)
    models = dict(results.models) if grouped else {"": results.models}
    if not models:
        raise InputError("models is empty; give a fitted graph model for at least one group.")
    models = {group: _named(model, results.names) for group, model in models.items()}
    first = next(iter(models.values()))
    continuous, names = isinstance(first, ContinuousGraphicalModel), first.node_names_
    if any(list(model.node_names_) != list(names) for model in models.values()):
        raise InputError("The groups' graphs have different nodes; write a report for each.")
    sizes = {group: results.sizes.get(group, model.n_samples_) for group, model in models.items()}
    nodes = "cell" if continuous else "node"
    edges = [_within(counted(count_edges(model), "edge"), group) for group, model in models.items()]
    finding = (
        f"Among the {comb(len(names), 2):,} pairs of {nodes}s, there are {listed(edges)}. An edge "
        f"says that two {nodes}s depend on each other, given all the others."
    )
    if not any(count_edges(model) for model in models.values()):
        finding = f"No edge was found among the {counted(len(names), nodes)}."
    facts = [(f"{len(names):,}", f"{nodes}s")]
    facts += [
        (f"{count_edges(model):,}", _within("edges", group)) for group, model in models.items()
    ]
    sections = [Section("Graph", _pictures(models, results.axis_label, continuous)), _edges(models)]
    if len(models) > 1:
        sections.append(_comparison(models))
    methods = _describe(models)
    if len(models) > 1:
        methods.append("Each group was fitted on its own, and their differences were not tested.")
    methods += [_fit(model, group, sizes[group]) for group, model in models.items()]
    return Content(
        "Continuous graphical model" if continuous else "Functional graphical lasso",
        finding,
        facts,
        sections,
        methods,
        None if None in sizes.values() else sum(sizes.values()),
        {_within("the model", group): model for group, model in models.items()},
    )


def _within(text: str, group: object) -> str:
    return text if group == "" else f"{text} ({group})"


def _named(model: Any, names: Sequence[str] | None) -> Any:
    check_is_fitted(model)
    if names is None:
        return model
    if len(names) != len(model.adjacency_):
        raise InputError(
            f"names has {len(names)} entries, but the graph has {len(model.adjacency_)} nodes; "
            "give one for each."
        )
    renamed = copy(model)
    renamed.node_names_ = np.array([str(name) for name in names], dtype=object)
    return renamed


def _pictures(models: Mapping[str, Any], label: str, continuous: bool) -> list[Block]:
    width = 5.3 if len(models) > 1 else 6.4

    def each(plot: Any, height: float) -> Figure:
        figure, axes = new_panels(len(models), 2, (width, height))
        for ax, (group, model) in zip(axes, models.items(), strict=True):
            plot(model, ax=ax)
            above_legend = 6 if ax.get_legend() is None else 20
            ax.set_title(style.short(group), fontsize=10, pad=above_legend, **style.AS_TEXT)
        return figure

    graph, axes = new_panels(len(models), 2, (width, 0.87 * width))
    if "" in models:
        plots.plot_graph(models[""], axes[0])
    else:
        plots.plot_graphs(models, axes)
    strengths = each(partial(plots.plot_strengths, label=label), 0.87 * width)
    caption = "The strength of every pair." + continuous * " Dots mark the edges."
    caption += (len(models) > 1) * " Each panel has its own colour scale."
    figures = [
        (graph, "Graph", "Darker and thicker edges are stronger."),
        (strengths, "Strengths", caption),
    ]
    if continuous:
        caption = "A gap at the threshold would show that the edges stand clear of other pairs."
        figures.append((each(plots.plot_log_norms, 3.2), "Threshold", caption))
    return [Picture.of(*figure, "in sample") for figure in figures]


def _edges(models: Mapping[str, Any]) -> Section:
    blocks: list[Block] = []
    for group, model in models.items():
        edges = model.edges()
        if edges.empty:
            blocks.append(Text(f"{_within('No edge was found', group)}."))
            continue
        rows = [
            [one, other, f"{strength:.3g}", *(f"{p:.0%}" for p in probability)]
            for one, other, strength, *probability in edges.head(_EDGES_LISTED).to_numpy()
        ]
        header = ["One end", "Other end", "Strength", "Share of subsamples"][: edges.shape[1]]
        which = "The" if len(rows) == len(edges) else f"The {len(rows)} strongest of the"
        caption = _within(f"{which} {counted(len(edges), 'edge')}", group)
        blocks.append(Table(caption, header, rows, words=(0, 1)))
    return Section("Edges", blocks)


def _comparison(models: Mapping[str, Any]) -> Section:
    rows = []
    for (one, first), (other, second) in combinations(models.items(), 2):
        a, b = np.triu(first.adjacency_), np.triu(second.adjacency_)
        counts = (f"{part.sum():,}" for part in (a & b, a & ~b, b & ~a))
        rows.append([str(one), str(other), *counts])
    header = ["First group", "Second group", "In both", "Only in the first", "Only in the second"]
    note = (
        "These counts are no test. An edge near the limit of detection can show in one group "
        "alone by chance, and a larger group shows more edges."
    )
    return Section("Groups", [Table("Edges shared", header, rows, note, words=(0, 1))])


def _describe(models: Mapping[str, Any]) -> list[str]:
    """The method once if all groups share it, and else for each group."""
    texts = {
        group: _continuous(model) if isinstance(model, ContinuousGraphicalModel) else _lasso(model)
        for group, model in models.items()
    }
    if len(set(texts.values())) == 1:
        return list(texts.values())[:1]
    return [f"Group {group}: {text}" for group, text in texts.items()]


def _continuous(model: Any) -> str:
    cells = "equal cells" if model.cells is None else "given cells"
    ridge = "chosen by cross-validation" if model.ridge == "auto" else "fixed in advance"
    threshold = "fixed in advance"
    if model.threshold == "auto":
        threshold = "chosen from the strengths, above what chance alone gives"
    return (
        f"We cut the domain into {len(model.adjacency_):,} {cells} and inverted their block "
        f"correlation operator (Waghmare 2023), with a ridge {ridge}. A pair's strength is the "
        "operator norm of its block of the inverse, scaled into a partial correlation. Cells were "
        f"joined where it exceeded a threshold {threshold}."
    )


def _lasso(model: Any) -> str:
    ridge = "chosen from the data" if model.ridge == "auto" else "fixed in advance"
    penalty = "fixed in advance"
    if model.n_edges is not None:
        penalty = f"chosen to give {counted(model.n_edges, 'edge')}"
    elif model.penalty == "auto":
        penalty = (
            f"chosen by stability selection on {model.n_subsamples} subsamples, and allowed no "
            "more edges than the data support against chance, nor a mean degree above "
            f"{model.max_mean_degree:g}"
        )
    return (
        "We fitted the functional graphical lasso (Waghmare 2023) to the block correlation "
        f"operator of {counted(len(model.adjacency_), 'node')}, with a ridge {ridge}. The penalty "
        f"was {penalty}. Nodes were joined where their block of the precision operator is not "
        "zero, and an edge's strength is the Frobenius norm of that block."
    )


def _fit(model: Any, group: str, size: int | None) -> str:
    rows = "a given covariance" if size is None else counted(size, "observation")
    if isinstance(model, ContinuousGraphicalModel):
        tuned = f"the threshold {model.threshold_:.3g}"
    else:
        tuned = f"the penalty {model.penalty_:.3g} (optimality gap at most {model.gap_:.1g})"
    return (
        f"{_within(f'With {rows}', group)}, the ridge was {model.ridge_:.3g} and {tuned}, which "
        f"gave {counted(count_edges(model), 'edge')}."
    )
