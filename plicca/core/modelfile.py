"""The model file: safetensors with a JSON header that carries a format version."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from plicca._version import __version__
from plicca.core.errors import InputError
from plicca.core.files import PathLike, atomic
from plicca.core.state import pack

FORMAT_VERSION = 1
# The entry of a Lightning checkpoint that holds a whole model, as `describe` gives it.
CHECKPOINT_KEY = "plicca"


def describe(model: Any) -> tuple[str, dict[str, Tensor]]:
    """The header and the tensors that together hold `model`."""
    tree, tensors = pack(model)
    header = {"format_version": FORMAT_VERSION, "written_by": __version__, "model": tree}
    return json.dumps(header | {"checksum": _checksum(tree, tensors)}), tensors


def _checksum(tree: Any, tensors: dict[str, Tensor]) -> int:
    """Neither safetensors nor torch notices a changed byte, which would change the results."""
    checksum = zlib.crc32(json.dumps(tree).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def check_intact(header: str, tensors: dict[str, Tensor]) -> None:
    """Refuse a model that is not as it was written."""
    for tensor in tensors.values():
        # A checkpoint can describe a huge view of a few stored bytes.
        if not tensor.is_contiguous() or tensor.nbytes > tensor.untyped_storage().nbytes():
            raise InputError("it is damaged: a tensor claims more values than it stores")
    fields = json.loads(header)
    if fields.get("checksum") not in (None, _checksum(fields["model"], tensors)):
        raise InputError("it is damaged: its contents do not match their checksum")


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
