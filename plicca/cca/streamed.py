"""A first stage for a Y too large to copy, such as a memory-mapped array."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from plicca.cca.principal import at_least_one_column, column_blocks, leading_eigenpairs
from plicca.core.arrays import allocate, as_tensor, like
from plicca.core.device import Device
from plicca.core.estimator import Estimator
from plicca.core.random import RandomState, make_rng, normal

# A Y with more values than this is streamed, unless the model has a reducer of its own.
MOST_VALUES_IN_MEMORY = 2**27
_VALUES_AT_ONCE = 2**24
_ROWS_TO_START = 2048


class StreamedSubspace(Estimator):
    """Coordinates in about the span of Y's leading principal axes, from blocks of rows.

    Subspace iteration finds the span on a sample, and one pass over all rows refines it, so time
    is linear in the rows and memory does not depend on them. With few rows, the span is exact.
    """

    def __init__(
        self, n_components: int = 256, *, device: Device = "auto", random_state: RandomState = None
    ) -> None:
        self.n_components = n_components
        self.device = device
        self.random_state = random_state

    def fit(self, y: Tensor, rows: Tensor | None = None) -> Self:
        """Fit to `rows` of `y` (n, ...), by default to all, without copying more than a block."""
        rng, flat = make_rng(self.random_state), y.reshape(len(y), -1)
        rows = torch.arange(len(y), device=y.device) if rows is None else rows
        sample = rows[torch.from_numpy(rng.permutation(len(rows))[:_ROWS_TO_START]).to(rows)]
        # Any point near the mean will do, since the model centres the coordinates itself.
        self._centre_ = flat.new_zeros(flat.shape[1], device=self._device)
        totals = [block.sum(0, dtype=torch.float64) for block in self._blocks(flat, sample)]
        self._centre_ = (torch.stack(totals).sum(0) / len(sample)).to(self._centre_)
        rank = min(self.n_components, len(rows), flat.shape[1])
        axes = normal(rng, (flat.shape[1], rank), self._centre_)
        for some in (sample, sample, rows):
            product = torch.zeros_like(axes)
            for block in self._blocks(flat, some.sort().values):
                product.addmm_(block.mT, block @ axes)
            axes = torch.linalg.qr(product / product.abs().max().clamp_min(1e-30)).Q
        self._axes_ = axes.contiguous()
        return self

    def fit_gram(self, y: Tensor, gram: Tensor) -> Self:
        """Fit to all rows of `y` in one pass, from their `row_gram`."""
        squares, vectors = leading_eigenpairs(gram, self.n_components)
        shares, blocks = at_least_one_column(vectors * squares.rsqrt()), column_blocks(y)
        self._centre_ = torch.cat([block.mean(0) for block in blocks])
        self._axes_ = y.new_empty(len(self._centre_), shares.shape[1])
        for block, axes in zip(blocks, self._axes_.split(blocks[0].shape[1]), strict=True):
            # The shares of each axis sum to zero, so double precision needs no centring.
            axes.copy_(block.double().mT @ shares)
        return self

    def transform(self, y: Tensor) -> Tensor:
        """Coordinates (n, n_components)."""
        blocks = self._blocks(y.reshape(len(y), -1), torch.arange(len(y), device=y.device))
        return torch.cat([block @ self._axes_ for block in blocks])

    def inverse_transform(self, coordinates: Any) -> Any:
        """Flat rows of Y."""
        values = as_tensor(coordinates, "coordinates", self._axes_.device, self._axes_.dtype)
        return like(torch.addmm(self._centre_, values, self._axes_.mT), coordinates)

    def _blocks(self, flat: Tensor, rows: Tensor) -> Iterator[Tensor]:
        """Centred copies of `rows`, each of which overwrites the one before."""
        parts = rows.split(max(1, _VALUES_AT_ONCE // flat.shape[1]))
        room = allocate((len(parts[0]), flat.shape[1]), flat)
        for part in parts:
            block = torch.index_select(flat, 0, part, out=room[: len(part)])
            yield block.to(self._centre_).sub_(self._centre_)
