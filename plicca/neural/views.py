"""Each fold's view of a study: standardised X, and Y in its principal coordinates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.cca.principal import at_least_one_column, principal_axes, principal_scores
from plicca.cca.study import Study
from plicca.core.arrays import allocate
from plicca.core.folds import Split
from plicca.core.state import Saved
from plicca.neural.smoothers import Smoothers

MOST_COORDINATES = 512
# The perceptrons see this many leading coordinates, or twice the number of latents.
NETWORK_COORDINATES = 128
_MOST_AUTOMATIC_LATENTS = 64
# Radial units on these few coordinates stand in for what a network learns from more rows than this.
_LEADING, _ROWS_FOR_NETWORKS = (3, 8, 24), 8192
# Columns whose spreads differ this much are taken to be in different units.
_UNEVEN_SPREAD = 8
# More columns than this are the points of an image, all in one unit.
_MOST_COLUMNS = 2**15


@dataclass
class Principal(Saved):
    """Features (n, q) to coordinates (n, r) on `axes` (q, r), in units of `scale`, and back."""

    axes: Tensor
    scale: float

    def encode(self, features: Tensor) -> Tensor:
        """Coordinates (n, r)."""
        return (features @ self.axes).div_(self.scale)

    def decode(self, coordinates: Tensor) -> Tensor:
        """Features (n, q) of any number of leading coordinates."""
        features = allocate((len(coordinates), len(self.axes)), coordinates)
        axes = self.axes[:, : coordinates.shape[1]]
        return torch.mm(coordinates * self.scale, axes.mT, out=features)


@dataclass
class View:
    """All n rows, as prepared on the rows `train`. The view of the whole study tests none.

    `energy` (n,) is each row's squared length in the units of `coordinates` (n, r), with what they
    miss. `metric` (r, r), if any, turns them to standardised columns. `features` (n, q) is kept
    only for networks that need Y itself, and `principal` only for the whole study.
    """

    train: Tensor
    test: Tensor
    groups: np.ndarray | None
    x: Tensor
    coordinates: Tensor
    energy: Tensor
    scale: float
    metric: Tensor | None = None
    features: Tensor | None = None
    principal: Principal | None = None

    def smoothers(
        self, rng: np.random.Generator, inputs: Tensor | None = None, *, radial: bool = True
    ) -> Smoothers:
        """Smoothers on the training rows' coordinates, or on their centred `inputs`."""
        metrics = [None, self.metric] if inputs is None and self.metric is not None else [None]
        inputs = self.coordinates[self.train] if inputs is None else inputs
        room = min(inputs.shape[1], len(inputs) / 4) * (len(inputs) <= _ROWS_FOR_NETWORKS)
        leading = [rank for rank in _LEADING if 3 * rank < room]
        return Smoothers(inputs, self.groups, rng, metrics=metrics, leading=leading, radial=radial)


def view_of(study: Study, split: Split | None, rank: int, *, keep_features: bool) -> View:
    """The view of one split, or of the whole study, with at most `rank` coordinates."""
    fold = study.prepare(None if split is None else split[0])
    rows = split or (np.arange(study.n_rows), np.arange(0))
    train, test = (torch.as_tensor(part, device=study.device) for part in rows)
    standardises = _is_uneven_table(study)
    gram, axes, metric = fold.gram(), None, None
    if gram is None or split is None or standardises:
        seen = fold.features if split is None else fold.features[train]
        products = None if gram is None else gram[train][:, train]
        _, axes = principal_axes(seen, rank, np.random.default_rng(study.seed), products)
        metric = _standardising_metric(seen, axes) if standardises else None
        scores, squares = fold.features @ axes, torch.linalg.vector_norm(fold.features, dim=1) ** 2
    else:
        scores, squares = principal_scores(gram, train, rank), gram.diagonal()
    # Y can be constant on one fold's training rows though it varies in the study.
    scores = at_least_one_column(scores)
    scale = float(scores[train, :NETWORK_COORDINATES].square().mean().sqrt()) or 1.0
    return View(
        train,
        test,
        None if study.groups is None else np.unique(study.groups[rows[0]], return_inverse=True)[1],
        fold.x,
        scores / scale,
        squares / scale**2,
        scale,
        metric,
        fold.features if keep_features else None,
        Principal(axes.contiguous(), scale) if split is None and axes is not None else None,
    )


def prominent_rank(folds: list[View], n_features: int) -> int:
    """How many leading coordinates have twice the held-out variance of the average later one."""
    rank = min(_MOST_AUTOMATIC_LATENTS, *(view.coordinates.shape[1] for view in folds))
    variances = torch.stack(
        [view.coordinates[view.test, :rank].square().sum(0) * view.scale**2 for view in folds]
    ).sum(0)
    total = torch.stack([view.energy[view.test].sum() * view.scale**2 for view in folds]).sum()
    n_later = (n_features - 1 - torch.arange(rank, device=variances.device)).clamp_min(1)
    prominent = variances > 2 * (total - variances.cumsum(0)) / n_later
    return int(prominent.long().cumprod(0).sum())


def _is_uneven_table(study: Study) -> bool:
    """Whether Y is a table whose columns may be in different units."""
    is_table = study.reducer is None and study.y.ndim == 2 and study.y.shape[1] <= _MOST_COLUMNS
    return is_table and (study.gram is None or _are_uneven(study.whole.spreads))


def _are_uneven(spreads: Tensor) -> bool:
    varying = spreads[spreads > 0].sort().values
    return bool(len(varying) and varying[-1] >= _UNEVEN_SPREAD * varying[len(varying) // 10])


def _standardising_metric(features: Tensor, axes: Tensor) -> Tensor | None:
    spreads = torch.linalg.vector_norm(features, dim=0)
    if not _are_uneven(spreads):
        return None
    return torch.linalg.qr(axes / torch.where(spreads > 0, spreads, 1)[:, None], "r").R.mT
