"""The run of a covariance completion."""

from typing import Any

import numpy as np
import pandas as pd

from plicca.completion import Curves
from plicca.core.errors import InputError
from plicca.io import CurveData, write_table
from plicca.runs.inputs import curve_data
from plicca.runs.job import Job
from plicca.runs.settings import Settings, build_model
from plicca.runs.tables import numbered_columns


def prepare(settings: Settings) -> tuple[CurveData, Any]:
    """The curves and the unfitted model."""
    return curve_data(settings, unused=("labels", "groups")), build_model(settings)


def work(job: Job, data: CurveData, unfitted: Any) -> dict[str, Any]:
    """Fit, write the results and return the figures for metrics.json."""
    from plicca import plots
    from plicca.report import CompletionResults
    from plicca.runs.pictures import picture

    curves = as_curves(data)
    data.layout.save(job.path)
    model = job.fitted(unfitted, lambda model: model.fit(curves))
    scores = numbered_columns("component", model.transform(curves))
    components = numbered_columns("component", model.components_.T)
    grid = model.grid_
    write_table(pd.DataFrame({"id": data.ids, **scores}), job.path / "scores.csv")
    write_table(
        pd.DataFrame({"time": grid, "mean": model.mean_, **components}), job.path / "weights.csv"
    )
    write_table(predictions(model, curves, data.ids), job.path / "predictions.csv")
    covariance = pd.DataFrame(model.covariance_, pd.Index(grid, name="time"), grid)
    write_table(covariance, job.path / "maps" / "covariance.csv", index=True)

    given, axes = data.layout.settings, job.settings["axes"]
    # The columns of a long table name the axes.
    time = str(axes["time"] or (given.value and given.times) or "Time")
    value = str(axes["value"] or given.value or "Value")
    with picture(job.path / "figures" / "covariance.png", (5.6, 4.5)) as figure:
        plots.plot_covariance(model, time_label=time, ax=figure.subplots())
    with picture(job.path / "figures" / "curves.png", (7, 4.5)) as figure:
        plots.plot_curves(model, curves, time_label=time, value_label=value, ax=figure.subplots())
    job.write_report(CompletionResults(model, curves, time_label=time, value_label=value), data)
    return {
        "n_visits": len(curves.time),
        "share_of_covariance_completed": 1 - model.domain_.mean(),
        "noise_variance": model.noise_variance_,
        "variance_share_of_component_1": model.explained_variance_ratio_[0],
        "explained_variance_ratio": model.explained_variance_ratio_,
        "intervals": model.intervals_,
    }


def as_curves(data: CurveData) -> Curves:
    """One curve for each subject, in the order of `data.ids`."""
    if data.long is not None:
        return Curves.from_long(*data.long)
    if data.values is None or data.values.ndim != 2:
        raise InputError(
            "model=completion takes one curve for each subject, but data.y holds several; "
            "give a table or an array (subjects, times), or a long table with data.value=."
        )
    return Curves.from_array(data.values, data.times)


def predictions(model: Any, curves: Curves, ids: list[str]) -> pd.DataFrame:
    """A row for each subject and time of the grid: the expected value and a new visit's spread."""
    mean, deviation = model.predict(curves, return_std=True)
    places = {"id": np.repeat(ids, len(model.grid_)), "time": np.tile(model.grid_, len(ids))}
    return pd.DataFrame({**places, "mean": mean.ravel(), "sd": deviation.ravel()})
