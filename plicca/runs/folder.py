"""A run's folder: one writer at a time, nothing overwritten, and stages that survive a kill."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from plicca.core.errors import InputError
from plicca.core.files import CHECKPOINT_FOLDER, MODEL_FILE, atomic
from plicca.io.layout import LAYOUT_FILE

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
SCENE_FILE = "scene.npz"
STAGE_FOLDER = "stages"
FAILURE_FILE = "failure.json"
_RECORD_FILE = "run.json"
_LOCK_FILE = ".lock"
_FIT = (MODEL_FILE, CHECKPOINT_FOLDER)
_RESULTS = (METRICS_FILE, "report.html", "figures", "maps", "models", STAGE_FOLDER)
_TABLES = ("scores", "weights", "modes", "dropped", "learning_curve", "predictions", "edges")
# All that a run may write. Anything else in its folder is the user's, and is left alone.
OUTPUTS = (
    *_FIT,
    *_RESULTS,
    *(f"{name}.csv" for name in _TABLES),
    SCENE_FILE,
    LAYOUT_FILE,
    CONFIG_FILE,
)
# These change where and how a run works, and not what it finds.
_INCIDENTAL = {"out", "title", "axes", "device", "verbose", "n_jobs", "n_processes", "scratch"}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def essential(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings on which the results depend, by their dotted keys."""
    flat = flatten(settings)
    return {key: flat[key] for key in flat if _INCIDENTAL.isdisjoint(key.split(".")[:2])}


def write_text(path: Path, text: str) -> None:
    """Write a file atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """The contents of one of a run's JSON files."""
    try:
        contents = json.loads(path.read_bytes())
    except ValueError:
        contents = None
    if not isinstance(contents, dict):
        raise InputError(f"{path} is damaged, or was not written by plicca.")
    return contents


def read_record(folder: Path) -> dict[str, Any] | None:
    """The `settings`, `data` digest and `status` of the run in `folder`, if it holds one."""
    if not (folder / _RECORD_FILE).is_file():
        return None
    record = read_json(folder / _RECORD_FILE)
    if not {"settings", "data", "status"} <= record.keys():
        raise InputError(f"{folder / _RECORD_FILE} is damaged, or was not written by plicca.")
    return record


def recorded_section(folder: Path, section: str) -> dict[str, Any]:
    """The settings `section.*` of the run in `folder`, or none if it holds no run."""
    settings = (read_record(folder) or {"settings": {}})["settings"]
    own = [key for key in settings if key.startswith(f"{section}.")]
    return {key.removeprefix(f"{section}."): settings[key] for key in own}


def find_runs(folder: Path) -> list[Path]:
    """The runs at or below `folder`, and the jobs of a sweep that failed before they became one."""
    names = (_RECORD_FILE, FAILURE_FILE)
    return list({path.parent for name in names for path in folder.rglob(name)})


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then the same with -2, -3 and so on before its ending."""
    yield path
    for number in count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def _read_stage(file: Path) -> dict[str, Any]:
    import torch

    from plicca.core.modelfile import check_intact, model_tree, read_model
    from plicca.core.state import unpack

    header, tensors = read_model(file)
    tree = model_tree(header)
    check_intact(header, tensors)
    return unpack(tree, tensors, torch.device("cpu"), {}, lambda name: None)


class RunFolder:
    """A folder that this process alone may write, from `claim` until `writing` ends."""

    def __init__(self, path: Path, settings: Mapping[str, Any], data_digest: str) -> None:
        self.path = path
        self.finished = False
        self.resumed = False
        self._settings = settings
        self._essential = json.loads(json.dumps(essential(settings)))
        self._digest = data_digest
        self._lock = FileLock(path / _LOCK_FILE, blocking=False)
        self._created = False

    @classmethod
    def first_free(cls, stem: Path, settings: Mapping[str, Any], data_digest: str) -> "RunFolder":
        """Claim the first of `stem`, `stem-2`, ... that is new, or holds this run unfinished."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for path in numbered(stem):
            folder = cls(path, settings, data_digest)
            with suppress(InputError):
                if not path.exists() or folder._is_unfinished_self():
                    folder.claim()
                    if not folder.finished:
                        break
                    folder._lock.release()
        return folder

    def claim(self) -> "RunFolder":
        """Lock the folder. Refuse it if it holds anything but this very run."""
        self._check(read_record(self.path))
        self._created = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}; wait for it, or give another out=."
            ) from None
        try:
            # Another process may have written here between the first look and the lock.
            record = read_record(self.path)
            self._check(record)
            self._take_over(record)
        except BaseException:
            self._lock.release()
            raise
        return self

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder during the work, and mark the run as finished if all goes well."""
        try:
            if not self.finished:
                self._record("started")
                settings = {**self._settings, "out": str(self.path)}
                text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
                # With this first line, a copy of the file serves as an experiment.
                write_text(self.path / CONFIG_FILE, f"# @package _global_\n{text}")
                (self.path / CHECKPOINT_FOLDER).mkdir(exist_ok=True)
            yield
            if not self.finished:
                self._record("finished")
                self._remove(STAGE_FOLDER)
        except BaseException as error:
            if self.finished:
                raise
            if not self._holds_work():
                self._remove(*OUTPUTS, _RECORD_FILE, _LOCK_FILE)
            elif isinstance(error, InputError):
                self._record("refused")
            raise
        finally:
            self._lock.release()
            if self._created:
                with suppress(OSError):
                    self.path.rmdir()

    def stage(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The arrays and numbers that `compute` gives, or gave before the run was killed."""
        from plicca.core.modelfile import write_model

        file = self.path / STAGE_FOLDER / f"{name}.safetensors"
        if file.is_file():
            # A damaged stage is done again.
            with suppress(ValueError, KeyError):
                return _read_stage(file)
        write_model(compute(), file)
        return _read_stage(file)

    def _is_unfinished_self(self) -> bool:
        record = read_record(self.path)
        return record is not None and record["status"] != "finished" and not self._changes(record)

    def _changes(self, record: dict[str, Any]) -> list[str]:
        """The keys whose values differ from the recorded run's, or else "data" if they do."""
        old, new = record["settings"], self._essential
        keys = [
            key for key in {**new, **old} if json.dumps(old.get(key)) != json.dumps(new.get(key))
        ]
        return keys + ["data"] * (record["data"] != self._digest)

    def _check(self, record: dict[str, Any] | None) -> None:
        if record is None:
            if taken := [name for name in OUTPUTS if os.path.lexists(self.path / name)]:
                raise InputError(
                    f"{self.path} already holds {taken[0]}, which a run would overwrite; "
                    "give another out=."
                )
            return
        changes = self._changes(record)
        if not changes or record["status"] == "refused":
            return
        if record["status"] == "finished" or self._holds_work():
            key = changes[0]
            old, new = record["settings"].get(key), self._essential.get(key)
            what = "on other data" if key == "data" else f"with {key}={old}, not {new}"
            state = "a finished" if record["status"] == "finished" else "an unfinished"
            raise InputError(
                f"{self.path} holds {state} run {what}; give another out=, or delete that folder."
            )

    def _take_over(self, record: dict[str, Any] | None) -> None:
        if record is None:
            return
        self.finished = record["status"] == "finished"
        if self.finished:
            return
        if changes := self._changes(record):
            # A command that corrects only the inference need not fit the model again.
            same_fit = all(key.startswith("inference.") for key in changes)
            self._remove(*(name for name in OUTPUTS if not (same_fit and name in _FIT)))
        for folder in (self.path, *(self.path / name for name in OUTPUTS)):
            for partial in folder.glob(".partial-*"):
                partial.unlink()
        self.resumed = self._holds_work()

    def _holds_work(self) -> bool:
        patterns = [
            MODEL_FILE,
            *(f"{name}/[!.]*" for name in ("models", CHECKPOINT_FOLDER, STAGE_FOLDER)),
        ]
        return any(any(self.path.glob(pattern)) for pattern in patterns)

    def _record(self, status: str) -> None:
        record = {"status": status, "data": self._digest, "settings": self._essential}
        write_text(self.path / _RECORD_FILE, json.dumps(record, indent=1))

    def _remove(self, *names: str) -> None:
        for path in (self.path / name for name in names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
