"""The permutation test of one mode on one set of held-out rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import eigh, pseudo_power

_BATCH_VALUES = 2**20
# Scores have unit variance on the training rows, so less than this is round-off.
_NEGLIGIBLE_VARIANCE = 1e-10


@dataclass(frozen=True)
class Permutations:
    """Rearrangements (count, groups) of whole groups. The first leaves everything in place.

    A group's mean moves to another group of its block, whatever their sizes. The deviations of
    its rows from that mean stay, and change sign together or not at all.
    """

    groups: Tensor
    sources: Tensor
    signs: Tensor

    @classmethod
    def draw(
        cls,
        groups: np.ndarray,
        blocks: np.ndarray,
        count: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> "Permutations":
        """`count` random rearrangements after the identity, for each row's group and block."""
        _, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
        group_blocks = blocks[first_rows]
        sources = np.tile(np.arange(len(first_rows), dtype=np.int32), (count + 1, 1))
        for block in np.unique(group_blocks):
            members = np.flatnonzero(group_blocks == block)
            sources[1:, members] = rng.permuted(sources[1:, members], axis=1)
        signs = np.ones(sources.shape, dtype=np.int8)
        signs[1:] -= 2 * rng.integers(2, size=signs[1:].shape, dtype=np.int8)
        return cls(*(torch.from_numpy(part).to(device) for part in (codes, sources, signs)))

    def statistics(self, x_score: Tensor, y_score: Tensor, nuisance: Tensor) -> Tensor:
        """Σc / √Σc² under each rearrangement of `y_score`, where c is a group's sum of x·y.

        Dividing by the spread of the groups' own terms keeps the test valid where groups differ
        in size or variance. Both scores are orthogonal to the orthonormal `nuisance`, which is
        removed again after each rearrangement.
        """
        n_groups = self.sources.shape[1]
        sizes = self.groups.bincount()
        means = y_score.new_zeros(n_groups).index_add_(0, self.groups, y_score) / sizes
        deviations = y_score - means[self.groups]
        alone = n_groups == len(y_score)
        step = max(1, _BATCH_VALUES // len(y_score))
        results = []
        for sources, signs in zip(self.sources.split(step), self.signs.split(step), strict=True):
            moved = means[sources[:, self.groups]]
            if not alone:
                moved.addcmul_(signs[:, self.groups], deviations)
            terms = moved.addmm_(moved @ nuisance, nuisance.T, alpha=-1).mul_(x_score)
            if not alone:
                terms = terms.new_zeros(sources.shape).index_add_(1, self.groups, terms)
            results.append(terms.sum(1) / terms.norm(dim=1).clamp_min(_NEGLIGIBLE_VARIANCE))
        return torch.cat(results)


def span(columns: Tensor) -> Tensor:
    """An orthonormal basis (n, rank) for `columns` (n, k) of about unit variance."""
    basis, _ = _principal(columns)
    return basis[:, basis.any(0)]


def remove(columns: Tensor, nuisance: Tensor) -> Tensor:
    """What is left of `columns` (..., n, k) beside the orthonormal `nuisance` (n, r)."""
    return columns - nuisance @ (nuisance.T @ columns)


def last_mode_p_value(
    x_scores: Tensor,
    y_scores: Tensor,
    nuisance: Tensor,
    permutations: Permutations,
    rng: np.random.Generator,
) -> float:
    """The p-value for "the covariance of these (n, k) scores has rank below k".

    An estimated mode k leaks the true modes before it, so the pair tested is the weakest of a
    fresh CCA between the scores, given the stronger pairs. Its sign is that of the determinant,
    which is positive where the fitted modes replicate.
    """
    x_basis, y_basis = _whiten(x_scores), _whiten(y_scores)
    left, correlations, right = torch.linalg.svd(x_basis.T @ y_basis)
    x_pairs, y_pairs = x_basis @ left, y_basis @ right.T
    orientation = torch.linalg.det(left @ right).sign() * (correlations[-1] > _NEGLIGIBLE_VARIANCE)
    nuisance = torch.cat([nuisance, y_pairs[:, :-1]], dim=1)
    statistics = permutations.statistics(orientation * x_pairs[:, -1], y_pairs[:, -1], nuisance)
    excess = statistics - statistics[0]
    above, tied = int((excess > 1e-9).sum()), int((excess.abs() <= 1e-9).sum())
    # Breaking ties at random makes the p-value exactly uniform, as the rule that joins parts needs.
    return (above + rng.random() * tied) / len(statistics)


def _whiten(columns: Tensor) -> Tensor:
    """The orthonormal columns nearest to `columns` (n, k), which keep their orientation."""
    basis, axes = _principal(columns)
    return basis @ axes.T


def _principal(columns: Tensor) -> tuple[Tensor, Tensor]:
    values, axes = eigh(columns.T @ columns)
    values = values * (values > _NEGLIGIBLE_VARIANCE * len(columns))
    return columns @ (axes * pseudo_power(values, -0.5)), axes
