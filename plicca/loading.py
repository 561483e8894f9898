"""Opening a saved model from its file, a run's folder or a checkpoint."""

import pickle
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plicca.core.device import Device, resolve_device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.files import PathLike
from plicca.core.modelfile import (
    CHECKPOINT_FOLDER,
    CHECKPOINT_KEY,
    MODEL_FILE,
    model_tree,
    read_model,
)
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
        model = unpack(
            model_tree(header), tensors, target, modules or {}, lambda n: getattr(package, n, None)
        )
        if not isinstance(model, Estimator):
            raise InputError("it holds no estimator")
        _set_device(model, device)
    except InputError as error:
        raise InputError(f"Cannot open {file}: {error}.") from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"Cannot open {file}: its header is damaged ({error!r}).") from None
    return model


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
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, IndexError, OSError, RuntimeError):
        raise InputError("it is truncated, or holds more than tensors and plain data") from None
    if not isinstance(checkpoint, dict) or CHECKPOINT_KEY not in checkpoint:
        raise InputError("it is a checkpoint that plicca did not write")
    header, tensors = checkpoint[CHECKPOINT_KEY]
    return header, tensors


def _set_device(value: Any, device: Device) -> None:
    """Point a model, and the estimators within it, at the device that now holds their tensors."""
    if isinstance(value, Estimator):
        value.device = device
    if isinstance(value, list | tuple):
        for part in value:
            _set_device(part, device)
    elif hasattr(value, "__dict__") and not isinstance(value, Tensor | torch.nn.Module):
        _set_device(list(vars(value).values()), device)
