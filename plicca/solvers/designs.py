"""The covariates of a batch of regressions, as Gram matrices or as weighted rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.core.spectral import matrix_power


def take_rows(matrices: Tensor, index: Tensor) -> Tensor:
    """Rows `index` (b, k) of each of (b, p, m), or of one shared (1, p, m), as (b, k, m)."""
    if len(matrices) > 1:
        index = index + matrices.shape[1] * torch.arange(len(index), device=index.device)[:, None]
    return matrices.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)


@dataclass
class GramDesign:
    """Problems given by XᵀX / n, (b, p, p). Best where n is not much below p."""

    gram: Tensor

    def restrict(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The Gram matrices (b, k, k) of columns `index` (b, k), and what `spread` needs."""
        rows = take_rows(self.gram, index)
        return rows.gather(2, index[:, None].expand(-1, index.shape[1], -1)), rows

    def spread(self, weights: Tensor, rows: Tensor) -> Tensor:
        """BᵀXᵀX / n (b, m, p) for Bᵀ (b, m, k) on the restricted columns."""
        return weights @ rows

    def variances(self, index: Tensor, weights: Tensor) -> Tensor:
        """The mean square (b, m) of XB, for B (b, k, m) on the columns `index`."""
        return (self.restrict(index)[0] @ weights).mul_(weights).sum(1)

    def least_squares(self, cross: Tensor) -> Tensor:
        """The shortest B (b, p, d) that solves the normal equations for XᵀZ / n."""
        return matrix_power(self.gram, -1, 1e-13) @ cross

    def __getitem__(self, problems: slice) -> "GramDesign":
        return GramDesign(self.gram[problems])


@dataclass
class RowDesign:
    """Problems given by rows, so that no p × p matrix is formed. Best where p ≫ n.

    `columns` is Xᵀ, (b, p, n) or shared as (1, p, n). `shares` (b, n) weighs each problem's rows
    and sums to one. Under those weights, (X − `mean`) · `scale` is standardised; both are (b, p).
    """

    columns: Tensor
    shares: Tensor
    mean: Tensor
    scale: Tensor

    def restrict(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The Gram matrices (b, k, k) of columns `index` (b, k), and what `spread` needs."""
        chosen = self._standardised(index)
        weighted = chosen * self.shares[:, None]
        return weighted @ chosen.mT, weighted

    def spread(self, weights: Tensor, weighted: Tensor) -> Tensor:
        """BᵀXᵀX / n (b, m, p) for Bᵀ (b, m, k) on the restricted columns."""
        # The fitted values have mean zero, so the columns need no centring.
        return (weights @ weighted @ self.columns.squeeze(0).mT).mul_(self.scale[:, None])

    def variances(self, index: Tensor, weights: Tensor) -> Tensor:
        """The mean square (b, m) of XB, for B (b, k, m) on the columns `index`."""
        return ((weights.mT @ self._standardised(index)).square_() @ self.shares[..., None])[..., 0]

    def least_squares(self, cross: Tensor) -> Tensor:
        """The shortest B (b, p, d) that solves the normal equations for XᵀZ / n."""
        root = (self.columns - self.mean[..., None]).mul_(self.scale[..., None])
        root *= self.shares.sqrt()[:, None]
        inverse = matrix_power(root.mT @ root, -1)
        return root @ (inverse @ (inverse @ (root.mT @ cross)))

    def __getitem__(self, problems: slice) -> "RowDesign":
        columns = self.columns if len(self.columns) == 1 else self.columns[problems]
        return RowDesign(columns, self.shares[problems], self.mean[problems], self.scale[problems])

    def _standardised(self, index: Tensor) -> Tensor:
        chosen = take_rows(self.columns, index).sub_(self.mean.gather(1, index)[..., None])
        return chosen.mul_(self.scale.gather(1, index)[..., None])


Design = GramDesign | RowDesign
