"""`plicca apply`: new subjects' scores from a saved model."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.io import DataSettings, Layout, read_curves, read_study, write_table
from plicca.io.columns import some
from plicca.runs import tables
from plicca.runs.completion import as_curves, predictions
from plicca.runs.folder import recorded_section
from plicca.runs.inputs import with_connectivity
from plicca.runs.opening import new_file, open_model
from plicca.runs.overrides import parse
from plicca.runs.summary import by_reason, say

_AS_IN_THE_RUN = object()
_DATA_KEYS = [f"data.{name}" for name in vars(DataSettings())]


def main(arguments: list[str]) -> None:
    """Read new files as the run read its own, and write what its model makes of them."""
    defaults = {"out": None, "device": "auto", **dict.fromkeys(_DATA_KEYS, _AS_IN_THE_RUN)}
    paths, options = parse(arguments, defaults, "apply")
    given = {
        key.removeprefix("data."): options[key]
        for key in _DATA_KEYS
        if options[key] is not _AS_IN_THE_RUN
    }
    if not (given.get("x") or given.get("y")):
        raise InputError("Name the new subjects' files, as data.x=FILE, data.y=FILE or both.")
    model, folder = open_model(paths, options["device"], "apply")
    if not hasattr(model, "transform"):
        raise InputError(
            f"{paths[0]} holds a {type(model).__name__}, which describes a whole group and "
            "scores no subject; use plicca train on the new files."
        )
    out = new_file(options["out"], folder / "applied.csv")
    layout = Layout.load(folder)
    if layout.confounds and not given.get("x"):
        names = ", ".join(layout.confounds)
        raise InputError(
            f"The model adjusts for {names}; give the table that holds them as data.x."
        )
    files = replace(layout.settings, **given)
    data: Any
    if hasattr(model, "traverse"):
        data = read_study(files, layout)
        connectivity = {"enabled": False, **recorded_section(folder, "connectivity")}
        data = with_connectivity(data, connectivity, options["device"])
        table = _scores(model, data)
    else:
        data = read_curves(files, layout)
        table = predictions(model, as_curves(data), data.ids)
    for note in data.notes:
        print(note, file=sys.stderr)
    for reason, ids in by_reason(data.dropped).items():
        print(f"Dropped {len(ids)} ({reason}): {some(ids, 20)}", file=sys.stderr)
    write_table(table, out)
    say(f"Wrote {out} for {len(data.ids)} subject{'s' * (len(data.ids) != 1)}")


def _scores(model: Any, study: Any) -> pd.DataFrame:
    x, y, confounds = study.x, study.y, study.confounds
    if y is None:
        return tables.scores(study.ids, model.transform(x, confounds=confounds), None)
    if x is None:
        # Y's scores do not depend on X, so a table of gaps will do.
        gaps = np.full((len(y), model.n_features_in_), np.nan)
        return tables.scores(study.ids, None, model.transform(gaps, y)[1])
    table = tables.scores(study.ids, *model.transform(x, y, confounds=confounds))
    if hasattr(model, "score_samples"):
        table["log_density"] = model.score_samples(x, y, confounds=confounds)
    if len(table) > 2:
        found = ", ".join(f"{value:.3f}" for value in model.correlations(x, y, confounds=confounds))
        say(f"Correlations of the modes in these subjects: {found}")
    return table
