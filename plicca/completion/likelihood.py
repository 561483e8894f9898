"""The Gaussian likelihood of visits, its derivatives, and curves given their visits.

Everything is batched over F models. A subject's visits y have covariance Σ = H K Hᵀ + noise I.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.completion.batches import Batch
from plicca.completion.gaps import GapInverse, inverse_from, inverse_root_from

# The least variance of the noise, as a share of the curves' own. It keeps Σ invertible.
FLOOR = 1e-6


def invert(batch: Batch, covariance: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Σ⁻¹ (F, P, k, k) and log det Σ (F, P)."""
    return inverse_from(batch.factor(covariance, noise))


Inverse = tuple[Tensor, Tensor] | GapInverse


def cheapest_inverse(batch: Batch, covariance: Tensor, noise: Tensor) -> Inverse:
    """Σ⁻¹ in the form from which `Sums` are quickest to make."""
    by_gaps = batch.gaps and GapInverse.of(batch.gaps, covariance, noise)
    return by_gaps or invert(batch, covariance, noise)


@dataclass
class Sums:
    """Sums over the subjects that each model trains on, and the deviance of every subject."""

    training: Tensor  # (F, n + 1) 1 where a model trains on a subject; the last is for padding
    information: Tensor  # (F, p, p) Σ Hᵀ Σ⁻¹ H
    projection: Tensor  # (F, p) Σ Hᵀ Σ⁻¹ y
    scatter: Tensor  # (F, p, p) Σ Hᵀ Σ⁻¹ E[(y − Hμ)(y − Hμ)ᵀ] Σ⁻¹ H
    noise_information: Tensor  # (F,) the traces of the same two, without H
    noise_scatter: Tensor
    deviance: Tensor  # (F, n + 1) −2 log likelihood, up to a constant

    @classmethod
    def zero(cls, training: Tensor, size: int) -> "Sums":
        """Empty sums on a grid of `size` points."""
        shapes = [(size, size), (size,), (size, size), (), (), training.shape[1:]]
        return cls(training, *(training.new_zeros(len(training), *shape) for shape in shapes))

    def add_mean_terms(self, batch: Batch, inverse: Inverse) -> None:
        """Add what the estimate of the mean needs."""
        training = self.training[:, batch.subjects]
        if isinstance(inverse, GapInverse):
            information = inverse.information(training[..., 0])
            self.information += information
            self.noise_information += information.diagonal(dim1=1, dim2=2).sum(1)
            self.projection += (inverse.solve(inverse.gaps.values[..., 0]) * training).sum(1)
            return
        precision = inverse[0]
        weighted = precision * training.sum(-1)[..., None, None]
        self.information += batch.spread_pairs(weighted)
        self.noise_information += _trace(weighted, batch)
        totals = torch.einsum("pkr,fpr->fpk", batch.values, training)
        self.projection += batch.spread((precision * totals[..., None, :]).sum(-1))

    def add_residual_terms(
        self, batch: Batch, inverse: Inverse, mean: Tensor, doubt: Tensor
    ) -> None:
        """Add the residuals about `mean` (F, p), whose own covariance is `doubt` (F, p, p)."""
        training = self.training[:, batch.subjects]
        if isinstance(inverse, GapInverse):
            residuals = inverse.gaps.values[..., 0] - mean[:, None]
            solved = inverse.solve(residuals)
            self.deviance[:, batch.subjects[:, 0]] = (solved * residuals).sum(-1) + inverse.log_det
            scatter = inverse.sandwich(doubt, training[..., 0]) + solved.mT @ (solved * training)
            self.scatter += scatter
            self.noise_scatter += scatter.diagonal(dim1=1, dim2=2).sum(1)
            return
        precision, log_det = inverse
        residuals = batch.values - batch.read(mean)[..., None]
        solved = precision @ residuals
        self.deviance[:, batch.subjects] = (solved * residuals).sum(-2) + log_det[..., None]
        scatter = precision @ batch.read_pairs(doubt) @ precision
        scatter *= training.sum(-1)[..., None, None]
        scatter += (solved * training[..., None, :]) @ solved.mT
        self.scatter += batch.spread_pairs(scatter)
        self.noise_scatter += _trace(scatter, batch)

    def fit_mean(self, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For μ = basis u with white u: u's posterior mean, covariance, and log det precision."""
        precision = basis.mT @ self.information @ basis
        precision.diagonal(dim1=-2, dim2=-1).add_(1)
        root, log_det = inverse_root_from(torch.linalg.cholesky_ex(precision).L)
        weights = root.mT @ (root @ (basis.mT @ self.projection[..., None]))
        return weights[..., 0], root.mT @ root, log_det


def _trace(blocks: Tensor, batch: Batch) -> Tensor:
    return (blocks.diagonal(dim1=-2, dim2=-1) * batch.seen).sum((1, 2))


def conditional_mean(
    batches: list[Batch], n_subjects: int, mean: Tensor, covariance: Tensor, noise: Tensor
) -> Tensor:
    """(n, p) each subject's expected curve, given their visits."""
    pulls = mean.new_zeros(n_subjects + 1, len(mean))
    for batch in batches:
        residuals = batch.values - batch.read(mean[None])[0, ..., None]
        solved = torch.cholesky_solve(residuals, batch.factor(covariance[None], noise[None])[0])
        for nodes, weights in zip(batch.nodes, batch.weights, strict=True):
            index = batch.subjects[:, None, :] * len(mean) + nodes[..., None]
            pulls.view(-1).index_add_(0, index.flatten(), (solved * weights[..., None]).flatten())
    return mean + pulls[:-1] @ covariance


def conditional_variance(
    batches: list[Batch], n_subjects: int, covariance: Tensor, noise: Tensor
) -> Tensor:
    """(n, p) the variance of each subject's curve, given their visits."""
    variance = covariance.diagonal().repeat(n_subjects + 1, 1)
    for batch in batches:
        cross = (covariance[batch.nodes] * batch.weights[..., None]).sum(0)
        factor = batch.factor(covariance[None], noise[None])[0]
        explained = torch.linalg.solve_triangular(factor, cross, upper=False).square().sum(1)
        variance[batch.subjects] = (covariance.diagonal() - explained)[:, None]
    return variance[:-1].clamp_min(0)
