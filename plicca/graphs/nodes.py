"""Users' curves at several nodes, as one table of points with a node for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.arrays import as_tensor, require_finite
from plicca.core.errors import InputError
from plicca.core.grids import as_times, quadrature_weights
from plicca.core.settings import check_number
from plicca.graphs.memory import require_memory
from plicca.graphs.operator import split_blocks


@dataclass
class Nodes:
    """Each node's name and number of points, and the root of its inner product.

    A root is (m,) for quadrature weights, or (m, m) for a basis.
    """

    names: np.ndarray
    sizes: list[int]
    roots: list[Tensor]

    def blocks(self, factor: Tensor) -> Tensor:
        """A `factor` (k, points) as (k, nodes, m), in coordinates with the plain inner product."""
        parts = zip(factor.split(self.sizes, dim=1), self.roots, strict=True)
        weighted = torch.cat([f * root if root.ndim == 1 else f @ root for f, root in parts], dim=1)
        labels = torch.repeat_interleave(torch.tensor(self.sizes, device=factor.device))
        return split_blocks(weighted, labels, len(self.sizes))


def read_curves(curves: Any, device: torch.device) -> tuple[Tensor, list[int], list[Any] | None]:
    """Curves as (n, points), each node's number of points, and the nodes' names if given."""
    if isinstance(curves, Mapping):
        return _read_mapping(curves, device)
    shape: Sequence[int] = getattr(curves, "shape", ())
    if len(shape) == 3:
        require_room([shape[2]] * shape[1], shape[0], device)
    values = as_tensor(curves, "curves", device)
    if values.ndim != 3 or not values.numel():
        raise InputError(
            f"curves has shape {tuple(values.shape)}; give (n, nodes, times), or for nodes of "
            "unequal size a dict from each node's name to its curves (n, times)."
        )
    require_finite(values, "curves", allow_nan=True)
    return values.flatten(1), [values.shape[2]] * values.shape[1], None


def _read_mapping(
    curves: Mapping[Any, Any], device: torch.device
) -> tuple[Tensor, list[int], list[Any]]:
    parts: list[Tensor] = []
    index = None
    for name, given in curves.items():
        label = f"curves[{name!r}]"
        if isinstance(given, pd.DataFrame | pd.Series):
            index = given.index if index is None else index
            if not given.index.equals(index):
                raise InputError(f"{label} has another index than earlier nodes; align their rows.")
        part = as_tensor(given, label, device)
        part = part[:, None] if part.ndim == 1 else part
        if part.ndim != 2 or not part.numel() or (parts and len(part) != len(parts[0])):
            raise InputError(
                f"{label} has shape {tuple(part.shape)}; give (n, times), with one n for all nodes."
            )
        require_finite(part, label, allow_nan=True)
        parts.append(part)
    if not parts:
        raise InputError("curves is empty; give the curves of at least two nodes.")
    return torch.cat(parts, dim=1), [part.shape[1] for part in parts], list(curves)


def read_sizes(sizes: Any, n_points: int) -> list[int]:
    """Each node's number of points, from one number for all or a list."""
    listed = [sizes] if np.ndim(sizes) == 0 else list(sizes)
    for size in listed:
        check_number("sizes", size, minimum=1, integer=True)
    if np.ndim(sizes) == 0:
        listed *= n_points // sizes
    if sum(listed) != n_points:
        raise InputError(
            f"sizes covers {sum(listed)} points, but covariance has {n_points} rows; "
            "give the number of points of each node."
        )
    return [int(size) for size in listed]


def require_room(sizes: Sequence[int], n_rows: int, device: torch.device) -> None:
    """Refuse nodes whose correlation and the solver's copies of it would not fit in memory."""
    size = max(sizes, default=0)
    needed = 88 * (len(sizes) * min(size, n_rows)) ** 2 + 80 * n_rows * len(sizes) * size
    problem = f"{len(sizes):,} nodes of up to {size:,} points"
    require_memory(needed, device, problem, "use fewer nodes, or fewer points or coefficients")


def describe_nodes(
    sizes: list[int], names: Any, times: Any, gram: Any, device: torch.device
) -> Nodes:
    """Check the nodes' `names`, and `times` or `gram`: one for all nodes, or a dict by name."""
    if len(sizes) < 2:
        raise InputError(
            "There is only one node; give at least two, or use ContinuousGraphicalModel for the "
            "graph within one curve."
        )
    keys = list(range(len(sizes)) if names is None else names)
    texts = np.array([str(key) for key in keys], dtype=object)
    if len(set(texts)) != len(sizes) or len(texts) != len(sizes):
        raise InputError(
            f"node_names has {len(texts)} names, {len(set(texts))} of them distinct, but there are "
            f"{len(sizes)} nodes; give each its own name."
        )
    shared: dict[int, Tensor] = {}
    roots = []
    for key, size in zip(keys, sizes, strict=True):
        if size not in shared or isinstance(times, Mapping) or isinstance(gram, Mapping):
            shared[size] = _root(_of_node(times, key), _of_node(gram, key), size, device)
        roots.append(shared[size])
    for argument, given in (("times", times), ("gram", gram)):
        if isinstance(given, Mapping) and (unknown := [key for key in given if key not in keys]):
            raise InputError(f"{argument} names {unknown[0]!r}, which is no node; check its keys.")
    return Nodes(texts, sizes, roots)


def _of_node(setting: Any, key: Any) -> Any:
    return setting.get(key) if isinstance(setting, Mapping) else setting


def _root(times: Any, gram: Any, size: int, device: torch.device) -> Tensor:
    if gram is None:
        return quadrature_weights(as_times(times, size, device)).sqrt()
    if times is not None:
        raise InputError("Give times for values at points or gram for coefficients, but not both.")
    matrix = as_tensor(gram, "gram", device)
    if matrix.shape == (size, size) and torch.dist(matrix, matrix.T) <= 1e-6 * matrix.norm():
        root, failure = torch.linalg.cholesky_ex(matrix)
        if not failure:
            return root
    raise InputError(
        f"gram must be the positive definite ({size}, {size}) matrix of the basis functions' "
        f"inner products; this one, of shape {tuple(matrix.shape)}, is not."
    )
