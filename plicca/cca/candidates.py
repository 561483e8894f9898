"""Regressions of the latents on X in every fold, scored on held-out rows from moments alone."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from plicca.cca.moments import LatentMoments, SplitMoments
from plicca.cca.posthoc import Modes, modes_from_moments
from plicca.solvers.designs import take_rows


class Regression(NamedTuple):
    """B in each of b problems, on k columns outside which it is zero."""

    index: Tensor  # type: ignore[assignment]  # (b, k)
    weights: Tensor  # (b, k, d), or (b, l, k, d) for l settings
    gram: Tensor | None  # (b, k, k), or None if B solves the normal equations


@dataclass
class Problems:
    """The regressions of one set of latents on X, in all folds or on all rows (`which`)."""

    moments: SplitMoments
    latents: LatentMoments
    n_components: int
    membership: Tensor | None
    which: slice

    @property
    def cross(self) -> Tensor:
        """XᵀZ / n on the training rows, (b, P, d)."""
        return self.latents.cross[self.which]

    def modes(self, regression: Regression) -> Modes:
        """The post-hoc CCA of each problem and setting, with X's weights on the k columns."""
        index, weights, gram = regression
        settings = weights if weights.ndim == 4 else weights[:, None]
        form, (k, d) = self.latents.form, weights.shape[-2:]
        covariance = None if form == "cca" else self.latents.covariance[self.which, None]
        products, basis = take_rows(self.cross, index)[:, None], None
        if self.n_components <= k < 0.7 * d and form != "pls":
            # The modes lie in the span of B's k rows, so the eigenproblem can be that small.
            basis, triangle = torch.linalg.qr(settings.mT)
            settings, products = triangle.mT, products @ basis
            covariance = None if covariance is None else basis.mT @ covariance @ basis
        cross = fitted = settings.mT @ products
        if gram is not None:
            fitted = (settings.mT.flatten(1, 2) @ gram).view(settings.mT.shape) @ settings
        modes = modes_from_moments(settings, fitted, cross, covariance, self.n_components, form)
        if basis is not None:
            modes = modes._replace(y_weights=basis @ modes.y_weights)
        return modes if weights.ndim == 4 else Modes(*(part[:, 0] for part in modes))

    def held_out_sums(self, index: Tensor, modes: Modes) -> Tensor:
        """Σxy, Σx² and Σy² of held-out scores, (folds, l, 3, k), for modes of l settings."""
        x_weights, y_weights = (part.transpose(1, 2).flatten(2) for part in modes[:2])
        xy = (take_rows(self.latents.test_cross, index) @ y_weights * x_weights).sum(1)
        xx = self.moments.test.variances(index, x_weights)
        yy = (self.latents.test_covariance @ y_weights * y_weights).sum(1)
        return self.as_sums(*(part.view_as(modes.correlations) for part in (xy, xx, yy)))

    def as_sums(self, xy: Tensor, xx: Tensor, yy: Tensor) -> Tensor:
        """Mean products (folds, l, k) as sums. A mode that a fold lacks counts as uncorrelated."""
        absent = xx <= 0
        means = torch.stack([xy, xx + absent, torch.where(absent, 1, yy)], -2)
        return means * self.moments.test_sizes[:, None, None, None]

    def held_out_gain(self, regression: Regression) -> Tensor:
        """How much each of l settings lowers the held-out sum of squares, (folds, l)."""
        index, weights, _ = regression
        cross = take_rows(self.latents.test_cross, index)[:, None]
        spread = self.moments.test.variances(index, weights.transpose(1, 2).flatten(2))
        gain = 2 * (weights * cross).sum((2, 3)) - spread.unflatten(1, (weights.shape[1], -1)).sum(
            2
        )
        return gain * self.moments.test_sizes[:, None]

    def count_columns(self, regression: Regression) -> Tensor:
        """How many of the user's columns each problem and setting uses, (b, l)."""
        active = regression.weights.any(-1).to(regression.weights)
        if self.membership is not None:
            active /= torch.bincount(self.membership)[self.membership[regression.index]][:, None]
        return active.sum(-1)
