"""The proximal operator of the group lasso."""

import torch
from torch import Tensor


def shrinkage_factor(norms: Tensor, threshold: Tensor | float) -> Tensor:
    """max(0, 1 − threshold / norm): what the proximal step multiplies a group of that norm by."""
    return (1 - threshold / norms.clamp_min(torch.finfo(norms.dtype).tiny)).clamp_min(0)


def group_norms(rows: Tensor, membership: Tensor | None = None) -> Tensor:
    """The norm (..., p, 1) of the group to which each row of (..., p, d) belongs.

    `membership` (p,) numbers each row's group from 0; without it, each row is a group.
    """
    if membership is None:
        return torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    squares = rows.square().sum(-1, keepdim=True)
    totals = torch.zeros_like(squares).index_add_(-2, membership, squares)
    return totals.index_select(-2, membership).sqrt()


def shrink_groups(
    rows: Tensor, threshold: Tensor | float, membership: Tensor | None = None
) -> Tensor:
    """Shorten each group of rows of (..., p, d) by `threshold`, which broadcasts to (..., p, 1)."""
    return rows * shrinkage_factor(group_norms(rows, membership), threshold)
