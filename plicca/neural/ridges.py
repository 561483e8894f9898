"""Ridge regressions on one set of features, with their exact leave-out errors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import eigh, identity

# A direction with less than this share of the lightest ridge in variance is never used.
_UNUSED = 3e-3


class Ridges:
    """Orthonormal `scores` (n, r) of centred features, with the `filters` (f, r) that shrink them.

    `ridges` are relative to the largest eigenvalue, and each of `ranks` is a plain cut-off. The
    rows in each of `blocks`, (blocks, size) tensors, are left out together.
    """

    def __init__(
        self, centred: Tensor, blocks: list[Tensor], ridges: np.ndarray, ranks: Sequence[int] = ()
    ) -> None:
        values, vectors = eigh(centred.mT @ centred)
        rank = max(1, int((values > _UNUSED * ridges.min() * values[-1]).sum()))
        values, vectors = values.flip(0)[:rank].clamp_min(1e-30), vectors[:, -rank:].flip(1)
        self.to_weights = vectors / values.sqrt()
        self.scores = centred @ self.to_weights

        filters = values / (values + values[0] * values.new_tensor(ridges)[:, None])
        # Ridges too small to matter repeat each other; those that interpolate predict nothing.
        freedom = filters.sum(1)
        useful = (freedom < 0.9 * (len(centred) - 1)) & (freedom > freedom.roll(-1) + 0.1)
        useful[-1] = True
        cuts = values.new_tensor([cut for cut in ranks if cut < min(rank, len(centred) / 2)])
        truncations = torch.arange(rank, device=values.device) < cuts[:, None]
        self.filters = torch.cat([filters[useful], truncations.to(values)])
        self.blocks = blocks
        leverages = self.filters @ self.scores.square().mT + 1 / len(centred)
        self.inflation = 1 / (1 - leverages).clamp_min(1e-9)
        self.inflations = [self._block_inflation(rows) for rows in blocks]

    def project(self, targets: Tensor) -> Tensor:
        """The coefficients (t, r) of centred `targets` (t, n) on the scores."""
        return targets.to(self.scores) @ self.scores

    def errors(self, targets: Tensor, chosen: slice = slice(None)) -> Tensor:
        """(t, filters, n): each row's prediction by the fit without its block, less its target.

        The mean of the other rows mirrors a row's own value, so it is left out as well.
        """
        n_rows, own = targets.shape[1], targets.to(self.scores)[:, None]
        coefficients = self.filters[chosen] * self.project(targets)[:, None]
        excess = (coefficients @ self.scores.mT).sub_(own)
        in_blocks = [
            torch.einsum("fbij,tfbj->tfbi", inflation[chosen], excess[..., rows])
            + own[..., rows].sum(-1, keepdim=True) / (n_rows - rows.shape[1])
            for rows, inflation in zip(self.blocks, self.inflations, strict=True)
        ]
        errors = excess.mul_(self.inflation[chosen]).add_(own / (n_rows - 1))
        for rows, part in zip(self.blocks, in_blocks, strict=True):
            errors[..., rows] = part
        return errors

    def _block_inflation(self, rows: Tensor) -> Tensor:
        """(I − H)⁻¹ within each block of rows (blocks, size), for each filter's hat matrix H."""
        scores = self.scores[rows].double()
        hat = torch.stack([(scores * weights) @ scores.mT for weights in self.filters])
        rest = (1 + 1e-9) * identity(rows.shape[1], hat) - hat - 1 / len(self.scores)
        return torch.linalg.inv(rest).to(self.scores)
