"""Σ⁻¹ for subjects who are seen at most points of the grid, from the few that they lack.

With Q = (K + noise I)⁻¹ on the whole grid and G the inverse of its block at a subject's gaps,
Hᵀ Σ⁻¹ H = Q − Q G Q. The cost for each subject is then cubic in their gaps, not in their visits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.completion.batches import Batch
from plicca.core.spectral import identity

# The difference above loses digits as Q grows, which it does for curves with no noise.
_LARGEST_PRECISION = 3e3


@dataclass
class GapInverse:
    """F models' inverses for the P subjects of a batch, whose schedules are their `gaps`."""

    gaps: Batch
    whole: Tensor  # (F, p, p) Q
    blocks: Tensor  # (F, P, gaps, gaps) G
    log_det: Tensor  # (F, P) of Σ

    @classmethod
    def of(cls, gaps: Batch, covariance: Tensor, noise: Tensor) -> "GapInverse | None":
        """The inverses for (F, p, p) and (F,), or None where they would not be accurate."""
        total = covariance + torch.diag_embed(noise[:, None].expand(-1, gaps.size))
        whole, log_det = inverse_from(torch.linalg.cholesky_ex(total).L)
        if not whole.max() < _LARGEST_PRECISION:
            return None
        blocks, log_dets = inverse_from(gaps.factor(whole, torch.zeros_like(noise)))
        return cls(gaps, whole, blocks, log_det[:, None] + log_dets)

    def solve(self, curves: Tensor) -> Tensor:
        """Hᵀ Σ⁻¹ H x for (F, P, p). Whatever x holds at the gaps cancels."""
        places, real = self.gaps.nodes[0].expand(len(self.whole), -1, -1), self.gaps.seen
        pulls = curves @ self.whole
        fills = (self.blocks @ (pulls.gather(2, places) * real)[..., None])[..., 0]
        return pulls - torch.zeros_like(pulls).scatter_add_(2, places, fills * real) @ self.whole

    def information(self, training: Tensor) -> Tensor:
        """(F, p, p) the sum of Hᵀ Σ⁻¹ H, with weights (F, P)."""
        lost = self.whole @ self._total(self.blocks, training) @ self.whole
        return training.sum(1)[:, None, None] * self.whole - lost

    def sandwich(self, middle: Tensor, training: Tensor) -> Tensor:
        """(F, p, p) the weighted sum of (Hᵀ Σ⁻¹ H) `middle` (Hᵀ Σ⁻¹ H)."""
        inner = self.whole @ middle @ self.whole
        once = self.whole @ self._total(self.blocks, training) @ inner
        twice = self._total(self.blocks @ self.gaps.read_pairs(inner) @ self.blocks, training)
        count = training.sum(1)[:, None, None]
        return count * inner - once - once.mT + self.whole @ twice @ self.whole

    def _total(self, blocks: Tensor, training: Tensor) -> Tensor:
        return self.gaps.spread_pairs(blocks * training[..., None, None])


def inverse_from(factor: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log determinants of the matrices with these Cholesky factors."""
    root, log_det = inverse_root_from(factor)
    return root.mT @ root, log_det


def inverse_root_from(factor: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses of Cholesky factors, and the log determinants of their matrices."""
    root = torch.linalg.solve_triangular(factor, identity(factor.shape[-1], factor), upper=False)
    return root, 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
