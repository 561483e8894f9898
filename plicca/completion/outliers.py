"""Visits far from what a subject's other visits predict, and a fit that does without them."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from plicca.completion.batches import make_batches, positions
from plicca.completion.curves import Curves
from plicca.completion.fitting import Estimate
from plicca.completion.likelihood import conditional_mean, invert
from plicca.core.errors import InputError

# In standard deviations: from the subject's other visits, and from everyone's at about that time.
_LIMIT, _GROSS = 4.0, 8.0
# Smooth curves can take true turns that are unlikely yet small beside the differences among
# subjects. An outlier misses by at least this share of their standard deviation.
_LEAST_MISS = 1.0
_MOST_REFITS = 3
_MOST_PER_SUBJECT = 20
_LARGEST_SHARE = 0.25
_TRIAL_SUBJECTS, _TRIALS = 2000, 4
_LEAST_GAIN = 0.05
_NORMAL_MEDIAN = 0.6745


@dataclass
class Predictor:
    """A Gaussian model of visits on an ascending grid."""

    grid: np.ndarray
    mean: torch.Tensor
    covariance: torch.Tensor
    doubt: torch.Tensor
    noise: torch.Tensor

    @classmethod
    def of(cls, found: Estimate, grid: np.ndarray) -> "Predictor":
        """The model with which this fit predicts."""
        return cls(grid, found.mean, found.definite, found.doubt, found.working_noise)

    def surprises(self, curves: Curves) -> tuple[np.ndarray, np.ndarray]:
        """Each visit's deviations from its prediction by the others, and whether that is much."""
        counts, (pulls, precisions) = curves.counts(), np.zeros((2, len(curves.time)))
        starts, covariance = counts.cumsum() - counts, self.covariance + self.doubt
        for batch in make_batches(curves, self.grid, self.mean.device):
            precision = invert(batch, covariance[None], self.noise[None])[0][0]
            solved = precision @ (batch.values - batch.read(self.mean[None])[0, ..., None])
            real = (batch.seen > 0)[..., None] & (batch.subjects < len(curves))[:, None]
            schedule, slot, member = real.nonzero().cpu().numpy().T
            visits = starts[batch.subjects.cpu().numpy()[schedule, member]] + slot
            pulls[visits] = solved[real].abs().cpu().numpy()
            precisions[visits] = precision.diagonal(dim1=1, dim2=2).cpu().numpy()[schedule, slot]
        spread = np.interp(curves.time, self.grid, covariance.diagonal().sqrt().cpu().numpy())
        return pulls / precisions**0.5, pulls / precisions > _LEAST_MISS * spread

    def outliers(self, curves: Curves, limit: float = _LIMIT) -> np.ndarray:
        """(visits,) a mask. Each subject's worst goes first, as it makes the rest look wrong."""
        wild, active = np.zeros((2, len(curves.time)), dtype=bool)
        active[:] = True
        for _ in range(_MOST_PER_SUBJECT):
            scores = np.zeros(len(wild))
            scores[active] = np.multiply(*self.surprises(curves.keep(active)))
            suspects = np.flatnonzero(scores > limit)
            if not len(suspects):
                break
            suspects = suspects[np.argsort(-scores[suspects], kind="stable")]
            subjects, worst = np.unique(curves.subject[suspects], return_index=True)
            wild[suspects[worst]] = True
            active = np.isin(curves.subject, subjects) & ~wild
        return wild

    def misses(self, curves: Curves, hidden: np.ndarray, screen: bool) -> np.ndarray:
        """The absolute errors at the `hidden` visits, as predicted from the others."""
        shown = curves.keep(np.delete(np.arange(len(curves.time)), hidden))
        shown = shown.keep(~self.outliers(shown)) if screen else shown
        batches = make_batches(shown, self.grid, self.mean.device)
        means = conditional_mean(batches, len(curves), self.mean, self.covariance, self.noise)
        place = positions(curves.time[hidden], self.grid)
        left, right = (
            means.cpu().numpy()[curves.subject[hidden], node.astype(np.int64)]
            for node in (np.floor(place), np.ceil(place))
        )
        return np.abs(left + place % 1 * (right - left) - curves.value[hidden])


def fit_screened(
    fit: Callable[[Curves, np.random.Generator], Estimate],
    curves: Curves,
    grid: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Estimate, np.ndarray]:
    """A fit, and the mask of the visits left out of it: none, unless that predicts clearly better.

    Outliers inflate the variance that they are judged by, so each refit may uncover more.
    """
    start = copy.deepcopy(rng)
    plain, nothing = fit(curves, rng), np.zeros(len(curves.time), dtype=bool)
    wild = _far_from_everyone(curves)
    if not wild.any():
        wild = _suspects(Predictor.of(plain, grid), curves)
    found, left_out = plain, nothing
    for _ in range(_MOST_REFITS):
        if wild.mean() > _LARGEST_SHARE or (wild != left_out).sum() <= left_out.sum() // 10:
            break
        try:
            found, left_out = fit(curves.keep(~wild), copy.deepcopy(start)), wild
        except InputError:  # Nothing varies without them, so they are the signal.
            return plain, nothing
        wild = Predictor.of(found, grid).outliers(curves)
    if wild.any() and left_out.any():
        models = Predictor.of(plain, grid), Predictor.of(found, grid)
        if _predicts_better(*models, curves, start):
            return found, left_out
    return plain, nothing


def _far_from_everyone(curves: Curves) -> np.ndarray:
    """Visits so wild that a fit would bend to them, by the medians of short stretches of time."""
    wild, order = np.zeros(len(curves.time), dtype=bool), curves.time.argsort(kind="stable")
    for visits in np.array_split(order, np.clip(len(order) // 50, 1, 100)):
        distances = np.abs(curves.value[visits] - np.median(curves.value[visits]))
        deviation = np.median(distances) / _NORMAL_MEDIAN
        wild[visits] = (distances > _GROSS * deviation) & (deviation > 0)
    return wild


def _suspects(model: Predictor, curves: Curves) -> np.ndarray:
    """The outliers by the typical surprise, if the largest is more than chance would give."""
    scores, large = model.surprises(curves)
    scale = max(np.median(scores) / _NORMAL_MEDIAN, 0.5)
    if (scores * large).max() < scale * (1.5 + math.sqrt(2 * math.log(len(scores)))):
        return np.zeros(len(scores), dtype=bool)
    return model.outliers(curves, scale * _LIMIT)


def _predicts_better(
    plain: Predictor, screened: Predictor, curves: Curves, rng: np.random.Generator
) -> bool:
    """Whether screening clearly lowers the absolute error at hidden visits, outliers among them."""
    sample = curves[rng.permutation(np.flatnonzero(curves.counts() > 1))[:_TRIAL_SUBJECTS]]
    counts = sample.counts()
    first, errors = rng.integers(counts), []
    for trial in range(_TRIALS):
        hidden = counts.cumsum() - 1 - (first + trial * counts // _TRIALS) % counts
        errors.append([plain.misses(sample, hidden, False), screened.misses(sample, hidden, True)])
    before, after = np.mean(errors, 0)
    gains, typical = before - after, np.median(np.array(errors)[:, 1])
    return bool(gains.mean() > max(_LEAST_GAIN * typical, 2 * gains.std() / len(gains) ** 0.5))
