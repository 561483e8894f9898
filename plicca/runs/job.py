"""One run, from its settings to its finished folder."""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plicca._version import __version__
from plicca.core.files import CHECKPOINT_FOLDER, MODEL_FILE
from plicca.io import write_table
from plicca.loading import load
from plicca.runs.folder import METRICS_FILE, STAGE_FOLDER, RunFolder, read_json, write_text
from plicca.runs.inputs import digest
from plicca.runs.settings import Settings, completed
from plicca.runs.summary import by_reason, print_summary, say

_FIGURES = r"[\d.]+(e[-+]?\d+)?"
# Each kind of run is a module with `prepare(settings)` and `work(job, data, model)`.
_KINDS = {
    "CovarianceCompletion": "completion",
    "ContinuousGraphicalModel": "graphs",
    "FunctionalGraphicalLasso": "graphs",
}


def run(settings: Settings, default_folder: Path) -> None:
    """Do a run, or what is left of it. Without `out`, it goes to or beside `default_folder`."""
    settings = completed(settings)
    name = settings["model"]["_target_"].rpartition(".")[2]
    kind = import_module(f"plicca.runs.{_KINDS.get(name, 'canonical')}")
    with warnings.catch_warnings(record=True) as early:
        data, model = kind.prepare(settings)
    # Simulated data follow from the settings, but their last digits differ between machines.
    data_digest = "simulated" if settings["simulation"]["name"] else digest(data)
    if settings["out"] is None:
        folder = RunFolder.first_free(default_folder, settings, data_digest)
    else:
        folder = RunFolder(Path(str(settings["out"])).expanduser(), settings, data_digest).claim()
    with folder.writing():
        if folder.finished:
            say(f"{folder.path} holds this run, finished; nothing was changed.")
        else:
            job = Job(settings, folder)
            if folder.resumed or settings["out"] is None:
                job.tell(f"{'Resuming' if folder.resumed else 'Starting'} the run in {folder.path}")
            for note in data.notes:
                job.tell(note)
            with job.noting_warnings(early):
                figures = kind.work(job, data, model)
            job.finish(name, data, figures)
    print_summary(read_json(folder.path / METRICS_FILE), folder.path)


class Job:
    """What every kind of run does alike: fitting once, the report and the closing files."""

    def __init__(self, settings: Settings, folder: RunFolder) -> None:
        self.settings = settings
        self.folder = folder
        self.path = folder.path
        # Kept on disk, since a resumed run skips the stages that raised them.
        self._warning_file = self.path / STAGE_FOLDER / ".warnings.json"
        self.warnings: list[str] = (
            read_json(self._warning_file)["warnings"] if self._warning_file.is_file() else []
        )

    def tell(self, text: str) -> None:
        """Say what is going on, beside the progress bars."""
        if self.settings["verbose"]:
            say(text)

    def fitted(
        self, model: Any, fit: Callable[[Any], Any], file: Path | str = MODEL_FILE, saying: str = ""
    ) -> Any:
        """`model` after `fit(model)`, saved as `file`; or what an earlier attempt saved there."""
        given = model.get_params(deep=False)
        if (self.path / file).is_file():
            return load(self.path / file, device=model.device, modules=given)
        if saying:
            self.tell(saying)
        if given.get("checkpoint_dir", False) is None:
            model.set_params(checkpoint_dir=str(self.path / CHECKPOINT_FOLDER))
        fit(model)
        # Neither the saved model nor the copies that inference fits may write to this folder.
        unset = {"verbose": False, "checkpoint_dir": None}
        model.set_params(**{name: unset[name] for name in unset if name in given})
        model.save(self.path / file)
        return model

    def write_report(self, results: Any, data: Any) -> None:
        """Write report.html."""
        from plicca import report

        study = report.Study(
            self.settings["title"] or self.path.resolve().name,
            n_subjects=len(data.ids),
            dropped=by_reason(data.dropped),
            settings={key: value for key, value in self.settings.items() if key != "out"},
            notes=data.notes,
            warnings=self.warnings,
        )
        self.tell("Writing the report")
        report.write_report(self.path / "report.html", results, study)

    def finish(self, name: str, data: Any, figures: dict[str, Any]) -> None:
        """Write the list of dropped subjects and metrics.json."""
        if data.dropped:
            table = pd.DataFrame(data.dropped, columns=["id", "reason"])
            write_table(table, self.path / "dropped.csv")
        metrics = {
            "model": name,
            "n_subjects": len(data.ids),
            "n_dropped": len(data.dropped),
            "correlations": [],
            "selected": [],
            **figures,
            "warnings": self.warnings,
            "plicca_version": __version__,
        }
        text = json.dumps(_plain(metrics), indent=1, ensure_ascii=False, allow_nan=False)
        write_text(self.path / METRICS_FILE, text + "\n")

    @contextmanager
    def noting_warnings(self, early: list[warnings.WarningMessage]) -> Iterator[None]:
        """Show each warning once, on one line, and keep it for the report; `early` ones too."""

        def note(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
            text = " ".join(str(message).split())
            # Two hundred resamples may each give the same warning with other figures.
            seen = {re.sub(_FIGURES, "", known) for known in self.warnings}
            if re.sub(_FIGURES, "", text) not in seen and issubclass(
                category, UserWarning | RuntimeWarning
            ):
                print(f"Warning: {text}", file=sys.stderr)
                self.warnings.append(text)
                write_text(self._warning_file, json.dumps({"warnings": self.warnings}))

        for warning in early:
            note(warning.message, warning.category)
        with warnings.catch_warnings():
            warnings.showwarning = note
            yield


def _plain(value: Any) -> Any:
    """`value` as strict JSON, in which a number that is not finite is null."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
