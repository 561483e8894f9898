"""From users' arrays, frames and tensors to checked tensors, and back."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.errors import InputError

_HUGE, _ALIGNMENT = 2**22, 64


def as_tensor(
    value: Any, name: str, device: torch.device, dtype: torch.dtype = torch.float64
) -> Tensor:
    """`value` as a tensor. It may share the caller's memory, so never change it in place."""
    if isinstance(value, Tensor):
        if value.is_complex():
            raise InputError(f"{name} must hold real numbers, but its values are complex.")
        return value.detach().to(device=device, dtype=dtype)
    try:
        if isinstance(value, pd.DataFrame | pd.Series):
            value = value.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        if np.iscomplexobj(value):
            raise TypeError("its values are complex")
        array = np.asarray(value, np.float32 if dtype == torch.float32 else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device=device, dtype=dtype)


def precision_of(value: Any) -> torch.dtype:
    """Single precision for an array or tensor that has it, and double for anything else."""
    return torch.float32 if str(getattr(value, "dtype", "")).endswith("float32") else torch.float64


def allocate(shape: Sequence[int], like: Tensor) -> Tensor:
    """An unfilled tensor of floats like `like`, as the `out` of an operation on large data.

    NumPy asks the system for huge pages and torch does not, so its memory fills five times faster.
    """
    n_bytes = math.prod(shape) * like.element_size()
    if n_bytes < _HUGE or like.device.type != "cpu":
        return like.new_empty(shape)
    raw = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    # Round-off in matrix products depends on alignment, which must not vary between runs.
    aligned = raw[-raw.ctypes.data % _ALIGNMENT :][:n_bytes]
    return torch.from_numpy(aligned).view(like.dtype).view(*shape)


def as_numpy(tensor: Tensor) -> np.ndarray:
    """A NumPy copy, which users may change without harm to a model."""
    return tensor.detach().to("cpu", copy=True).numpy()


def like(result: Tensor, given: Any) -> Any:
    """`result` as a tensor on the device of `given` if that is a tensor, else as an array."""
    if isinstance(given, Tensor):
        return result.to(given.device)
    return result.detach().cpu().numpy()


def require_finite(values: Tensor, name: str, *, allow_nan: bool = False) -> None:
    """Refuse infinity, and NaN unless it marks gaps, by the position of the first one."""
    # One sum is much cheaper than a mask of the same size as the data.
    if bool(torch.isfinite(values.nansum() if allow_nan else values.sum())):
        return
    bad = values.isinf() if allow_nan else ~values.isfinite()
    if not bool(bad.any()):
        return
    first = int(bad.flatten().byte().argmax())
    row, *within = (int(index) for index in np.unravel_index(first, values.shape))
    place = f"row {row}" + (f", position {', '.join(map(str, within))}" if within else "")
    kind = "NaN" if bool(values.flatten()[first].isnan()) else "infinity"
    raise InputError(
        f"{name} has {kind} at {place} ({int(bad.sum())} such values); "
        "drop those rows or fill the values in."
    )
