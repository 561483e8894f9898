"""A linear layer beside layers of radial units: the part of a network that is solved exactly."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from plicca.core.arrays import allocate
from plicca.core.state import Saved

# A centre is the mean of this many subjects, so that a saved model holds no subject's own values.
_SUBJECTS_PER_CENTRE = 4
_MOST_CENTRES = 640
# Sharpness of the widest units, times the typical squared length of a row.
_WIDEST = 0.15


@dataclass
class RadialUnits(Saved):
    """Gaussian bumps exp(−sharpness · ‖x @ metric − centre‖²), several on each centre."""

    metric: Tensor | None
    centres: Tensor
    sharpness: Tensor

    @classmethod
    def among(
        cls, inputs: Tensor, metric: Tensor | None, rng: np.random.Generator
    ) -> "RadialUnits":
        """Units among centred rows (n, r), with widths from the whole cloud to a neighbourhood."""
        points = inputs if metric is None else inputs @ metric
        n_centres = min(_MOST_CENTRES, 128 + 12 * points.shape[1])
        seeds = torch.from_numpy(rng.permutation(len(points))[:n_centres]).to(points.device)
        size = min(_SUBJECTS_PER_CENTRE, len(points))
        distances, nearest = torch.cdist(points[seeds], points).topk(size, largest=False)
        spread = max(float(points.square().sum(-1).mean()), 1e-30)
        # Fewer centres than rows must lie further apart; repeated rows must not make a width zero.
        spacing = float(distances[:, -1].median()) ** 2 * max(1, len(points) / n_centres / size)
        ratio = spread / _WIDEST / min(max(spacing, 1e-3 * spread), spread)
        widths = 2 + int(math.log(ratio, 30))
        sharpness = np.geomspace(1, ratio, widths) * _WIDEST / spread
        # Neighbours can share all their nearest rows, and so their centre.
        members = nearest.sort(-1).values.unique(dim=0)
        return cls(metric, points[members].mean(1), points.new_tensor(sharpness))

    def __call__(self, inputs: Tensor) -> Tensor:
        """The activity (widths, n, centres) for rows (n, r)."""
        return self.at(inputs if self.metric is None else inputs @ self.metric)

    def at(self, points: Tensor) -> Tensor:
        """The activity for rows to which the metric has been applied."""
        activity = allocate((len(self.sharpness), len(points), len(self.centres)), points)
        distances = torch.mm(points, -2 * self.centres.mT, out=activity[0])
        distances.add_(points.square().sum(-1, keepdim=True)).add_(self.centres.square().sum(-1))
        torch.mul(distances, -self.sharpness[1:, None, None], out=activity[1:])
        distances.mul_(-self.sharpness[0])
        # The floor keeps subnormal numbers, which are slow, out of later products.
        return activity.clamp_(-40, 0).exp_()


@dataclass
class RadialMap(Saved):
    """x ↦ bias + x @ linear + Σ units(x) @ weights, from (n, r) to (n, t)."""

    bias: Tensor
    linear: Tensor
    units: list[RadialUnits]
    weights: list[Tensor]

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = self.bias + inputs @ self.linear
        for units, weights in zip(self.units, self.weights, strict=True):
            outputs += torch.cat([(units(part) @ weights).sum(0) for part in inputs.split(4096)])
        return outputs

    def then(self, matrix: Tensor) -> "RadialMap":
        """This map followed by a linear one."""
        weights = [part @ matrix for part in self.weights]
        return RadialMap(self.bias @ matrix, self.linear @ matrix, self.units, weights)

    def shifted(self, origin: Tensor, offset: Tensor) -> "RadialMap":
        """The map x ↦ self(x − origin) + offset, for units without a metric."""
        units = [replace(part, centres=part.centres + origin) for part in self.units]
        return RadialMap(
            self.bias - origin @ self.linear + offset, self.linear, units, self.weights
        )

    def after(self, matrix: Tensor) -> "RadialMap":
        """A linear map followed by this one."""
        units = [
            replace(part, metric=matrix if part.metric is None else matrix @ part.metric)
            for part in self.units
        ]
        return RadialMap(self.bias, matrix @ self.linear, units, self.weights)
