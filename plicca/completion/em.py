"""Gaussian EM for the mean, covariance and noise of curves, drawn towards a target."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from plicca.completion.batches import Batch
from plicca.completion.likelihood import FLOOR, Sums, cheapest_inverse
from plicca.completion.target import Family
from plicca.core.spectral import eigh, symmetrize

_FREE_MODES = 6


@dataclass
class Models:
    """F Gaussian models of curves on a grid."""

    mean: Tensor  # (F, p)
    doubt: Tensor  # (F, p, p) the covariance of the mean's error
    covariance: Tensor  # (F, p, p)
    noise: Tensor  # (F,)


class Strength(NamedTuple):
    """The target counts as weight / share^grading subjects in a mode with that share of variance.

    A grading of 0 is an inverse Wishart prior. With 1, the data can correct the broad shape of a
    target while its fine detail, of which dense curves have much, stays in place.
    """

    weight: float
    grading: int


class Problem:
    """F training sets (F, n) of the same curves, and the prior that they share.

    `white` moves that share of the target's noise into its covariance. On the grid the likelihood
    is the same, but EM can then find structure in what the target took for noise.
    """

    def __init__(
        self,
        batches: list[Batch],
        training: Tensor,
        family: Family,
        parameters: Tensor,
        white: float,
    ) -> None:
        self.batches, self.training = batches, torch.nn.functional.pad(training, (0, 1))
        target, noise = family.covariance(parameters)
        self.borrowed, self.noise = white * noise, (1 - white) * noise
        self.target = target + torch.diag(self.borrowed.expand(len(target)))
        deviations = self.target.diagonal().sqrt()
        values, vectors = eigh(self.target / deviations.outer(deviations))
        self.shares = values.clamp_min(1e-12) / values[-1]
        self.modes, self.duals = vectors * deviations[:, None], vectors / deviations[:, None]
        self.basis = family.mean_basis(parameters)
        leading = self.duals * values.clamp_min(1e-4).rsqrt()
        self.probes = leading[:, -_FREE_MODES:] * (family.spread > 0)

    def start(self) -> Models:
        """The target, with each training set's own mean."""
        count, size = len(self.training), len(self.target)
        sums = Sums.zero(self.training, size)
        for batch in self.batches:
            sums.add_mean_terms(batch, cheapest_inverse(batch, self.target[None], self.noise[None]))
        covariance = self.target.repeat(count, 1, 1)
        return Models(*self._mean(sums, covariance), covariance, self.noise.repeat(count))

    def expect(self, models: Models) -> Sums:
        """The E step, which also scores the subjects that a model does not train on."""
        sums = Sums.zero(self.training, len(self.target))
        for batch in self.batches:
            inverse = cheapest_inverse(batch, models.covariance, models.noise)
            sums.add_mean_terms(batch, inverse)
            sums.add_residual_terms(batch, inverse, models.mean, models.doubt)
        return sums

    def trust(self, strength: Strength) -> Tensor:
        """(F, p) the data's share in each mode of the target."""
        counts = self.training.sum(1, keepdim=True)
        return counts / (counts + strength.weight / self.shares**strength.grading)

    def maximise(self, models: Models, sums: Sums, strength: Strength) -> Models:
        """The M step, drawn towards the target T.

        With a taper D between 0 and I, T + D (S − T) Dᵀ is positive semidefinite whenever S is.
        """
        old = models.covariance
        pull = old @ (sums.scatter - sums.information) @ old / self.training.sum(1)[:, None, None]
        taper = (self.modes * self.trust(strength).sqrt()[:, None]) @ self.duals.T
        covariance = self.target + symmetrize(taper @ (old + pull - self.target) @ taper.mT)
        noise = models.noise * (sums.noise_scatter / sums.noise_information).sqrt()
        return Models(*self._mean(sums, old), covariance, noise.clamp_min(FLOOR))

    def finish(self, models: Models) -> Models:
        """Give back as much of the borrowed noise as the covariance can spare."""
        spare = eigh(models.covariance)[0][:, 0].clamp_min(0).minimum(self.borrowed)
        white = torch.diag_embed(spare[:, None].expand_as(models.mean))
        return replace(models, covariance=models.covariance - white, noise=models.noise + spare)

    def _mean(self, sums: Sums, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and its covariance. Smoothing would bias it most along the curves' own leading
        modes, so the prior leaves it as free there as a subject is."""
        basis = torch.cat([self.basis.expand_as(covariance), covariance @ self.probes], -1)
        weights, doubt, _ = sums.fit_mean(basis)
        return (basis @ weights[..., None])[..., 0], basis @ doubt @ basis.mT
