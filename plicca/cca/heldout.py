"""Correlations on held-out rows that tuning does not flatter, and their intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from plicca.core.folds import Split

# The X and Y scores of one fold's held-out rows, each (..., rows, modes).
Scores = tuple[Tensor, Tensor]

# Smaller folds keep the training rows' centre, since their own would use up most of their rows.
FEWEST_TO_CENTRE = 4
# Folds share training rows, so their correlations vary more than independent ones: up to √2 times.
_WIDENING, _ROBUST_WIDENING = 1.41, 1.25
# The final model's gain over the folds' models, as a share of the gap between training and held-out
# figures, and at most in standard errors; how far each end of the interval moves with it, and how
# much wider it may get.
# These were calibrated on simulations, for coverage where the learning curve is steep.
_GAIN_SHARE, _MOST_GAIN, _LEAN, _MOST_GROWTH = 0.27, 3.0, (0.65, 1.35), 1.04
# A mode that is not there overfits most and gains nothing. So the lower and the upper end move
# only for a mode this many standard errors above 0, and in full from one more.
_CLEAR = (3.0, 2.0)
_NORMAL_QUANTILE = 1.96
_NEARLY_ONE = 1 - 1e-12
# See `vote`. The step is a little more than one fold's pull on the pooled figure, and fades for
# modes more than this many standard errors above 0.
_ECHO, _FAINT = 1.25, 4.0
# Scores are clipped at so many training standard deviations, for tuning and for the evidence.
_TUNING_CLIP, _EVIDENCE_CLIP = 5.0, 2.5
# Clipped scores give a mode a second chance, so they must pass by this many more standard errors.
_SECOND_CHANCE = 0.5


class HeldOut(NamedTuple):
    """Held-out correlations (k,), 95% intervals (k, 2), and standard errors on Fisher's scale.

    `evidence` (k,) is each mode's distance from 0 in standard errors. A few wild scores cannot
    hide it, though they do lower the correlation and widen its interval.
    """

    correlations: Tensor
    intervals: Tensor
    errors: Tensor
    evidence: Tensor

    def stands_out(self, errors: float) -> bool:
        """Whether some correlation lies more than this many standard errors above 0."""
        return bool((self.evidence > errors).any())

    def intervals_for(self, train_correlations: Tensor) -> Tensor:
        """The intervals (k, 2) for a model fitted on all rows, which does better than the folds'.

        The more it overfits, the more it gains from the extra rows, and the less surely so. Only a
        mode that clearly stands out is taken to gain.
        """
        gap = _fisher(train_correlations) - _fisher(self.correlations)
        gain = (_GAIN_SHARE * gap.clamp_min(0)).minimum(_MOST_GAIN * self.errors)
        lower, upper = (_fisher(self.intervals).T + gain.new_tensor(_LEAN)[:, None] * gain).tanh()
        excess = (upper - lower - _MOST_GROWTH * self.intervals.diff()[:, 0]).clamp_min(0)
        raised = (lower + excess / 3).minimum((lower + self.correlations) / 2)
        ends = torch.stack([raised, upper - excess + (raised - lower)], 1)
        standing = (_fisher(self.correlations) / self.errors)[:, None]
        doubt = 1 - (standing - gain.new_tensor(_CLEAR)).clamp(0, 1)
        return ends - doubt * (raised - self.intervals[:, 0]).clamp_min(0)[:, None]


def correlate(x_scores: Tensor, y_scores: Tensor) -> Tensor:
    """Pearson's correlation (..., k) of each pair of columns; 0 where either is constant."""
    x, y = (scores - scores.mean(-2, keepdim=True) for scores in (x_scores, y_scores))
    return pooled_correlations(_products(x, y).sum(-2).unsqueeze(0))


def plain_sums(scores: Scores) -> Tensor:
    """Σxy, Σx² and Σy² of one fold, (..., 3, k): all that pooling folds needs."""
    return _products(*_centred(scores)).sum(-2)


def score_sums(scores: Scores) -> Tensor:
    """`plain_sums` to tune by: wild scores are clipped, so that no one row decides.

    Scores must be in standard deviations of the fold's training rows.
    """
    return plain_sums(_clipped(scores, _TUNING_CLIP))


def pooled_correlations(sums: Tensor) -> Tensor:
    """The correlations (..., k) within folds, from `score_sums` stacked as (folds, ..., 3, k)."""
    xy, xx, yy = sums.sum(0).unbind(-2)
    scale = (xx * yy).sqrt()
    return torch.where(scale > 0, xy / scale, 0).clamp(-1, 1)


def vote(sums: Tensor, voters: list[int], n_rows: int) -> Tensor:
    """The correlations (settings, k) by which the folds `voters` choose a setting for another fold.

    The voters' models were trained on that fold's rows, so a chance pattern that those rows share
    with the voters' lifts both their scores and its own. Stepping away from the pooled figure of
    all folds cancels that echo, which matters only for faint modes. With all folds as voters, this
    is the pooled figure.
    """
    others, pooled = pooled_correlations(sums[voters]), pooled_correlations(sums)
    faint = 1 / (1 + (pooled.amax(0).clamp(0, 0.999).atanh() * n_rows**0.5 / _FAINT) ** 4)
    return others + _ECHO * faint * (others - pooled)


def other_folds(splits: Sequence[Split]) -> list[list[int]]:
    """For each fold, the folds that may choose its setting: those that test none of its rows."""
    n_rows = 1 + max(int(test.max()) for _, test in splits)
    tested = np.zeros((len(splits), n_rows), dtype=np.float32)
    for fold, (_, test) in enumerate(splits):
        tested[fold, test] = 1
    return [np.flatnonzero(shared == 0).tolist() for shared in tested @ tested.T]


def held_out_figures(
    scores: Sequence[Scores],
    splits: Sequence[Split],
    groups: np.ndarray | None = None,
    sites: Tensor | None = None,
) -> HeldOut:
    """Pool each fold's held-out scores (rows, k) into correlations with 95% intervals.

    The interval is Fisher's, widened for the overlap of the training sets and, where the scores
    show it, for heavy tails and for dependence within `groups`. Rows of `sites` (n,) that a fold
    did not train on are centred by site, so that a site's offset cannot pass for a mode.
    """
    if sites is not None:
        scores = [_centre_unseen(*fold, sites) for fold in zip(scores, splits, strict=True)]
    # The clipped scores ride along as k more modes.
    both = [
        torch.cat([torch.stack(pair), torch.stack(_clipped(pair, _EVIDENCE_CLIP))], -1)
        for pair in scores
    ]
    products = torch.cat([_products(*_centred((x, y))) for x, y in both], -2)
    correlations = pooled_correlations(products.sum(-2).unsqueeze(0))
    rows = np.concatenate([test for _, test in splits])
    _, units = np.unique(rows if groups is None else groups[rows], return_inverse=True)
    n_units = int(units.max()) + 1
    xy, xx, yy = products
    xx_total, yy_total = (part.sum(0).clamp_min(1e-300) for part in (xx, yy))
    influence = xy / xx_total.sqrt() / yy_total.sqrt()
    influence -= correlations / 2 * (xx / xx_total + yy / yy_total)
    by_unit = influence.new_zeros(n_units, len(correlations))
    by_unit.index_add_(0, torch.as_tensor(units, device=influence.device), influence)
    bounded = correlations.clamp(-_NEARLY_ONE, _NEARLY_ONE)
    robust = by_unit.norm(dim=0) / (1 - bounded**2) * (n_units / max(n_units - 1, 1)) ** 0.5
    fisher = max(len(np.unique(rows)) - 3, 1) ** -0.5
    student = float(stdtrit(max(n_units - 1, 1), 0.975)) / _NORMAL_QUANTILE
    reach = _NORMAL_QUANTILE * (_ROBUST_WIDENING * student * robust).clamp_min(_WIDENING * fisher)
    intervals = (bounded.atanh()[:, None] + torch.stack([-reach, reach], -1)).tanh()
    # Two or three groups make the interval very wide, which is no reason to overlook a plain mode.
    robust, k = min(student, 1.15) * robust, len(correlations) // 2
    errors = robust[:k].clamp_min(fisher)
    # On Fisher's scale one stray row makes a strong mode's error huge, so this stays off it.
    steady = (bounded / (robust * (1 - bounded**2)).clamp_min(fisher))[k:] - _SECOND_CHANCE
    evidence = (bounded[:k].atanh() / errors).maximum(steady)
    return HeldOut(correlations[:k], intervals[:k], errors, evidence)


def centre_within(scores: Tensor, labels: Tensor) -> Tensor:
    """Scores (..., n, k) less the mean of the rows with the same label (n,). -1 is left alone."""
    members = (labels == labels[labels >= 0].unique()[:, None]).to(scores)
    return scores - members.T @ (members @ scores / members.sum(1, keepdim=True))


def _fisher(correlations: Tensor) -> Tensor:
    return correlations.double().clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh()


def _centre_unseen(scores: Scores, split: Split, sites: Tensor) -> Scores:
    known, tested = (sites[torch.as_tensor(rows, device=sites.device)] for rows in split)
    x, y = centre_within(torch.stack(scores), torch.where(torch.isin(tested, known), -1, tested))
    return x, y


def _clipped(scores: Scores, reach: float) -> Scores:
    both = torch.stack(scores)
    centre: Tensor | float = 0.0
    if both.shape[-2] >= FEWEST_TO_CENTRE:
        # The mean of the two middle values, so that a mode's sign does not matter.
        lower, upper = (sign * (sign * both).median(-2, keepdim=True).values for sign in (1, -1))
        centre = (lower + upper) / 2
    x, y = (both - centre).clamp(-reach, reach) + centre
    return x, y


def _centred(scores: Scores) -> Scores:
    x, y = scores
    if x.shape[-2] < FEWEST_TO_CENTRE:
        return x, y
    return x - x.mean(-2, keepdim=True), y - y.mean(-2, keepdim=True)


def _products(x: Tensor, y: Tensor) -> Tensor:
    """xy, x² and y², (..., 3, n, k). A mode that a fold did not find counts as uncorrelated."""
    absent = ~x.any(-2, keepdim=True)
    return torch.stack([x * y, x * x + absent, torch.where(absent, 1, y * y)], -3)
