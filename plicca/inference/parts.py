"""Cutting a study into parts that are tested in turn, and joining their p-values."""

import numpy as np
from scipy.special import ndtr, ndtri

from plicca.core.errors import InputError

FEWEST_GROUPS = 10
_FEWEST_FREE_GROUPS = 4
_GROUPS_IN_A_PART = 12
_SMALL_BLOCK = 18


def blocks_of_groups(groups: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Each group's block, from codes for the rows. A group may not span blocks."""
    group_blocks = blocks[np.unique(groups, return_index=True)[1]]
    strays = np.flatnonzero(group_blocks[groups] != blocks)
    if strays.size:
        raise InputError(
            f"blocks puts row {strays[0]} in another block than the rest of its group; "
            "a group moves as a whole, so give all of its rows one block."
        )
    return group_blocks


def free_groups(groups: np.ndarray, blocks: np.ndarray) -> int:
    """How many groups there are beyond one for each block: 0 where nothing can be permuted."""
    return len(np.unique(groups)) - len(np.unique(blocks))


def cut_into_parts(
    groups: np.ndarray, blocks: np.ndarray, most_tests: int, spent: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The rows of the first part, which only trains, and of up to `most_tests` others.

    The cut looks at no data. There are fewer parts where each would have too little left after
    `spent` degrees of freedom go to confounds and modes.
    """
    group_blocks = blocks_of_groups(groups, blocks)
    n_groups = len(group_blocks)
    if n_groups < FEWEST_GROUPS:
        raise InputError(
            f"There are {n_groups} independent rows or groups, which is too few groups to split "
            f"into training and test parts; at least {FEWEST_GROUPS} are needed."
        )
    affordable = free_groups(groups, blocks) // (_GROUPS_IN_A_PART + spent) - 2
    n_tests = max(1, min(most_tests, affordable))
    cuts = np.linspace(min(1 / 2, 2 / (n_tests + 2)), 1, n_tests + 1) * n_groups
    ranks = _order(group_blocks, rng).argsort()
    part = np.searchsorted(cuts.round(), ranks[groups], side="right")
    parts = [np.flatnonzero(part == index) for index in range(n_tests + 1)]
    if sum(free_groups(groups[rows], blocks[rows]) for rows in parts[1:]) < _FEWEST_FREE_GROUPS:
        raise InputError(
            f"blocks allow no permutation, or next to none: {n_groups} rows or groups lie in "
            f"{len(np.unique(blocks))} blocks; merge the blocks or leave them out."
        )
    return parts


def _order(group_blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order of groups in which large blocks are spread evenly.

    A small block stays in one piece, since its groups could not trade places once apart.
    """
    positions = np.empty(len(group_blocks))
    for block, size in enumerate(np.bincount(group_blocks)):
        spread = (rng.permutation(size) + rng.random()) / size
        positions[group_blocks == block] = spread if size >= _SMALL_BLOCK else rng.random()
    return np.lexsort((rng.random(len(positions)), positions))


def join_p_values(p_values: np.ndarray, weights: np.ndarray) -> float:
    """Stouffer's rule: uniform if each p-value is uniform given the earlier ones."""
    scores = ndtri(p_values.clip(1e-15, 1 - 1e-15))
    return float(ndtr(weights @ scores / np.linalg.norm(weights)))
