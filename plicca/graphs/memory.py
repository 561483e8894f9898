"""Refusing a problem that cannot fit, before any work is done."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch

from plicca.core.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit(device: torch.device) -> float:
    """The bytes of memory on `device`, within a container's limit; infinite where unknown."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed: float, device: torch.device, problem: str, remedy: str) -> None:
    """Refuse `problem` if it needs more bytes than `device` has."""
    limit = memory_limit(device)
    if needed > limit:
        raise InputError(
            f"{problem} would need about {needed / 1e9:,.1f} GB of memory, but the device "
            f"({device}) has {limit / 1e9:,.1f} GB; {remedy}."
        )
