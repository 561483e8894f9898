"""The estimator of Waghmare (2023), equations (1.11) and (1.12): truncated inverses on overlaps."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.completion.patterns import serrated_steps
from plicca.core.errors import InputError
from plicca.core.settings import check_number
from plicca.core.spectral import eigh, pseudo_power


def check_amount(name: str, value: Any) -> None:
    """Refuse what is neither a number of components nor a share of the variance."""
    whole = isinstance(value, Integral)
    check_number(name, value, minimum=int(whole), maximum=np.inf if whole else 1, integer=whole)


def count_components(values: Tensor, amount: float) -> int:
    """How many of the descending eigenvalues to keep: a number, or enough for a share of them."""
    available = int((pseudo_power(values, 0) > 0).sum())
    if isinstance(amount, Integral):
        return min(int(amount), available)
    return min(int((values[:available].cumsum(0) <= amount * values.sum()).sum()) + 1, available)


def complete_truncated(
    partial: Tensor, first: np.ndarray, weights: Tensor, rank: Any
) -> tuple[Tensor, list[int]]:
    """Fill (p, p) `partial` outside its domain, and give the rank used at each overlap.

    `weights` (p,) are those of quadrature, so that the eigenvalues are the integral operator's.
    """
    steps = serrated_steps(first)[1:]
    amounts = list(rank) if np.ndim(rank) else [rank] * len(steps)
    if len(amounts) != len(steps):
        raise InputError(
            f"rank has {len(amounts)} entries, but the domain has {len(steps)} overlaps; give one "
            "for each, or a single number."
        )
    scale = weights.sqrt().outer(weights.sqrt())
    operator, ranks = partial * scale, []
    for step, amount in zip(steps, amounts, strict=True):
        left = int(step.shared[0])
        shared, new = slice(left, step.start), slice(step.start, step.stop)
        values, vectors = (part.flip(-1) for part in eigh(operator[shared, shared]))
        ranks.append(count_components(values, amount))
        values, vectors = values[: ranks[-1]], vectors[:, : ranks[-1]]
        block = (operator[:left, shared] @ vectors / values) @ (vectors.T @ operator[shared, new])
        operator[:left, new], operator[new, :left] = block, block.T
    return torch.div(operator, scale), ranks
