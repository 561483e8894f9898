"""The default estimator: Gaussian EM under a prior whose weight cross-validation chooses."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.completion.batches import Batch, make_batches, positions
from plicca.completion.curves import Curves
from plicca.completion.likelihood import FLOOR, Sums, invert
from plicca.completion.target import Family, fit_target
from plicca.core.errors import InputError
from plicca.core.folds import make_splits

LEVELS = 10
_STEPS_PER_LEVEL = 4
_FINAL_STEPS = 12
# Tuning sees at most this many grid points, subjects, and entries of the matrices it factorises.
_TUNING_POINTS = 128
_TUNING_SUBJECTS = 2000
_TUNING_ENTRIES = 400_000


@dataclass
class Models:
    """F Gaussian models of curves on a grid."""

    mean: Tensor  # (F, p)
    doubt: Tensor  # (F, p, p) the covariance of the mean's error
    covariance: Tensor  # (F, p, p)
    noise: Tensor  # (F,)


class Problem:
    """F training sets of the same curves, and the prior that they share."""

    def __init__(
        self, batches: list[Batch], training: Tensor, family: Family, parameters: Tensor
    ) -> None:
        self.batches, self.training = batches, torch.nn.functional.pad(training, (0, 1))
        self.target, self.noise = family.covariance(parameters)
        self.basis = family.mean_basis(parameters)

    def start(self) -> Models:
        """The target, with each training set's own mean."""
        count, size = len(self.training), len(self.target)
        sums = Sums.zero(self.training, size)
        for batch in self.batches:
            sums.add_mean_terms(batch, invert(batch, self.target[None], self.noise[None])[0])
        return Models(*self._mean(sums), self.target.repeat(count, 1, 1), self.noise.repeat(count))

    def expect(self, models: Models) -> Sums:
        """The E step, which also scores the subjects that a model does not train on."""
        sums = Sums.zero(self.training, len(self.target))
        for batch in self.batches:
            precision, log_det = invert(batch, models.covariance, models.noise)
            sums.add_mean_terms(batch, precision)
            sums.add_residual_terms(batch, precision, log_det, models.mean, models.doubt)
        return sums

    def maximise(self, models: Models, sums: Sums, weight: float) -> Models:
        """The M step, with the target counted as `weight` more subjects."""
        covariance = models.covariance
        pull = covariance @ (sums.scatter - sums.information) @ covariance
        pull = (pull + pull.mT) / 2 + weight * (self.target - covariance)
        step = pull / (self.training.sum(1) + weight)[:, None, None]
        noise = models.noise * (sums.noise_scatter / sums.noise_information).sqrt()
        return Models(*self._mean(sums), covariance + step, noise.clamp_min(FLOOR))

    def _mean(self, sums: Sums) -> tuple[Tensor, Tensor]:
        weights, doubt, _ = sums.fit_mean(self.basis)
        return weights @ self.basis.T, self.basis @ doubt @ self.basis.T


def fit_shrunken(
    curves: Curves,
    grid: np.ndarray,
    spread: float,
    cv: Any,
    rng: np.random.Generator,
    device: torch.device,
    advance: Callable[[], None],
) -> tuple[Models, float]:
    """The model of standardised curves on a grid in [0, 1], and the target's weight in subjects."""
    rows, sample, coarse = _tuning_sample(curves, grid, rng, device)
    batches = make_batches(sample, coarse, device)
    family = Family(torch.from_numpy(coarse).to(device), spread)
    parameters = fit_target(batches, len(sample), family)
    advance()
    training, held_out = _fold_masks(cv, curves, rows, rng, device)
    problem = Problem(batches, training, family, parameters)
    best, weight, steps = _follow_path(problem, held_out, advance)
    if len(sample.time) < len(curves.time) or len(coarse) < len(grid):
        family = Family(torch.from_numpy(grid).to(device), spread)
        training = torch.from_numpy(curves.counts()[None] > 0).to(parameters)
        problem = Problem(make_batches(curves, grid, device), training, family, parameters)
        best = best if len(coarse) == len(grid) else problem.start()
        # A sample cannot show that the target is worth more than the largest weight it tried.
        weight = min(weight, 4.0 * len(sample))
        for _ in range(max(_FINAL_STEPS, steps // 2)):
            best = problem.maximise(best, problem.expect(best), weight)
    if not bool(best.covariance.isfinite().all()):
        raise FloatingPointError("The fit diverged; look for wild values among the curves.")
    return best, weight


def _follow_path(
    problem: Problem, held_out: Tensor, advance: Callable[[], None]
) -> tuple[Models, float, int]:
    """Lower the target's weight while the held-out deviance falls; the last model sees all rows."""
    models = problem.start()
    sums = problem.expect(models)
    best, least = (models, math.inf, 0), float((sums.deviance[:, :-1] * held_out).sum())
    for level in range(LEVELS):
        weight = held_out.shape[1] * 4.0 ** (1 - level)
        for _ in range(_STEPS_PER_LEVEL):
            models = problem.maximise(models, sums, weight)
            sums = problem.expect(models)
        advance()
        deviance = float((sums.deviance[:, :-1] * held_out).sum())
        if not deviance < least:
            break
        best, least = (models, weight, (level + 1) * _STEPS_PER_LEVEL), deviance
    return Models(*(part[-1:] for part in vars(best[0]).values())), *best[1:]


def _fold_masks(
    cv: Any, curves: Curves, rows: np.ndarray, rng: np.random.Generator, device: torch.device
) -> tuple[Tensor, Tensor]:
    """(folds + 1, rows) masks of training and of held-out subjects."""
    splits = make_splits(cv, len(curves), None, rng)
    masks = np.zeros((2, len(splits) + 1, len(curves)))
    masks[0, -1] = 1
    for fold, (train, test) in enumerate(splits):
        masks[0, fold, train] = masks[1, fold, test] = 1
    masks = masks[..., rows]
    if not masks[1].any():
        raise InputError("cv holds out no subject with visits; use a number of folds.")
    training, held_out = torch.from_numpy(masks[:, masks[0].any(1)]).to(device)
    return training, held_out


def _tuning_sample(
    curves: Curves, grid: np.ndarray, rng: np.random.Generator, device: torch.device
) -> tuple[np.ndarray, Curves, np.ndarray]:
    """The rows, their curves and the grid on which to tune, at a cost that has a bound."""
    stride = math.ceil(len(grid) / _TUNING_POINTS)
    coarse = np.unique(np.r_[grid[::stride], grid[-1]])
    if stride > 1:
        thinned = curves.keep(positions(curves.time, coarse) % 1 == 0)
        if len(thinned.time) >= 8 * len(curves):
            curves = thinned
    rows = rng.permutation(np.flatnonzero(curves.counts()))[:_TUNING_SUBJECTS]
    batches = make_batches(curves[rows], coarse, device)
    entries = sum(batch.nodes.numel() * batch.nodes.shape[-1] for batch in batches)
    rows = np.sort(rows[: max(100, len(rows) * _TUNING_ENTRIES // entries)])
    return rows, curves[rows], coarse
