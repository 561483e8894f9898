"""Curves that were entered more than once, which would pass for independent evidence."""

import warnings

import torch
from torch import Tensor

# Where half the points tell this share of the distinct curves apart, no two agree by chance.
_TOLD_APART = 0.95


def without_copies(curves: Tensor, stacklevel: int) -> Tensor:
    """The rows of `curves` (n, points) that repeat no earlier one, with a warning if any does.

    Coarse data, such as a few binary points, tie by chance and are left whole.
    """
    # Equal rows have equal ranges, which nearly always settles it without sorting whole rows.
    values = curves.nan_to_num(nan=0.0)
    if len((values.amax(1) - values.amin(1)).unique()) == len(curves):
        return curves
    values = curves.nan_to_num(nan=torch.inf)
    distinct, kinds = values.unique(dim=0, return_inverse=True)
    if len(distinct) in (1, len(curves)) or curves.shape[1] < 2:
        return curves
    told_apart = max(len(distinct[:, start::2].unique(dim=0)) for start in (0, 1))
    if told_apart < _TOLD_APART * len(distinct):
        return curves
    rows = torch.arange(len(curves), device=curves.device)
    firsts = rows.new_zeros(len(distinct)).scatter_reduce(
        0, kinds, rows, "amin", include_self=False
    )
    originals = firsts[kinds]
    copy = int(rows[originals != rows][0])
    warnings.warn(
        f"Only {len(distinct)} of the {len(curves)} rows of curves are distinct (row {copy} "
        f"repeats row {int(originals[copy])}); each counts once, as copies give false edges.",
        stacklevel=stacklevel + 1,
    )
    return curves[originals == rows]
