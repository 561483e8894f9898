"""`plicca train`: the Hydra program."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plicca.core.errors import InputError, suggestion
from plicca.runs.failures import explain
from plicca.runs.overrides import for_hydra
from plicca.runs.usage import CONFIGS, choices

RUNS = Path("runs")
_SWEEP_FLAGS = ("--multirun", "-m")
# Hydra's flags less those that load another primary config, such as one from a run's folder.
_FLAGS = (*_SWEEP_FLAGS, "--cfg", "-c", "--resolve", "--config-dir", "-cd", "--info", "--run")


def main(arguments: list[str]) -> None:
    """Compose the config from `arguments`, and run one job or a sweep of them."""
    for flag in (argument.partition("=")[0] for argument in arguments if argument.startswith("-")):
        if flag not in _FLAGS:
            raise InputError(
                f"There is no option {flag!r}; give settings as KEY=VALUE, and see plicca train "
                f"--help.{suggestion(flag, _FLAGS)}"
            )
    sweeping = not {*_SWEEP_FLAGS, "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    # Named after the command, a sweep's folder is found again by the command that resumes it.
    name = hashlib.sha256(repr(sorted(arguments)).encode()).hexdigest()[:8]
    default = partial(_sweep_folder, str(RUNS / f"sweep-{name}"))
    OmegaConf.register_new_resolver("sweep_folder", default, replace=True)
    OmegaConf.register_new_resolver("dataset", _dataset, replace=True)
    failures: list[Exception] = []

    @hydra.main(str(CONFIGS), "config", version_base="1.3")
    def program(config: DictConfig) -> None:
        context = HydraConfig.get()
        try:
            _job(config, context)
        except Exception as error:
            # Hydra would put the whole command line before the one line that matters.
            if context.mode == RunMode.RUN:
                failures.append(error)
                return
            _note_failure(context, explain(error) or repr(error))
            raise

    try:
        with _command_line([for_hydra(argument, sweeping) for argument in arguments]):
            program()
        if failures:
            raise failures[0]
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(explain(error) or _config_fault(error)) from None


def _job(config: DictConfig, context: Any) -> None:
    from plicca.runs.folder import FAILURE_FILE
    from plicca.runs.job import run

    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if context.mode == RunMode.MULTIRUN:
        settings["out"] = str(_job_folder(context))
        (_job_folder(context) / FAILURE_FILE).unlink(missing_ok=True)
    elif settings["out"] is None and context.run.dir != ".":
        settings["out"] = context.run.dir
    chosen = context.runtime.choices
    run(settings, RUNS / str(chosen.get("experiment") or chosen.get("model") or "run"))


def _job_folder(context: Any) -> Path:
    return Path(context.sweep.dir, str(context.sweep.subdir))


def _note_failure(context: Any, cause: str) -> None:
    """Hydra goes on with a sweep's other jobs, and then reports only the first failure."""
    from plicca.runs.folder import FAILURE_FILE, write_text

    print(f"Job {context.job.num} failed: {cause}", file=sys.stderr)
    with suppress(OSError):
        write_text(_job_folder(context) / FAILURE_FILE, json.dumps({"error": cause}))


def _sweep_folder(default: str, out: Any) -> str:
    return default if out is None else str(Path(str(out)).expanduser())


def _dataset(name: str) -> str:
    """The folder of a real data set, for `${dataset:NAME}` in a config."""
    if "PLICCA_DATA" in os.environ:
        roots = [Path(os.environ["PLICCA_DATA"]).expanduser()]
    else:
        roots = [Path("..", "shared", "data"), CONFIGS.parent.parent / "shared" / "data"]
    for root in roots:
        if (root / name).is_dir():
            return str((root / name).resolve())
    raise InputError(
        f"This experiment needs the data set {name}, which is not in {roots[0]}; set PLICCA_DATA "
        "to the folder that holds it (docs/data.md says where to get it), or try experiment=rings."
    )


@contextmanager
def _command_line(arguments: list[str]) -> Iterator[None]:
    """Hand `arguments` to Hydra, and have it raise its errors where it would print them."""
    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    # Hydra's parser takes no flag between two overrides.
    switches = [argument for argument in arguments if argument in _SWEEP_FLAGS]
    sys.argv = ["plicca train", *switches, *(a for a in arguments if a not in switches)]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = argv
        del os.environ["HYDRA_FULL_ERROR"]
        if full_error is not None:
            os.environ["HYDRA_FULL_ERROR"] = full_error


def _config_fault(error: Exception) -> str:
    text = str(error).strip() or str(error.__cause__)
    missing = re.search(r"Could not find '([^']+)/([^/']+)'", text)
    if isinstance(error, MissingConfigException) and missing and error.options:
        group, name = missing.groups()
        return (
            f"There is no {group} {name!r}; use one of {', '.join(sorted(error.options))}."
            f"{suggestion(name, error.options)}"
        )
    if unknown := re.match(r"Could not override '([^']+)'", text):
        from plicca.runs.settings import no_such_setting

        return no_such_setting(unknown[1])
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^=]+)=(.*)'", text):
        key, value = ambiguous.groups()
        return (
            f"{key} has several values; give a list as '{key}=[{value}]', or add --multirun for "
            "a run with each."
        )
    if (line := getattr(error, "override", None)) is not None:
        nearest = suggestion(
            f"experiment={line}", [f"experiment={n}" for n in choices("experiment")]
        )
        return f"Cannot read {line!r}; give settings as KEY=VALUE.{nearest * (line in nearest)}"
    return f"The config cannot be used: {' '.join(text.split())}"
