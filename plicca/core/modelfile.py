"""The model file: safetensors with a JSON header that carries a format version."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from plicca._version import __version__
from plicca.core.errors import InputError
from plicca.core.files import PathLike, atomic
from plicca.core.state import pack

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
CHECKPOINT_FOLDER = "checkpoints"
# The entry of a Lightning checkpoint that holds a whole model, as `describe` gives it.
CHECKPOINT_KEY = "plicca"


def describe(model: Any) -> tuple[str, dict[str, Tensor]]:
    """The header and the tensors that together hold `model`."""
    tree, tensors = pack(model)
    header = {"format_version": FORMAT_VERSION, "written_by": __version__, "model": tree}
    return json.dumps(header), tensors


def model_tree(header: str) -> Any:
    """The model's tree from a header, in today's format."""
    fields = json.loads(header)
    if fields["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"it has format {fields['format_version']!r}, and this plicca reads format "
            f"{FORMAT_VERSION}; upgrade plicca"
        )
    return fields["model"]


def write_model(model: Any, path: PathLike) -> None:
    """Save `model` to `path` atomically."""
    header, tensors = describe(model)
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, metadata={"plicca": header}))


def read_model(path: Path) -> tuple[str, dict[str, Tensor]]:
    """The header and the tensors in a model file."""
    try:
        with safe_open(path, framework="pt", device="cpu") as stored:
            header = (stored.metadata() or {}).get("plicca")
            names = stored.keys()
            tensors = {name: stored.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise InputError(f"it is truncated, or is not a model file ({error})") from None
    if header is None:
        raise InputError("it is a safetensors file that plicca did not write")
    return header, tensors
