"""Randomness that one `random_state` fixes, without touching a global seed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.core.errors import InputError

RandomState = int | np.random.Generator | np.random.RandomState | None


def make_rng(random_state: RandomState) -> np.random.Generator:
    """A NumPy generator for anything that scikit-learn accepts as `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be None or a whole number of at least 0, not {random_state!r}."
        ) from None


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a part of the work that has its own generator."""
    return int(rng.integers(2**31))


def normal(rng: np.random.Generator, shape: Any, like: Tensor) -> Tensor:
    """Standard normal draws with the device and dtype of `like`, equal on every device."""
    return torch.from_numpy(rng.standard_normal(tuple(shape))).to(like)
