"""Ridge regressions on linear and radial units, tuned by their exact leave-one-out predictions.

A network that has seen a row knows its covariates by heart. These regressions give, at almost no
cost, each row's prediction by the fit without it, on which selection can be judged fairly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.spectral import identity
from plicca.neural.radial import RadialMap, RadialUnits
from plicca.neural.ridges import Ridges

_RIDGES = np.logspace(-7, 0.5, 14)  # relative to the largest eigenvalue
# With less, radial units that follow noise can spike between the training rows.
_LEAST_RADIAL_RIDGE = 9e-5
_RANKS = (2, 3, 4, 6, 8, 12, 20, 32, 64)
_ENSEMBLE_SIZE = 6
# Following every training row must cut the leave-out error by this share over the number of rows.
# A smaller gain may be chance, and scores that follow their rows blur the order of the modes.
_COST_OF_FREEDOM = 40
# Larger groups are left out in parts, which bounds memory and affects tuning alone.
_LARGEST_BLOCK = 64
_CHUNK = 2**23
# With more rows, radial units are solved in single precision, which is ample at their ridges.
_FEW_ROWS = 256


class Smoothed(NamedTuple):
    """A fitted `map`, and its predictions (n, t) of the training rows: `left_out`, and `seen`."""

    map: RadialMap
    left_out: Tensor
    seen: Tensor


class _Layer(NamedTuple):
    """Radial `units`, their mean activity, and the Cholesky `roots` of their kernel matrices."""

    units: RadialUnits
    means: Tensor
    roots: Tensor
    bases: list[Ridges]


class Smoothers:
    """A family of regressions on the centred rows `inputs` (n, r), for any centred targets.

    Each of `metrics`, a matrix or None for the inputs as they are, gives linear units and, if
    `radial`, radial ones. More of those look at the `leading` few inputs alone, where a curved
    relation is not drowned by the rest.
    `precise` allows lighter ridges, for targets with little noise. Rows with the same label in
    `groups` are left out together.
    """

    def __init__(
        self,
        inputs: Tensor,
        groups: np.ndarray | None,
        rng: np.random.Generator,
        *,
        metrics: Sequence[Tensor | None] = (None,),
        leading: Sequence[int] = (),
        radial: bool = True,
        precise: bool = False,
    ) -> None:
        self.inputs = inputs
        self.blocks = _blocks(groups, len(inputs), inputs.device)
        self.metrics = metrics
        self.dtype = torch.float64 if precise or len(inputs) <= _FEW_ROWS else torch.float32
        centred = inputs - inputs.mean(0)
        self.linear = [
            Ridges(centred if metric is None else centred @ metric, self.blocks, _RIDGES, _RANKS)
            for metric in metrics
        ]
        unit = identity(inputs.shape[1], inputs)
        ridges = _RIDGES if precise else _RIDGES[_RIDGES > _LEAST_RADIAL_RIDGE]
        self.layers = [
            self._layer(RadialUnits.among(inputs, metric, rng), ridges)
            for metric in [*metrics, *(unit[:, :rank] for rank in leading)]
            if radial
        ]
        self.bases = self.linear + [basis for layer in self.layers for basis in layer.bases]
        freedom = torch.cat([basis.filters.sum(1).to(self.dtype) for basis in self.bases])
        self.costs = _COST_OF_FREEDOM * freedom / len(inputs) ** 2

    def _layer(self, units: RadialUnits, ridges: np.ndarray) -> _Layer:
        """Nyström's approximation to kernel ridge regression, at each width."""
        kernels = units.at(units.centres)
        kernels.diagonal(dim1=1, dim2=2).add_(1e-6)
        roots, activity = torch.linalg.cholesky(kernels), units(self.inputs)
        means = activity.mean(1, keepdim=True)
        # In place, each row becomes features whose weights the ridge penalises evenly.
        features = activity.sub_(means).mT
        torch.linalg.solve_triangular(roots, features, upper=False, out=features)
        bases = [Ridges(part.to(self.dtype), self.blocks, ridges) for part in activity]
        return _Layer(units, means, roots, bases)

    def left_out(self, targets: Tensor) -> Iterator[Tensor]:
        """Leave-out predictions (some smoothers, t, n) of every second smoother, in batches."""
        step, rows = 2 * max(1, _CHUNK // targets.numel()), targets.mT.contiguous()
        for basis in self.bases:
            for first in range(0, len(basis.filters), step):
                errors = basis.errors(rows, slice(first, first + step, 2))
                yield errors.transpose(0, 1).to(self.dtype).add_(rows.to(self.dtype))

    def prominence(self, targets: Tensor) -> Tensor:
        """(t,): a cheap ranking of standardised targets by how well some smoother fits them."""
        statistics = [
            (basis.project(targets.mT).square() - 1) @ basis.filters.mT / basis.filters.norm(dim=1)
            for basis in self.bases
        ]
        return torch.cat(statistics, 1).amax(1)

    def fit(self, targets: Tensor, *, alike: float = 0.0) -> Smoothed:
        """For each of `targets` (n, t), the best average of a few smoothers.

        White targets take the share `alike` from the one average that suits them all best.
        """
        sizes, rows = [len(basis.filters) for basis in self.bases], targets.mT.contiguous()
        width = len(rows) if alike else max(1, _CHUNK // (sum(sizes) * len(targets)))
        parts = [self._average(part, alike) for part in rows.split(width)]
        shares, errors = (torch.cat(pieces) for pieces in zip(*parts, strict=True))
        weights, seen = {}, torch.zeros_like(rows)
        for basis, share in zip(self.bases, shares.split(sizes, 1), strict=True):
            if bool(share.any()):
                coefficients = share.to(basis.filters) @ basis.filters * basis.project(rows)
                weights[basis] = (coefficients @ basis.to_weights.mT).mT.to(targets)
                seen += coefficients @ basis.scores.mT
        return Smoothed(self._map(weights, len(rows)), (rows + errors).mT, seen.mT)

    def _average(self, targets: Tensor, alike: float) -> tuple[Tensor, Tensor]:
        """A greedy ensemble's shares (t, smoothers) and leave-out errors (t, n), for (t, n)."""
        errors = torch.cat([basis.errors(targets).to(self.dtype) for basis in self.bases], 1)
        products = errors @ errors.mT / targets.shape[1]
        least = products.diagonal(dim1=1, dim2=2).amin(1)
        products += least[:, None, None] * (self.costs + self.costs[:, None]) / 2
        shares = _greedy_shares(products)
        if alike:
            # A gain in explained variance adds most to the weakest correlation.
            pooled = (products / (1 - least).clamp_min(0.02).sqrt()[:, None, None]).sum(0)
            shares = shares.lerp(_greedy_shares(pooled[None]), alike)
        return shares[:, 0], (shares @ errors)[:, 0]

    def _map(self, weights: dict[Ridges, Tensor], n_targets: int) -> RadialMap:
        """The map with these `weights` on the features of the bases in use, and no other unit."""
        linear = self.inputs.new_zeros(self.inputs.shape[1], n_targets)
        for basis, metric in zip(self.linear, self.metrics, strict=True):
            if basis in weights:
                linear += weights[basis] if metric is None else metric @ weights[basis]
        fitted = RadialMap(-self.inputs.mean(0) @ linear, linear, [], [])
        for units, means, roots, bases in self.layers:
            if used := [width for width, basis in enumerate(bases) if basis in weights]:
                parts = [
                    torch.linalg.solve_triangular(roots[at].mT, weights[bases[at]], upper=True)
                    for at in used
                ]
                fitted.units.append(replace(units, sharpness=units.sharpness[used]))
                fitted.weights.append(torch.stack(parts))
                fitted.bias -= (means[used] @ fitted.weights[-1]).sum((0, 1))
        return fitted


def _greedy_shares(products: Tensor) -> Tensor:
    """Shares (t, 1, smoothers) of least error, given the errors' products (t, smoothers, same)."""
    counts = products.new_zeros(*products.shape[:2], 1)
    for _ in range(_ENSEMBLE_SIZE):
        growth = 2 * products @ counts + products.diagonal(dim1=1, dim2=2)[..., None]
        counts.scatter_add_(1, growth.argmin(1, keepdim=True), torch.ones_like(counts))
    return counts.mT / _ENSEMBLE_SIZE


def _blocks(groups: np.ndarray | None, n_rows: int, device: torch.device) -> list[Tensor]:
    """The rows that are left out together, as a (blocks, size) tensor for each size above 1."""
    if groups is None:
        return []
    part = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    part = part // min(_LARGEST_BLOCK, max(1, n_rows // 2))
    _, block, sizes = np.unique(groups * n_rows + part, return_inverse=True, return_counts=True)
    order = np.argsort(block, kind="stable")
    return [
        torch.from_numpy(order[sizes[block[order]] == size].reshape(-1, size)).to(device)
        for size in np.unique(sizes[sizes > 1])
    ]
