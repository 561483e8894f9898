"""The log-determinant and inverse of a matrix with few nonzero blocks.

Nodes of low degree are eliminated in rounds, each round a batch of nodes that are not joined.
Only the core that is left is factorised as a dense matrix.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import identity

# Beyond these, a dense factorisation is the quicker one.
_MOST_NEIGHBOURS = 10
_SMALLEST_CORE = 240
# Entries between distant nodes would decay to subnormal numbers, which are slow on many CPUs.
_DUST = {torch.float32: 1e-17, torch.float64: 1e-140}


@dataclass
class _Round:
    """Nodes start:stop of the elimination order, and where their blocks are stored."""

    start: int
    stop: int
    neighbours: Tensor
    pivot_slots: Tensor
    link_slots: Tensor
    update_slots: Tensor


class SparseInverse:
    """Inverts symmetric matrices whose blocks (size, size) lie on one boolean `pattern` (p, p).

    Results are in elimination order: `order` lists the nodes, and `position` is its inverse.
    """

    def __init__(self, pattern: np.ndarray, size: int, like: Tensor) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.as_tensor(np.ascontiguousarray(values), device=like.device)

        rounds, core, filled = _eliminate(pattern, size)
        order = np.concatenate([*(nodes for nodes, _ in rounds), core])
        position = np.argsort(order)
        # Slot 0 stays zero, and stands for every absent block.
        slots = filled.cumsum().reshape(filled.shape) * filled
        self._rounds = []
        start = 0
        for nodes, joined in rounds:
            degrees = joined.sum(1, keepdims=True)
            nearest = np.argsort(~joined, axis=1, kind="stable")[:, : max(degrees.max(), 1)]
            real = np.arange(nearest.shape[1]) < degrees
            neighbours = np.where(real, nearest, order[-1])
            stop = start + len(nodes)
            indices = (
                position[neighbours] - stop,
                slots[nodes, nodes],
                slots[nodes[:, None], neighbours] * real,
                slots[neighbours[:, :, None], neighbours[:, None]].ravel(),
            )
            self._rounds.append(_Round(start, stop, *map(tensor, indices)))
            start = stop
        self._slots, self._core_slots = tensor(slots), tensor(slots[np.ix_(core, core)])
        self._store = like.new_empty(int(filled.sum()) + 1, size, size)
        self._identity = identity(size, like)
        self.order, self.position = tensor(order), tensor(position)
        self.is_dense = not rounds

    def factorise(self, rows: Tensor, columns: Tensor, blocks: Tensor) -> float:
        """The log-determinant, or −∞ unless positive definite. Blocks are of one triangle."""
        store, size = self._store.zero_(), blocks.shape[-1]
        store.index_copy_(0, self._slots[columns, rows], blocks.mT)
        store.index_copy_(0, self._slots[rows, columns], blocks)
        self._factors, pivots, failures = [], [], []
        for step in self._rounds:
            root, failure = torch.linalg.cholesky_ex(store[step.pivot_slots])
            inverse_root = torch.linalg.solve_triangular(root, self._identity, upper=False)
            links = inverse_root @ store[step.link_slots].transpose(1, 2).flatten(2)
            update = (links.mT @ links).unflatten(2, (-1, size)).unflatten(1, (-1, size))
            store.index_add_(0, step.update_slots, update.transpose(2, 3).flatten(0, 2), alpha=-1)
            self._factors.append((inverse_root.mT @ inverse_root, -inverse_root.mT @ links))
            pivots.append(root.diagonal(dim1=1, dim2=2).flatten())
            failures.append(failure)
        core = store[self._core_slots].transpose(1, 2).flatten(2).flatten(0, 1)
        self._root, failure = torch.linalg.cholesky_ex(core.add_(_DUST[core.dtype]).mT)
        log_determinant = 2 * torch.cat([*pivots, self._root.diagonal()]).double().log().sum()
        failed = torch.cat([*failures, failure[None]]).any() | log_determinant.isnan()
        return float(log_determinant.masked_fill(failed, -torch.inf))

    def invert(self, out: Tensor) -> Tensor:
        """The inverse (p·size, p·size) of the matrix last factorised; `out` is scratch space."""
        core = torch.cholesky_inverse(self._root).mT
        if self.is_dense:
            return core
        size = len(self._identity)
        out[-len(core) :, -len(core) :] = core
        dust = out.new_full((), _DUST[out.dtype])
        for step, (pivots, gains) in zip(self._rounds[::-1], self._factors[::-1], strict=True):
            start, stop = step.start * size, step.stop * size
            below = _block_rows(out[stop:, stop:], step.neighbours, size)
            across = torch.baddbmm(dust, gains, below).flatten(0, 1)
            out[start:stop, stop:] = across
            out[stop:, start:stop] = across.mT.contiguous()
            own = gains @ _block_rows(out[stop:, start:stop], step.neighbours, size)
            own.unflatten(2, (-1, size)).diagonal(dim1=0, dim2=2).add_(pivots.permute(1, 2, 0))
            out[start:stop, start:stop] = own.flatten(0, 1)
        return out


def _block_rows(matrix: Tensor, nodes: Tensor, size: int) -> Tensor:
    """The rows of each list of `nodes` (k, d), stacked as (k, d·size, columns)."""
    return matrix.unflatten(0, (-1, size))[nodes].flatten(1, 2)


def _eliminate(
    pattern: np.ndarray, size: int
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray, np.ndarray]:
    """Rounds of (nodes, their rows of the graph), the core's nodes, and the pattern with fill."""
    graph = pattern | pattern.T
    np.fill_diagonal(graph, False)
    filled = graph | np.eye(len(graph), dtype=bool)
    left = np.ones(len(graph), dtype=bool)
    rounds = []
    while left.sum() > 1 and left.sum() * size > _SMALLEST_CORE:
        degrees = np.where(left, graph.sum(1), np.inf)
        limit = min(degrees.min() + 2, _MOST_NEIGHBOURS, left.sum() / 2)
        free, chosen = degrees <= limit, []
        for node in np.argsort(degrees, kind="stable")[: min(free.sum(), left.sum() - 1)]:
            if free[node]:
                chosen.append(node)
                free &= ~graph[node]
        if not chosen:
            break
        nodes = np.array(chosen)
        joined = graph[nodes]
        rounds.append((nodes, joined))
        for row in joined:
            graph[np.ix_(row, row)] = True
        filled |= graph
        np.fill_diagonal(graph, False)
        graph[nodes] = graph[:, nodes] = left[nodes] = False
    return rounds, np.flatnonzero(left), filled
