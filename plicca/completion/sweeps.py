"""The canonical completion of positive definite blocks, in place, by Cholesky factors.

Each sweep returns the least pivot that it met, as a share of its variance: the caller's only sign
of blocks that are singular or indefinite, read once at the end.
"""

import numpy as np
import torch
from torch import Tensor

from plicca.completion.domain import intervals_of
from plicca.completion.patterns import Step

# Intervals that advance by up to this many points in all are joined into one before the sweep.
_JOIN = 40


def sweep_tree(matrix: Tensor, steps: list[Step]) -> Tensor:
    """Complete any chordal pattern, a clique at a time."""
    pivots = []
    for step in steps:
        clique, behind = (torch.from_numpy(x).to(matrix.device) for x in (step.clique, step.behind))
        slopes, pivot = regress(matrix[clique[:, None], clique], len(step.shared))
        block = slopes @ matrix[clique[: len(step.shared), None], behind]
        matrix[step.start : step.stop, behind] = block
        matrix[behind, step.start : step.stop] = block.T
        pivots.append(pivot)
    return torch.stack(pivots).min()


def sweep_serrated(matrix: Tensor, first: np.ndarray) -> Tensor:
    """Complete a serrated pattern. A band's many intervals are first joined into a few."""
    runs = _runs(intervals_of(first))
    pivots = _fill_corners(matrix, first, [run for run in runs if run[0] != run[1]])
    start = 0
    for (left, _), (_, stop) in runs:
        slopes, pivot = regress(matrix[left:stop, left:stop], start - left)
        block = slopes @ matrix[left:start, :left]
        matrix[start:stop, :left] = block
        matrix[:left, start:stop] = block.T
        pivots.append(pivot)
        start = stop
    return torch.stack(pivots).min()


def regress(block: Tensor, n_shared: int) -> tuple[Tensor, Tensor]:
    """The slopes of a block's later points on its first `n_shared`, and its least pivot."""
    factor, pivot = _cholesky(block)
    slopes = torch.linalg.solve_triangular(
        factor[:n_shared, :n_shared], factor[n_shared:, :n_shared], upper=False, left=False
    )
    return slopes, pivot


def _cholesky(blocks: Tensor) -> tuple[Tensor, Tensor]:
    factor, failed = torch.linalg.cholesky_ex(blocks)
    pivots = factor.diagonal(dim1=-2, dim2=-1).square() / blocks.diagonal(dim1=-2, dim2=-1)
    return factor, torch.where(failed.any(), -1.0, pivots.min().nan_to_num(-1.0))


Run = tuple[tuple[int, int], tuple[int, int]]


def _runs(intervals: list[tuple[int, int]]) -> list[Run]:
    """The first and last of each run of intervals that are close, and share some points."""
    runs = [(intervals[0], intervals[0])]
    for start, stop in intervals[1:]:
        head = runs[-1][0]
        if max(start - head[0], stop - head[1]) <= _JOIN and start < head[1]:
            runs[-1] = (head, (start, stop))
        else:
            runs.append(((start, stop), (start, stop)))
    return runs


def _fill_corners(matrix: Tensor, first: np.ndarray, runs: list[Run]) -> list[Tensor]:
    """Complete the square over each run, all runs at once.

    Given the core that a run's intervals share, whiten the points before it and those after it,
    each from the core outwards. Their correlations are then known on a staircase, and the rest of
    that small matrix follows column by column, with no further look at the core.
    """
    if not runs:
        return []
    height = max(tail[0] - head[0] for head, tail in runs)
    width = max(tail[1] - head[1] for head, tail in runs)
    correlations = matrix.new_zeros(len(runs), height, width)
    depths = np.full((len(runs), width), height)
    parts, pivots = [], []
    for number, ((a, c), (b, d)) in enumerate(runs):
        core, pivot = _cholesky(matrix[b:c, b:c])
        sides = torch.cat([matrix[b:c, a:b].flip(1), matrix[b:c, c:d]], 1)
        left, right = torch.linalg.solve_triangular(core, sides, upper=False).split(
            [b - a, d - c], 1
        )
        before, pivot_before = _cholesky(matrix[a:b, a:b].flip(0, 1) - left.T @ left)
        after, pivot_after = _cholesky(matrix[c:d, c:d] - right.T @ right)
        explained = left.T @ right
        # Triangular solves carry nothing from the unknown entries to the known ones.
        cross = (matrix[a:b, c:d].flip(0) - explained).nan_to_num_(0.0)
        cross = torch.linalg.solve_triangular(before, cross, upper=False)
        cross = torch.linalg.solve_triangular(after.T, cross, upper=True, left=False)
        correlations[number, : b - a, : d - c] = cross
        depths[number, : d - c] = b - first[c:d]
        parts.append((explained, before, after))
        pivots += [pivot, pivot_before, pivot_after]
    known = torch.from_numpy(np.arange(height)[:, None] < depths[:, None, :]).to(matrix.device)
    _fill_staircase(correlations, known)
    for number, ((a, c), (b, d)) in enumerate(runs):
        explained, before, after = parts[number]
        filled = explained + before @ correlations[number, : b - a, : d - c] @ after.T
        corner = torch.where(
            known[number, : b - a, : d - c].flip(0), matrix[a:b, c:d], filled.flip(0)
        )
        matrix[a:b, c:d], matrix[c:d, a:b] = corner, corner.T
    return pivots


def _fill_staircase(correlations: Tensor, known: Tensor) -> None:
    """Complete (runs, h, w) correlations between two white vectors, known atop each column."""
    correlations *= known
    for column in range(1, correlations.shape[2]):
        earlier, given = correlations[:, :, :column], correlations[:, :, column : column + 1]
        top = earlier * known[:, :, column, None]
        residual = -top.mT @ top
        residual.diagonal(dim1=1, dim2=2).add_(1)
        slopes = torch.cholesky_solve(top.mT @ given, torch.linalg.cholesky_ex(residual).L)
        given -= (earlier - top) @ slopes
