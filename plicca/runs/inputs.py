"""A run's data: read from files or simulated, and a digest by which to know them again."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

import plicca
from plicca.core.errors import InputError
from plicca.core.settings import check_choice, check_number
from plicca.io import CurveData, DataSettings, Layout, Study, read_curves, read_study
from plicca.io.spaces import Space
from plicca.runs.settings import Settings, arguments, wants_connectivity

SIMULATIONS = ("rings", "cortex", "spd_curves")
_BYTES_AT_ONCE = 2**26
# What the readers say about the data, as opposed to the data.
_REMARKS = ("layout", "dropped", "notes")


@dataclass
class SimulatedStudy(Study):
    """A study with a known `support`, and perhaps covariates and targets for a `test`."""

    support: np.ndarray | None = None
    test: tuple[pd.DataFrame, np.ndarray] | None = None


def paired_study(settings: Settings) -> Study:
    """The covariates and the target of a canonical model."""
    if settings["simulation"]["name"] is not None:
        return _simulate(settings)
    _require_files(settings, "x", "y")
    study = read_study(DataSettings(**settings["data"]))
    return with_connectivity(study, settings["connectivity"], settings["device"])


def curve_data(settings: Settings, unused: tuple[str, ...] = ()) -> CurveData:
    """The curves of a model that has no covariates, and so no use for some `data` keys."""
    model = settings["model"]["_target_"].rpartition(".")[2]
    if settings["simulation"]["name"] is not None or wants_connectivity(settings["connectivity"]):
        raise InputError(f"simulation and connectivity are for canonical models, not for {model}.")
    for key in ("confounds", "blocks", *unused):
        if settings["data"][key]:
            raise InputError(f"{model} has no use for data.{key}; leave it out.")
    _require_files(settings, "y")
    return read_curves(DataSettings(**settings["data"]))


def _require_files(settings: Settings, *keys: str) -> None:
    """Refuse a run that names no files."""
    if absent := [f"data.{key}=FILE" for key in keys if not settings["data"][key]]:
        raise InputError(
            f"This model needs {' and '.join(absent)}. To try plicca without data, "
            "give experiment=rings alone; plicca train --help says more."
        )


def with_connectivity(study: Study, given: Settings, device: str) -> Study:
    """`study` with its time series turned into matrices, if the `given` settings ask for it."""
    if study.y is None or not wants_connectivity(given):
        if isinstance(study.y, list):
            raise InputError(
                "The subjects' series in data.y differ in length; give connectivity.enabled=true "
                "to turn them into connectivity matrices."
            )
        return study
    given = {"device": device, **given}
    options = arguments(plicca.connectivity, "connectivity", given, ["enabled"])
    matrices = plicca.connectivity(study.y, **options)
    windows = f" in each of {matrices.shape[1]} windows" * (matrices.ndim == 4)
    note = f"Each subject's time series became a shrunken {options['kind']} matrix{windows}."
    return replace(study, y=matrices, times=None, notes=[*study.notes, note])


def digest(data: Any) -> str:
    """A hash of the values in a `Study` or in `CurveData`."""
    state = hashlib.sha256()
    for field in fields(data):
        if field.name not in _REMARKS:
            for piece in _pieces(getattr(data, field.name)):
                state.update(piece)
    return state.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, pd.DataFrame):
        yield from _pieces([[name, np.asarray(column)] for name, column in value.items()])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _pieces(part)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size:
        yield repr(value.shape).encode()
        # A few rows at a time, since Y may be larger than memory.
        step = _BYTES_AT_ONCE // value[:1].nbytes + 1
        for start in range(0, len(value), step):
            yield np.ascontiguousarray(value[start : start + step]).data
    else:
        yield repr(value.tolist() if isinstance(value, np.ndarray) else value).encode()


def _simulate(settings: Settings) -> SimulatedStudy:
    given = {"random_state": settings["seed"], **settings["simulation"]}
    name, n_test = given["name"], given["n_test"]
    check_choice("simulation.name", name, SIMULATIONS)
    unset = vars(DataSettings())
    if ignored := [key for key, value in settings["data"].items() if value != unset[key]]:
        raise InputError(
            f"data.{ignored[0]} is set, but this run simulates its data; leave it out."
        )
    simulator = getattr(plicca.datasets, f"make_{name}")
    options = arguments(simulator, "simulation", given, ["name", "n_test"])
    n = options.pop("n")
    check_number("simulation.n", n, minimum=1, integer=True)
    drawn = simulator(n=n + n_test, **options)
    x = pd.DataFrame(drawn.X).rename(columns=lambda column: f"x{column + 1}")
    shape = drawn.y.shape[1:]
    return SimulatedStudy(
        x[:n],
        drawn.y[:n],
        [str(row + 1) for row in range(n)],
        Layout(
            DataSettings(), shape, None, [Space("array", ".npy", shape)], dict.fromkeys(x, False)
        ),
        times=getattr(drawn, "times", None),
        mesh=(drawn.vertices, drawn.faces) if hasattr(drawn, "faces") else None,
        notes=[f"The data were simulated by plicca.datasets.make_{name}."],
        support=drawn.support,
        test=(x[n:], drawn.y[n:]) if n_test else None,
    )
