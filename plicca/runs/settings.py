"""From a run's settings to checked arguments and an unfitted estimator."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from inspect import signature
from typing import Any

import torch
import yaml
from hydra.utils import get_class, instantiate

import plicca
from plicca.core.device import resolve_device
from plicca.core.errors import InputError, suggestion
from plicca.core.settings import check_choice, check_number
from plicca.geometry import MANIFOLDS
from plicca.io import DataSettings
from plicca.runs.folder import flatten
from plicca.runs.overrides import OPEN_SECTIONS
from plicca.runs.usage import CONFIGS

Settings = dict[str, Any]


def arguments(
    function: Callable[..., Any], section: str, given: Mapping[str, Any], own: Collection[str] = ()
) -> dict[str, Any]:
    """The defaults of `function` with `given` laid over them, less the section's `own` keys."""
    parameters = signature(function).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    for key in given:
        if key not in defaults and key not in own:
            known = [*defaults, *(name for name in own if not name.startswith("_"))]
            raise InputError(
                f"There is no setting '{section}.{key}' for {function.__name__}."
                + (suggestion(key, known) or f" It takes {', '.join(known)}.")
            )
    return {key: value for key, value in {**defaults, **given}.items() if key not in own}


def completed(settings: Settings) -> Settings:
    """`settings`, checked, with every argument of the estimator and of the reader spelt out."""
    _check_keys(settings)
    _check_own(settings)
    shared = {key: settings[key] for key in ("device", "verbose")}
    given = {**shared, "random_state": settings["seed"], **settings["model"]}
    # Resuming repeats the first fit's random choices, so there has to be a seed.
    check_number("model.random_state", given["random_state"], integer=True)
    resolve_device(given["device"])
    target = settings["model"]["_target_"]
    model = {"_target_": target, **arguments(get_class(target), "model", given, ["_target_"])}
    if (
        is_neural(model)
        and model["reducer"] is None
        and wants_connectivity(settings["connectivity"])
    ):
        # Without it, what a network decodes would not be a valid connectivity matrix.
        model["reducer"] = "spd"
    data = arguments(DataSettings, "data", {**vars(DataSettings()), **settings["data"]})
    return {**settings, "model": model, "data": data}


def is_neural(model_arguments: Mapping[str, Any]) -> bool:
    """Whether these are the arguments of a model that trains networks."""
    return "checkpoint_dir" in model_arguments


def wants_connectivity(section: Mapping[str, Any]) -> bool:
    """Whether Y is time series to be turned into matrices, as any `connectivity` key says."""
    return bool(section["enabled"]) or len(section) > 1


def build_model(settings: Settings, study: Any = None) -> Any:
    """The unfitted estimator. Only configs that the user has just composed are instantiated."""
    given = dict(settings["model"])
    kind = get_class(given.pop("_target_"))
    # Users' networks draw their first weights from torch's global generator.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(given["random_state"])
        for name, value in given.items():
            if isinstance(value, dict) and "_target_" in value:
                given[name] = instantiate(value, _convert_="all")
    if settings["model"].get("reducer") in ("surface", *MANIFOLDS):
        given["reducer"] = _named_reducer(given["reducer"], settings, study)
    elif settings["reducer"] and "reducer" in given:
        raise InputError(
            f"reducer.{next(iter(settings['reducer']))} has no use with model.reducer="
            f"{settings['model']['reducer']}; it sets up surface, {', '.join(MANIFOLDS)}."
        )
    return kind(**given)


def _named_reducer(name: str, settings: Settings, study: Any) -> Any:
    given = {"device": settings["model"]["device"], **settings["reducer"]}
    if name in MANIFOLDS:
        kind = plicca.RiemannianFPCA
        return kind(**arguments(kind, "reducer", {"manifold": name, **given}))
    if study.mesh is None:
        raise InputError("model.reducer=surface needs the surface; give it as data.mesh=FILE.")
    return plicca.SurfaceBasis(*study.mesh, **arguments(plicca.SurfaceBasis, "reducer", given))


def no_such_setting(key: str) -> str:
    """The message for an unknown key, with the nearest known one."""
    data = [f"data.{name}" for name in vars(DataSettings())]
    model = ["model", "experiment", "model.n_components", "model.n_latents"]
    known = [*flatten(own_defaults()), *data, *model]
    return f"There is no setting {key!r}.{suggestion(key, known)}"


@cache
def own_defaults() -> Settings:
    """The settings in the primary config, less Hydra's."""
    config = yaml.safe_load((CONFIGS / "config.yaml").read_text(encoding="utf-8"))
    return {key: value for key, value in config.items() if key not in ("defaults", "hydra")}


def _check_keys(settings: Settings) -> None:
    """Refuse the keys that Hydra's `+` and `~`, or a user's experiment, added or took away."""
    for section, default in {"model": {}, **own_defaults()}.items():
        if isinstance(default, dict) and not isinstance(settings.get(section), dict):
            raise InputError(
                f"{section} is a group of settings; give them as {section}.NAME=VALUE."
            )
    given, known = flatten(settings), flatten(own_defaults())
    for key in given:
        if key not in known and not key.startswith(OPEN_SECTIONS):
            raise InputError(no_such_setting(key))
    for key in [*known, "model._target_"]:
        if key not in given:
            raise InputError(f"The setting {key!r} cannot be removed; give it a value.")


def _check_own(settings: Settings) -> None:
    inference = settings["inference"]
    check_number("seed", settings["seed"], integer=True)
    check_number("inference.n_permutations", inference["n_permutations"], integer=True)
    if (n_resamples := inference["n_resamples"]) != 0:
        check_number("inference.n_resamples", n_resamples, minimum=2, integer=True, also=["auto"])
    check_number("inference.n_jobs", inference["n_jobs"], minimum=-1, integer=True, also=[None])
    check_number("simulation.n_test", settings["simulation"]["n_test"], integer=True)
    check_choice("inference.linear_reference", inference["linear_reference"], (True, False))
    check_choice("connectivity.enabled", settings["connectivity"]["enabled"], (True, False))
    if not isinstance(inference["learning_curve"], bool):
        check_numbers("inference.learning_curve", inference["learning_curve"])
    check_numbers("traversal.steps", settings["traversal"]["steps"])


def check_numbers(name: str, values: Any) -> None:
    """Refuse anything but a list of numbers."""
    if not isinstance(values, list) or not values:
        raise InputError(f"{name} must be a list of numbers in brackets, not {values!r}.")
    for value in values:
        check_number(f"Each of {name}", value, minimum=-1e9, maximum=1e9)
