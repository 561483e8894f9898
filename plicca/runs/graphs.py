"""The run of a graph model: one graph, or one for each class of `data.labels` beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from plicca.core.errors import InputError
from plicca.core.files import MODEL_FILE
from plicca.graphs import FunctionalGraphicalLasso
from plicca.graphs.edges import count_edges
from plicca.io import CurveData, write_table
from plicca.runs.inputs import curve_data
from plicca.runs.job import Job
from plicca.runs.settings import Settings, build_model

_EVERYONE = "all subjects"
_MOST_CLASSES = 12


def prepare(settings: Settings) -> tuple[CurveData, Any]:
    """The curves and the unfitted model."""
    data, model = curve_data(settings, unused=("groups",)), build_model(settings)
    if data.values is None:
        raise InputError(
            "A graph needs all curves on one grid of times, and those of data.y are too irregular; "
            "round the times, or use model=completion."
        )
    if isinstance(model, FunctionalGraphicalLasso) and data.values.ndim == 2:
        raise InputError(
            "model=functional_glasso takes several curves for each subject, but data.y holds one; "
            "give a file for each node, data.nodes for a long table, or data.shape=[NODES,TIMES]."
        )
    if data.labels is not None and len(classes := set(data.labels)) > _MOST_CLASSES:
        raise InputError(
            f"data.labels has {len(classes)} classes, and each would get a graph of its own; "
            f"name a column with at most {_MOST_CLASSES}."
        )
    return data, model


def work(job: Job, data: CurveData, unfitted: Any) -> dict[str, Any]:
    """Fit, write the results and return the figures for metrics.json."""
    from plicca.report import GraphResults

    labels = np.array([] if data.labels is None else data.labels, dtype=str)
    rows: dict[str, Any] = {str(name): labels == name for name in np.unique(labels)}
    files = {name: Path("models", f"{k}.safetensors") for k, name in enumerate(rows, 1)}
    shown = list(rows) or [_EVERYONE]
    rows[_EVERYONE], files[_EVERYONE] = np.full(len(data.ids), True), Path(MODEL_FILE)
    # Classes come first, since one that is too small is refused.
    models = {name: _fitted(job, data, unfitted, name, rows[name], files[name]) for name in rows}
    sizes = {name: int(chosen.sum()) for name, chosen in rows.items()}

    edges = pd.concat({name: model.edges() for name, model in models.items()}, names=["graph"])
    write_table(edges.reset_index(level="graph"), job.path / "edges.csv")
    weights = pd.concat({name: _pairs(model) for name, model in models.items()}, names=["graph"])
    write_table(weights.reset_index(level="graph"), job.path / "weights.csv")
    subjects = {"id": data.ids, "graph": _EVERYONE if data.labels is None else labels}
    write_table(pd.DataFrame(subjects), job.path / "scores.csv")
    for name, model in models.items():
        nodes = pd.Index(model.node_names_, name="node")
        ending = "" if name == _EVERYONE else f"_{files[name].stem}"
        table = pd.DataFrame(model.strength_, nodes, nodes)
        write_table(table, job.path / "maps" / f"strength{ending}.csv", index=True)
    side_by_side = {name: models[name] for name in shown}
    axis = job.settings["axes"]["time"] or "Time"
    _draw(job.path / "figures", side_by_side, axis)
    job.write_report(GraphResults(side_by_side, sizes=sizes, axis_label=axis), data)
    graphs = [
        {
            "graph": name,
            "n_subjects": sizes[name],
            **_figures(model),
            "file": files[name].as_posix(),
        }
        for name, model in models.items()
    ]
    return {**_figures(models[_EVERYONE]), "graphs": graphs}


def _fitted(job: Job, data: CurveData, unfitted: Any, name: str, rows: Any, file: Path) -> Any:
    def fit(model: Any) -> None:
        assert data.values is not None
        named = (
            {"node_names": data.node_names} if isinstance(model, FunctionalGraphicalLasso) else {}
        )
        try:
            model.fit(data.values[rows], times=data.times, **named)
        except InputError as error:
            where = "" if name == _EVERYONE else f"For the class {name!r} of data.labels: "
            raise InputError(f"{where}{error}") from None

    return job.fitted(clone(unfitted), fit, file, f"Fitting the graph of {name}")


def _pairs(model: Any) -> pd.DataFrame:
    """A row for each pair of nodes, joined or not."""
    names = np.array(model.node_names_, dtype=object)
    pairs = np.triu_indices(len(names), 1)
    return pd.DataFrame(
        {
            "first": names[pairs[0]],
            "second": names[pairs[1]],
            "selected": model.adjacency_[pairs],
            "strength": model.strength_[pairs],
        }
    )


def _figures(model: Any) -> dict[str, Any]:
    settings = [name for name in ("penalty", "threshold", "ridge") if hasattr(model, f"{name}_")]
    return {
        "n_nodes": len(model.adjacency_),
        "n_edges": count_edges(model),
        **{name: getattr(model, f"{name}_") for name in settings},
    }


def _draw(folder: Path, models: dict[str, Any], axis: str) -> None:
    from plicca.plots import graphs, style
    from plicca.runs.pictures import picture

    with picture(folder / "graph.png", (6.5 * len(models), 6)) as figure:
        graphs.plot_graphs(models, figure.subplots(1, len(models), squeeze=False)[0])
    with picture(folder / "strengths.png", (5.6 * len(models), 8)) as figure:
        grid = figure.subplots(2, len(models), squeeze=False, height_ratios=[3, 2])
        for (name, model), (above, below) in zip(models.items(), grid.T, strict=True):
            style.set_title(graphs.plot_strengths(model, above, label=axis), name)
            graphs.plot_log_norms(model, below)
