"""Where the numerics run."""

import torch

from plicca.core.errors import InputError

Device = str | torch.device


def resolve_device(device: Device) -> torch.device:
    """The device for a setting: "auto" is a CUDA GPU where there is one, else the CPU.

    Every method needs float64 and eigendecompositions. Apple's MPS has neither, so "mps" runs on
    the CPU.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        raise InputError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps', not {device!r}."
        ) from None
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {device!r}, but torch sees no such GPU; use device='cpu'.")
    return torch.device("cpu") if resolved.type == "mps" else resolved
