"""Objects as a JSON tree plus named tensors, and back, without running code from the tree."""

import copy
import math
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from plicca.core.errors import InputError

# Classes of other libraries whose whole state is plain data. All others are handed back on load.
_PLAIN_CLASSES = {
    "FrozenEstimator": "sklearn.frozen",
    "Pipeline": "sklearn.pipeline",
    "StandardScaler": "sklearn.preprocessing",
    **dict.fromkeys(["FastICA", "IncrementalPCA", "PCA", "TruncatedSVD"], "sklearn.decomposition"),
    **dict.fromkeys(
        ["GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "ShuffleSplit"],
        "sklearn.model_selection",
    ),
}


class Saved:
    """Marks a class whose instances are stored in model files, by their attributes.

    The names of the class and of its attributes are part of the file format.
    """

    classes: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("plicca."):
            Saved.classes[cls.__name__] = cls


def pack(value: Any) -> tuple[Any, dict[str, Tensor]]:
    """A JSON tree for `value`, and the CPU tensors to which it refers."""
    tensors: dict[str, Tensor] = {}

    def store(tensor: Tensor) -> str:
        key = str(len(tensors))
        tensors[key] = tensor.detach().to("cpu", copy=True).contiguous()
        return key

    def walk(item: Any, name: str) -> Any:
        kind = type(item)
        match item:
            case np.generic():
                return walk(item.item(), name)
            case float() if not math.isfinite(item):
                return {"float": repr(item)}
            case None | bool() | int() | float() | str():
                return item
            case torch.device() | PurePath():
                return str(item)
            case np.random.Generator() | np.random.RandomState():
                return None
            case Tensor():
                return {"tensor": store(item)}
            case np.ndarray() if item.dtype.kind in "biuf":
                native = item.astype(item.dtype.newbyteorder("="), order="C")
                return {"array": store(torch.from_numpy(native))}
            case np.ndarray() | pd.Index():
                return {
                    "labels": walk(np.asarray(item).ravel().tolist(), name),
                    "shape": item.shape,
                }
            case list() | range():
                return [walk(part, name) for part in item]
            case tuple() | torch.Size():
                return {"tuple": walk(list(item), name)}
            case dict():
                return {"dict": [[walk(key, name), walk(v, name)] for key, v in item.items()]}
            case nn.Module():
                weights = {key: store(tensor) for key, tensor in item.state_dict().items()}
                return {"handed_back": name, "weights": weights}
        if Saved.classes.get(kind.__name__) is kind or _plain_class(kind.__name__) is kind:
            fields = {
                key: walk(part, key.strip("_") if isinstance(item, Saved) else name)
                for key, part in vars(item).items()
            }
            return {"class": kind.__name__, "fields": fields}
        return {"handed_back": name}

    return walk(value, "model"), tensors


def unpack(
    tree: Any,
    tensors: Mapping[str, Tensor],
    device: torch.device,
    modules: Mapping[str, Any],
    import_class: Callable[[str], object],
) -> Any:
    """The inverse of `pack`. `import_class` imports the module of a class not yet seen."""
    unused = dict(tensors)

    def take(key: str) -> Tensor:
        # `pack` refers to each tensor once; copies of one could fill any memory.
        return unused.pop(key)

    def walk(node: Any) -> Any:
        match node:
            case list():
                return [walk(part) for part in node]
            case {"float": text}:
                return float(text)
            case {"tensor": key}:
                return take(key).to(device, copy=True)
            case {"array": key}:
                return take(key).numpy().copy()
            case {"labels": labels, "shape": shape}:
                return np.fromiter(walk(labels), dtype=object).reshape(shape)
            case {"tuple": parts}:
                return tuple(walk(parts))
            case {"dict": pairs}:
                return dict(walk(pairs))
            case {"handed_back": name}:
                return hand_back(name, node.get("weights"))
            case {"class": name, "fields": fields}:
                return build(name, fields)
            case dict():
                raise InputError(f"it holds an entry of unknown kind: {sorted(node)}")
        return node

    def build(name: str, fields: dict[str, Any]) -> Any:
        if name not in Saved.classes and name not in _PLAIN_CLASSES:
            import_class(name)
        kind = Saved.classes.get(name) or _plain_class(name)
        if kind is None:
            raise InputError(f"it names the class {name!r}, which is none of plicca's")
        instance: Any = object.__new__(kind)
        vars(instance).update({key: walk(part) for key, part in fields.items()})
        if name == "Pipeline":
            # A refit would unpickle whatever lies in the folder that `memory` names.
            instance.memory = None
        return instance

    def hand_back(name: str, weights: dict[str, str] | None) -> Any:
        if name not in modules:
            raise InputError(
                f"it was fitted with your own {name}, and model files hold no code; "
                f"pass it as plicca.load(path, modules={{{name!r}: ...}})"
            )
        if weights is None:
            return modules[name]
        module = copy.deepcopy(modules[name])
        try:
            module.load_state_dict({key: tensors[stored] for key, stored in weights.items()})
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"modules[{name!r}] is not the saved network: {reason}") from None
        return module.to(device).eval()

    return walk(tree)


def _plain_class(name: str) -> type | None:
    return getattr(import_module(_PLAIN_CLASSES[name]), name) if name in _PLAIN_CLASSES else None
