"""Ridge regressions on linear and radial units, tuned by their exact leave-one-out predictions.

A network that has seen a row knows its covariates by heart. These regressions give, at almost no
cost, each row's prediction by the fit without it, on which selection can be judged fairly.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from plicca.core.spectral import eigh, identity
from plicca.neural.radial import RadialMap, RadialUnits

_RIDGES = np.logspace(-7, 0.5, 14)  # relative to the largest eigenvalue
# With less, radial units that follow noise can spike between the training rows.
_LEAST_RADIAL_RIDGE = 9e-5
_RANKS = (2, 3, 4, 6, 8, 12, 20, 32, 64)
_ENSEMBLE_SIZE = 6
# Larger groups are left out in parts, which bounds memory and affects tuning alone.
_LARGEST_BLOCK = 64
_CHUNK = 2**23


class _Basis:
    """Orthonormal scores of one set of features, with the filters that shrink them."""

    def __init__(
        self,
        features: Tensor,
        to_prior: Tensor | None,
        blocks: list[Tensor],
        ridges: np.ndarray,
        ranks: Sequence[int] = (),
    ) -> None:
        """`to_prior` maps the features to those whose weights the ridge penalises evenly."""
        self.mean = features.mean(0)
        shaped = features - self.mean if to_prior is None else (features - self.mean) @ to_prior
        values, vectors = eigh(shaped.mT @ shaped)
        rank = max(1, int((values > 1e-10 * values[-1]).sum()))
        values, vectors = values.flip(0)[:rank].clamp_min(1e-30), vectors.flip(1)[:, :rank]
        self.to_weights = vectors / values.sqrt()
        self.scores = shaped @ self.to_weights
        if to_prior is not None:
            self.to_weights = to_prior @ self.to_weights

        filters = values / (values + values[0] * values.new_tensor(ridges)[:, None])
        # Ridges too small to matter repeat each other; those that interpolate predict nothing.
        freedom = filters.sum(1)
        useful = (freedom < 0.9 * (len(features) - 1)) & (freedom > freedom.roll(-1) + 0.1)
        useful[-1] = True
        filters = filters[useful]
        cuts = values.new_tensor([cut for cut in ranks if cut < min(rank, len(features) / 2)])
        truncations = torch.arange(rank, device=values.device) < cuts[:, None]
        filters = torch.cat([filters, truncations.to(values)])
        self.filters = filters
        self.blocks = blocks
        leverages = self.filters @ self.scores.square().mT + 1 / len(features)
        self.inflation = 1 / (1 + 1e-9 - leverages[..., None])
        self.inflations = [self._block_inflation(rows) for rows in blocks]

    def _block_inflation(self, rows: Tensor) -> Tensor:
        """(I − H)⁻¹ within each block of rows (blocks, size), for each filter's hat matrix H."""
        scores = self.scores[rows]
        hat = torch.stack([(scores * weights) @ scores.mT for weights in self.filters])
        rest = (1 + 1e-9) * identity(rows.shape[1], hat) - hat - 1 / len(self.scores)
        return torch.linalg.inv(rest)

    def left_out(self, targets: Tensor, chosen: slice = slice(None)) -> Tensor:
        """(filters, n, t): the prediction of each row by the fit without its block.

        The mean of the other rows mirrors a row's own value, so it is left out as well.
        """
        filters, n_rows = self.filters[chosen], len(targets)
        coefficients = filters.mT[:, :, None] * (self.scores.mT @ targets)[:, None]
        fitted = (self.scores @ coefficients.flatten(1)).unflatten(1, (len(filters), -1))
        excess = fitted.movedim(1, 0).sub_(targets)
        predictions = torch.addcmul(targets * n_rows / (n_rows - 1), self.inflation[chosen], excess)
        for rows, inflation in zip(self.blocks, self.inflations, strict=True):
            own = targets[rows]
            without_mean = own + own.sum(1, keepdim=True) / (n_rows - rows.shape[1])
            predictions[:, rows] = without_mean + inflation[chosen] @ excess[:, rows]
        return predictions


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
        self.linear = [_Basis(inputs, metric, self.blocks, _RIDGES, _RANKS) for metric in metrics]
        unit = identity(inputs.shape[1], inputs)
        metrics = [*metrics, *(unit[:, :rank] for rank in leading)]
        self.units = [RadialUnits.among(inputs, metric, rng) for metric in metrics if radial]
        ridges = _RIDGES if precise else _RIDGES[_RIDGES > _LEAST_RADIAL_RIDGE]
        self.radial = [self._radial_bases(units, ridges) for units in self.units]
        self.bases = self.linear + [basis for widths in self.radial for basis in widths]

    def _radial_bases(self, units: RadialUnits, ridges: np.ndarray) -> list[_Basis]:
        """Nyström's approximation to kernel ridge regression, at each width."""
        unit = identity(len(units.centres), self.inputs)
        roots = torch.linalg.cholesky(units.at(units.centres) + 1e-6 * unit)
        inverses = torch.linalg.solve_triangular(roots.mT, unit, upper=True)
        return [
            _Basis(activity, inverse, self.blocks, ridges)
            for activity, inverse in zip(units(self.inputs), inverses, strict=True)
        ]

    def left_out(self, targets: Tensor) -> Iterator[Tensor]:
        """Leave-out predictions (some smoothers, n, t) of every second smoother, in batches."""
        step = 2 * max(1, _CHUNK // targets.numel())
        for basis in self.bases:
            for first in range(0, len(basis.filters), step):
                yield basis.left_out(targets, slice(first, first + step, 2))

    def prominence(self, targets: Tensor) -> Tensor:
        """(t,): a cheap ranking of standardised targets by how well some smoother fits them."""
        statistics = []
        for basis in self.bases:
            excess = (basis.scores.mT @ targets).square() - 1
            statistics.append(basis.filters @ excess / basis.filters.norm(dim=1, keepdim=True))
        return torch.cat(statistics).amax(0)

    def fit(self, targets: Tensor, *, alike: float = 0.0) -> tuple[RadialMap, Tensor]:
        """For each target, the best average of a few smoothers, and its leave-out predictions.

        White targets take the share `alike` from the one average that suits them all best.
        """
        n_smoothers = sum(len(basis.filters) for basis in self.bases)
        width = targets.shape[1] if alike else max(1, _CHUNK // (n_smoothers * len(targets)))
        parts = [self._average(part, alike) for part in targets.split(width, dim=1)]
        *coefficients, left_out = (torch.cat(pieces, 1) for pieces in zip(*parts, strict=True))
        weights = {
            basis: basis.to_weights @ part
            for basis, part in zip(self.bases, coefficients, strict=True)
        }
        bias = -torch.stack([basis.mean @ part for basis, part in weights.items()]).sum(0)
        linear = torch.stack([weights[basis] for basis in self.linear]).sum(0)
        radial = [torch.stack([weights[basis] for basis in widths]) for widths in self.radial]
        return RadialMap(bias, linear, self.units, radial), left_out

    def _average(self, targets: Tensor, alike: float) -> list[Tensor]:
        """Coefficients on each basis, then the leave-out predictions, of a greedy ensemble."""
        candidates = torch.cat([basis.left_out(targets) for basis in self.bases]).permute(2, 0, 1)
        errors = candidates - targets.mT[:, None]
        products = errors @ errors.mT / len(targets)
        shares = _greedy_shares(products)
        if alike:
            # A gain in explained variance adds most to the weakest correlation.
            explained = 1 - products.diagonal(dim1=1, dim2=2).amin(1)
            pooled = (products / explained.clamp_min(0.02).sqrt()[:, None, None]).sum(0)
            shares = shares.lerp(_greedy_shares(pooled[None]), alike)
        by_basis = shares[:, 0].split([len(basis.filters) for basis in self.bases], dim=1)
        coefficients = [
            (share @ basis.filters).mT * (basis.scores.mT @ targets)
            for basis, share in zip(self.bases, by_basis, strict=True)
        ]
        return [*coefficients, (shares @ candidates)[:, 0].mT]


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
