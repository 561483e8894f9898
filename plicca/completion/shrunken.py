"""The default estimator: EM, drawn to a mixed model by as much as cross-validation finds best."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.completion.batches import Batch, make_batches, positions
from plicca.completion.curves import Curves
from plicca.completion.em import Models, Problem, Strength
from plicca.completion.target import Family, fit_target
from plicca.core.errors import InputError
from plicca.core.folds import make_splits

_LEVELS = 10
STAGES = 3 * _LEVELS + 2
_STEPS_PER_LEVEL = 4
_FINAL_STEPS = 12
_LEAST_GAIN = 0.5
# Structure in the noise is believed only if it lowers the deviance by this much for each subject.
_WHITE_MARGIN = 0.1
# Tuning sees at most this many grid points, subjects, and entries of the matrices it factorises.
_TUNING_POINTS = 128
_TUNING_SUBJECTS = 2000
_TUNING_ENTRIES = 400_000
# Rather than go below this many subjects, it allows four times the entries, then drops visits.
_FEWEST_SUBJECTS = 100


@dataclass
class Candidate:
    """A setting, its held-out deviance, and its fit to all of the tuning sample."""

    deviance: float
    strength: Strength
    white: float
    steps: int
    model: Models


@torch.inference_mode(False)
def fit_shrunken(
    curves: Curves,
    grid: np.ndarray,
    spread: float,
    cv: Any,
    rng: np.random.Generator,
    device: torch.device,
    advance: Callable[[], None],
) -> tuple[Models, float]:
    """The model of standardised curves on a grid in [0, 1], and the target's share in it."""
    rows, sample, coarse = _tuning_sample(curves, grid, rng, device)
    training, held_out = _fold_masks(cv, curves, rows, rng, device)
    batches = make_batches(sample, coarse, device)
    family = Family(torch.from_numpy(coarse).to(device), spread)
    parameters = fit_target(batches, len(sample), family)
    candidates = []
    for white, gradings in _paths(batches, family.covariance(parameters)[1]):
        problem = Problem(batches, training, family, parameters, white)
        for candidate in _follow(problem, held_out, white, gradings):
            candidates.append(candidate)
            advance()
    best = min(candidates, key=lambda candidate: candidate.deviance)
    model, strength, steps = best.model, best.strength, 0
    if len(sample.time) < len(curves.time) or len(coarse) < len(grid):
        family = Family(torch.from_numpy(grid).to(device), spread)
        batches = make_batches(curves, grid, device)
        training = torch.from_numpy(curves.counts()[None] > 0).to(parameters)
        # A sample cannot show that the target is worth more than the largest weight it tried.
        strength = Strength(min(strength.weight, 4.0 * len(sample)), strength.grading)
        steps = max(_FINAL_STEPS, best.steps // 2)
    problem = Problem(batches, training[-1:], family, parameters, best.white)
    if len(coarse) < len(grid):
        model = problem.start()
    for _ in range(steps):
        model = problem.maximise(model, problem.expect(model), strength)
    if not bool(model.covariance.isfinite().all() & model.mean.isfinite().all()):
        raise FloatingPointError("The fit diverged; look for wild values among the curves.")
    trusted = problem.trust(strength)[0] @ problem.shares / problem.shares.sum()
    return problem.finish(model), 1 - float(trusted)


def _paths(batches: list[Batch], noise: Tensor) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Each share of the noise to treat as covariance, with the gradings to try for it."""
    yield 0.0, (0, 1)
    if all(len(batch.nodes) == 1 for batch in batches) and noise > 1e-4:
        yield 0.99, (0,)


def _follow(
    problem: Problem, held_out: Tensor, white: float, gradings: tuple[int, ...]
) -> Iterator[Candidate]:
    """For each grading, lower the target's weight for as long as the held-out deviance falls."""
    handicap = _WHITE_MARGIN * float(held_out.sum()) if white else 0.0

    def candidate(models: Models, deviances: Tensor, strength: Strength, level: int) -> Candidate:
        deviance = (deviances[:, :-1] * held_out).sum().nan_to_num(math.inf)
        last = Models(*(part[-1:].clone() for part in vars(models).values()))
        return Candidate(
            float(deviance) + handicap, strength, white, level * _STEPS_PER_LEVEL, last
        )

    start = problem.start()
    at_start = problem.expect(start)
    target = candidate(start, at_start.deviance, Strength(math.inf, 0), 0)
    yield target
    for grading in gradings:
        models, sums, previous = start, at_start, target
        for level in range(1, _LEVELS + 1):
            strength = Strength(held_out.shape[1] * 4.0 ** (2 - level - grading), grading)
            for _ in range(_STEPS_PER_LEVEL):
                models = problem.maximise(models, sums, strength)
                sums = problem.expect(models)
            current = candidate(models, sums.deviance, strength, level)
            yield current
            # A graded path frees few modes at a time, so it is given a second chance.
            if level > grading and current.deviance > previous.deviance - _LEAST_GAIN:
                break
            previous = current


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
    rows = rng.permutation(np.flatnonzero(curves.counts()))[:_TUNING_SUBJECTS]
    excess = _entries(curves[rows[:_FEWEST_SUBJECTS]], grid, device) / (4 * _TUNING_ENTRIES)
    least = math.ceil(len(grid) / _TUNING_POINTS)
    sample, coarse = _thinned(curves[rows], grid, least, max(least, math.ceil(excess**0.5)))
    affordable = len(rows) * _TUNING_ENTRIES // _entries(sample, coarse, device)
    kept = np.flatnonzero(sample.counts()[: max(_FEWEST_SUBJECTS, affordable)])
    return rows[kept], sample[kept], coarse


def _entries(curves: Curves, grid: np.ndarray, device: torch.device) -> int:
    return sum(b.nodes.numel() * b.nodes.shape[-1] for b in make_batches(curves, grid, device))


def _thinned(
    curves: Curves, grid: np.ndarray, least: int, stride: int
) -> tuple[Curves, np.ndarray]:
    """About one visit in `stride`, on a grid with at most one point in `least`."""
    coarse = np.unique(np.r_[grid[::stride], grid[-1]])
    on_coarse = curves.keep(positions(curves.time, coarse) % 1 == 0)
    if stride > 1 and len(on_coarse.time) >= 8 * len(curves):
        return on_coarse, coarse
    most = max(16, int(curves.counts().max()) // stride)
    return curves.at_most(most), np.unique(np.r_[grid[::least], grid[-1]])
