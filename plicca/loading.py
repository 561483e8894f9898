"""Opening a saved model from its file, a run's folder or a checkpoint."""

import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plicca.core.device import Device, resolve_device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.files import CHECKPOINT_FOLDER, MODEL_FILE, PathLike
from plicca.core.modelfile import CHECKPOINT_KEY, check_intact, model_tree, read_model
from plicca.core.state import unpack


def load(
    path: PathLike, *, device: Device = "auto", modules: Mapping[str, Any] | None = None
) -> Any:
    """Open a model file, a run's folder or a checkpoint on `device`. No code in it is run.

    A model file holds no code, so a model fitted with your own networks needs them again, as in
    `modules={"encoder": Encoder(), "decoder": Decoder()}`. Copies of them get the saved weights.
    """
    file = _find(Path(path).expanduser())
    target = resolve_device(device)
    package = import_module("plicca")
    try:
        header, tensors = _read_checkpoint(file) if file.suffix == ".ckpt" else read_model(file)
        tree = model_tree(header)
        check_intact(header, tensors)
        model = unpack(tree, tensors, target, modules or {}, lambda n: getattr(package, n, None))
        if not isinstance(model, Estimator):
            raise InputError("it holds no estimator")
        _set_device(model, device, {id(module) for module in (modules or {}).values()})
    except (InputError, OSError) as error:
        reason = str(error)
    except (ImportError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        reason = f"its header is damaged ({error!r:.200})"
    else:
        return model
    raise InputError(f"Cannot open {file}: {' '.join(reason.split())[:500]}.")


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"There is no file or folder at {path}.")
    if (path / MODEL_FILE).is_file():
        return path / MODEL_FILE
    # An unfinished run has only checkpoints, whose names sort by step.
    checkpoints = sorted([*path.glob("[!.]*.ckpt"), *path.glob(f"{CHECKPOINT_FOLDER}/[!.]*.ckpt")])
    if not checkpoints:
        raise InputError(f"{path} holds neither {MODEL_FILE} nor a checkpoint.")
    return checkpoints[-1]


def _read_checkpoint(file: Path) -> tuple[str, dict[str, Tensor]]:
    with file.open("rb") as stored:
        try:
            # torch stores its records uncompressed, so together they fit into the file.
            claimed = sum(record.file_size for record in zipfile.ZipFile(stored).infolist())
            if claimed > file.stat().st_size:
                raise ValueError("The records claim more bytes than there are.")
            stored.seek(0)
            checkpoint = torch.load(stored, map_location="cpu", weights_only=True)
        except Exception:
            raise InputError("it is truncated, or holds more than tensors and plain data") from None
    if not isinstance(checkpoint, dict) or CHECKPOINT_KEY not in checkpoint:
        raise InputError("it is a checkpoint that plicca did not write")
    header, tensors = checkpoint[CHECKPOINT_KEY]
    return header, tensors


def _set_device(value: Any, device: Device, handed_back: set[int]) -> None:
    """Point a model, and the estimators within it, at the device that now holds their tensors."""
    if id(value) in handed_back or isinstance(value, Tensor | torch.nn.Module):
        return
    if isinstance(value, Estimator):
        value.device = device
    parts = getattr(value, "__dict__", value)
    if isinstance(parts, list | tuple | dict):
        for part in parts.values() if isinstance(parts, dict) else parts:
            _set_device(part, device, handed_back)
