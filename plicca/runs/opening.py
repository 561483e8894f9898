"""Opening an earlier run. Everything in its folder is read as data; nothing in it is run."""

from pathlib import Path
from typing import Any

from plicca.core.errors import InputError
from plicca.core.files import CHECKPOINT_FOLDER
from plicca.loading import load
from plicca.runs.folder import numbered


def open_model(paths: list[Path], device: str, command: str) -> tuple[Any, Path]:
    """The model in a run's folder, model file or checkpoint, and the run's folder."""
    if len(paths) != 1:
        raise InputError(
            f"plicca {command} takes one run's folder, model file or checkpoint, but got "
            f"{len(paths)}; see plicca {command} --help."
        )
    model = load(paths[0], device=device)
    folder = paths[0] if paths[0].is_dir() else paths[0].parent
    return model, folder.resolve().parent if folder.resolve().name == CHECKPOINT_FOLDER else folder


def new_file(out: str | None, default: Path) -> Path:
    """`out`, or else the first free name like `default`. No file is ever overwritten."""
    if out is None:
        return next(path for path in numbered(default) if not path.exists())
    path = Path(out).expanduser()
    if path.exists():
        raise InputError(f"{path} exists; give another out=, or delete it.")
    return path
