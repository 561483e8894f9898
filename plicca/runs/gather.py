"""`plicca gather`: one table of many runs."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from plicca.core.errors import InputError
from plicca.io import write_table
from plicca.io.ids import natural_order
from plicca.runs.folder import (
    FAILURE_FILE,
    METRICS_FILE,
    find_runs,
    flatten,
    read_json,
    read_record,
)
from plicca.runs.overrides import parse
from plicca.runs.summary import print_table, say

_BY_MODE = ("correlations", "p_values", "test_correlations", "linear_correlations")


def main(arguments: list[str]) -> None:
    """Write a row for each run: the settings in which the runs differ, and its figures."""
    folders, options = parse(arguments, {"out": None}, "gather")
    if not folders:
        raise InputError("Name the folder that holds the runs, as in plicca gather runs/sweep.")
    runs: list[Path] = []
    for folder in folders:
        if not (found := find_runs(folder)):
            raise InputError(f"There is no run in {folder}.")
        runs.extend(sorted(set(found).difference(runs), key=lambda run: natural_order(str(run))))
    out = Path(options["out"] or folders[0] / "gathered.csv").expanduser()
    if out.exists() and not out.read_bytes().startswith((b"run,status", b"run\tstatus")):
        raise InputError(f"{out} exists, and is no earlier gathered table; give another out=.")
    labels, figures = _labels(runs), pd.DataFrame([_figures(run) for run in runs])
    table = pd.concat([labels, figures], axis=1)
    write_table(table, out)
    headline = figures.filter(regex=r"^(test_)?correlations_\d|n_edges$|^n_selected").columns
    # An argument that only some of the models have says no more than the model's name.
    shared = labels[labels["status"] != "failed"].dropna(axis=1).columns
    print_table(table[[*shared, *headline]])
    say(f"Wrote {out}")


def _labels(runs: list[Path]) -> pd.DataFrame:
    records = [read_record(run) or {"settings": {}, "status": None} for run in runs]
    settings = pd.DataFrame(
        [{key: _cell(value) for key, value in record["settings"].items()} for record in records],
        dtype=object,
    )
    varied = settings.loc[:, settings.nunique() > 1].rename(columns={"model._target_": "model"})
    states = [_state(run, record["status"]) for run, record in zip(runs, records, strict=True)]
    return pd.concat([pd.DataFrame({"run": map(str, runs), "status": states}), varied], axis=1)


def _state(run: Path, recorded: str | None) -> str:
    if recorded == "finished":
        return recorded
    return "failed" if (run / FAILURE_FILE).is_file() else "unfinished"


def _figures(run: Path) -> dict[str, Any]:
    if not (run / METRICS_FILE).is_file():
        return read_json(run / FAILURE_FILE) if (run / FAILURE_FILE).is_file() else {}
    metrics = flatten(read_json(run / METRICS_FILE))
    row: dict[str, Any] = {
        key: value
        for key, value in metrics.items()
        if isinstance(value, int | float)
        and not key.startswith(("selection_frequency.", "missing."))
    }
    for key in _BY_MODE:
        row |= {f"{key}_{mode}": value for mode, value in enumerate(metrics.get(key) or [], 1)}
    if metrics.get("correlations"):
        row["sum_of_correlations"] = sum(metrics["correlations"])
        row["n_selected"] = len(metrics["selected"])
        row["selected"] = "; ".join(metrics["selected"])
    return row


def _cell(value: Any) -> Any:
    return (
        json.dumps(value, ensure_ascii=False) if value is None or isinstance(value, list) else value
    )
