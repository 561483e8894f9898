"""The block correlation operator that both graph models share.

With K the covariance and κ_j a ridge for each block, R_jj = I and
R_ij = (κ_i + K_ii)^(-1/2) K_ij (κ_j + K_jj)^(-1/2). It is held as a factor, in the eigenbasis of
each block, where directions of no variance can be left out with no error.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.core.spectral import eigh, identity

# Eigenvalues below this share of a block's variance are round-off.
_NEGLIGIBLE = 1e-14


def split_blocks(factor: Tensor, labels: Tensor, n_blocks: int) -> Tensor:
    """Columns of `factor` (k, points) by their `labels`, as (k, blocks, m) padded with zeros.

    Points labelled −1 are left out.
    """
    points = (labels >= 0).nonzero()[:, 0]
    blocks, order = labels[points].sort(stable=True)
    sizes = torch.bincount(blocks, minlength=n_blocks)
    places = torch.arange(len(blocks), device=labels.device) - (sizes.cumsum(0) - sizes)[blocks]
    padded = factor.new_zeros(len(factor), n_blocks, int(sizes.max()))
    padded[:, blocks, places] = factor[:, points[order]]
    return padded


@dataclass
class BlockOperator:
    """Each block's eigenvalues `variances` (p, r), eigenvectors `bases` (p, m, r) and `scores`.

    Blocks are scaled to a total variance of 1, or 0 if flat, so that ridges have no units.
    `scores` (k, p, r) is the covariance's factor in those bases.
    """

    variances: Tensor
    bases: Tensor
    scores: Tensor

    @classmethod
    def of(cls, factor: Tensor) -> "BlockOperator":
        """From a `factor` (k, p, m) whose points are weighted by root quadrature weights."""
        blocks = factor.transpose(0, 1)
        totals = torch.linalg.vector_norm(blocks, dim=(1, 2), keepdim=True)
        blocks = blocks / torch.where(totals > 0, totals, 1)
        if blocks.shape[2] <= blocks.shape[1]:
            values, vectors = (part.flip(-1) for part in eigh(blocks.mT @ blocks))
        else:
            vectors, singular, _ = torch.linalg.svd(blocks.mT, full_matrices=False)
            values = singular.square()
        kept = values > _NEGLIGIBLE
        rank = max(int(kept.sum(1).max()), 1)
        bases = (vectors * kept[:, None])[..., :rank]
        return cls((values * kept)[:, :rank], bases, (blocks @ bases).transpose(0, 1).contiguous())

    @property
    def live(self) -> Tensor:
        """Which blocks (p,) are not flat."""
        return self.variances[:, 0] > 0

    def ridges(self, ridge: float, balance: float) -> Tensor:
        """Each block's ridge (p, 1): within a factor `balance` of `ridge`, for equal dimensions.

        By chance alone, a block that keeps more dimensions is more correlated with every other.
        """
        ridges = torch.full_like(self.variances[:, :1], ridge)
        if balance == 1 or ridge == 0 or not self.live.any():
            return ridges
        target = self.kept(ridges).sum(1)[self.live].median()
        reach = math.log(balance)
        # Bisection on the log scale. The faint slope settles blocks whose dimension hardly moves.
        shift = torch.zeros_like(ridges)
        for halving in range(1, 31):
            excess = self.kept(ridge * shift.exp()).sum(1, keepdim=True) - target - 1e-3 * shift
            shift += excess.sign() * (reach / 2**halving)
        return ridge * shift.exp()

    def kept(self, ridges: Tensor) -> Tensor:
        """The share d / (d + κ) of each direction (p, r) that the ridge keeps."""
        return self.variances * self._inverse(ridges)

    def whitened(self, ridges: Tensor) -> Tensor:
        """Z (k, p, r), such that R_ij = Z_iᵀ Z_j."""
        return self.scores * self._inverse(ridges).sqrt()

    def _inverse(self, ridges: Tensor) -> Tensor:
        return torch.where(self.variances > 0, 1 / (self.variances + ridges), 0)


def gram(factor: Tensor) -> Tensor:
    """FᵀF as (p, r, p, r), for F (k, p, r)."""
    flat = factor.flatten(1)
    return (flat.T @ flat).view(*factor.shape[1:], *factor.shape[1:])


def correlation_matrix(whitened: Tensor) -> Tensor:
    """R as (p, r, p, r), from Z (k, p, r)."""
    matrix = gram(whitened)
    matrix.diagonal(dim1=0, dim2=2).copy_(identity(matrix.shape[1], matrix)[..., None])
    return matrix
