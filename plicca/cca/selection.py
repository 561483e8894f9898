"""Choosing covariates for given latents by cross-validation: rank, penalty, pruning and refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plicca.cca.candidates import Problems
from plicca.cca.heldout import (
    HeldOut,
    Scores,
    held_out_figures,
    other_folds,
    pooled_correlations,
    vote,
)
from plicca.cca.lasso_paths import LOOK_AHEAD, SEARCH_TOLERANCE, LassoPath, solve_at
from plicca.cca.moments import SplitMoments
from plicca.cca.pruning import Ranking
from plicca.core.arrays import as_numpy
from plicca.core.folds import Split
from plicca.core.progress import progress
from plicca.solvers.group_lasso import largest_penalty, scatter_rows

_FINAL_TOLERANCE = 1e-6
# These five are in standard errors of a correlation, 1 / √n.
# The best of all settings must reach this, or the model is left empty.
_EVIDENCE = 3.4
# What each column must add at that level of evidence. This fades fast as the evidence grows.
_DOUBT_COST = 0.4
# Later modes below this have no say, lest columns be added to chase their noise.
_NOISE_FLOOR = 2.5
# What a cut-off in rank keeps can change with the sample. So the full rank is preferred by up to
# this much, and a taper by twice that.
_STEADINESS = 0.5
# Scores are smoothed over the logarithm of the number of columns with this bandwidth.
_SMOOTHING = 2.0
# A column must add 0.5 / (n + 300) to the score, which breaks ties in large studies. In small
# ones, useless columns do plain harm by themselves.
_COLUMN_COST, _COST_ROWS = 0.5, 300


@dataclass
class Selection:
    """The chosen regression of the first `rank` latents on X, fitted on all rows."""

    support: Tensor  # (P,) bool
    weights: Tensor  # (P, rank), in the units of the latents given
    penalty: float
    rank: int
    taper: float
    held_out: HeldOut
    tuning: dict[str, np.ndarray]


def select_covariates(
    x: Tensor,
    latents: Tensor,
    splits: Sequence[Split],
    n_components: int,
    *,
    membership: Tensor | None = None,
    groups: np.ndarray | None = None,
    sites: Tensor | None = None,
    ranks: Sequence[int] | None = None,
    tapers: Sequence[float] | None = None,
    penalty: float | str = "auto",
    refit: bool = True,
    whiten: bool = True,
    principal: bool = False,
    verbose: bool | int = False,
) -> Selection:
    """Select the columns of standardised `x` (n, P) that go with `n_components` modes of `latents`.

    `latents` (n, d) need not be centred or white. Either may have a first axis of folds + 1: as
    prepared for each split, and last for all rows. `ranks` are the numbers of leading latents to
    try, all by default, each with one of `tapers` (see `taper_scale`). `membership`, `groups` and
    `sites` are those of a `Study`. With `principal`, each fold turns the latents to its own
    principal axes first.
    """
    moments = SplitMoments(x.double(), splits, groups)
    latent_moments = moments.with_latents(latents.double(), whiten, principal)
    ranks = ranks or [latents.shape[-1]]
    paths, prune = [], refit and penalty != 0
    with progress("Tuning the lasso", len(ranks), verbose) as advance:
        for rank, taper in zip(ranks, tapers or [0.0] * len(ranks), strict=True):
            leading = latent_moments.leading(rank, taper)
            problems = Problems(moments, leading, n_components, membership, slice(-1))
            paths.append(LassoPath(problems, penalty, prune))
            advance()
    search = _Search(paths)

    def figures(choices: list[_Choice]) -> HeldOut:
        scores = [search.scores(choice, fold) for fold, choice in enumerate(choices)]
        return held_out_figures(scores, splits, groups, sites)

    held_out = figures([search.choose(voters) for voters in other_folds(splits)])
    best = search.choose(list(range(len(splits))))
    chosen = best.path.problems.latents
    chosen_penalty = best.path.penalties[best.step]
    if (
        not (refit and penalty == "auto")
        or held_out.stands_out(_EVIDENCE)
        or figures([best] * len(splits)).stands_out(_EVIDENCE)
    ):
        weights = search.final_weights(best) @ chosen.roots[-1]
    else:
        weights = torch.zeros_like(chosen.cross[-1])
        chosen_penalty = float(largest_penalty(chosen.cross[-1], membership))
    rank, tuning = weights.shape[1], search.table(best)
    return Selection(weights.any(1), weights, chosen_penalty, rank, chosen.taper, held_out, tuning)


class _Choice(NamedTuple):
    path: LassoPath
    step: int
    size: int | None  # the number of columns refitted; None keeps the lasso as it is


class _Search:
    """The settings tried, among which any set of folds can choose."""

    def __init__(self, paths: list[LassoPath]) -> None:
        self.paths = paths
        self.n_rows = paths[0].problems.moments.n_rows
        self.error = self.n_rows**-0.5
        latents = [path.problems.latents for path in paths]
        depths = np.log1p([part.cross.shape[-1] for part in latents])
        tapered = np.array([part.taper > 0 for part in latents])
        self.bonuses = (_STEADINESS * np.where(tapered, 2, depths / depths.max())).tolist()
        self.rankings: dict[tuple[LassoPath, int], Ranking] = {}
        self.weights: dict[_Choice, tuple[Tensor, Tensor]] = {}

    def choose(self, voters: list[int]) -> _Choice:
        """The setting that the held-out rows of the folds `voters` favour.

        Each path's penalty goes by squared error, which is steadier than a correlation. Paths and
        cuts then go by correlation.
        """
        steps = [path.fittest(voters) for path in self.paths]
        sums = [path.sums(step) for path, step in zip(self.paths, steps, strict=True)]
        correlations = vote(torch.stack(sums, 1), voters, self.n_rows)
        merits = self._merit(correlations)
        # On this scale a correlation's standard error falls with √(1 − r²).
        spread = (1 - correlations[merits.argmax()].clamp(0, 1) ** 2).sqrt().mean()
        best = int((merits + self.error * spread * merits.new_tensor(self.bonuses)).argmax())
        path, step = self.paths[best], steps[best]
        if not path.prune:
            return _Choice(path, step, None)
        step = min(step + LOOK_AHEAD, len(path.penalties) - 1)
        self.rankings[path, step] = path.ranking(step)
        return _Choice(path, step, self._best_size(self.rankings[path, step], voters, spread))

    def scores(self, choice: _Choice, fold: int) -> Scores:
        """One fold's held-out scores at a setting."""
        path, step, size = choice
        problems = path.problems
        if choice not in self.weights:
            fit = path.regression(step) if size is None else self.rankings[path, step].refit(size)
            modes = problems.modes(fit)
            x_weights = scatter_rows(modes.x_weights, fit.index, problems.moments.n_columns)
            self.weights[choice] = x_weights, modes.y_weights
        x_weights, y_weights = self.weights[choice]
        y_scores = problems.latents.test_latents[fold] @ y_weights[fold]
        return problems.moments.scores(fold, x_weights[fold], y_scores)

    def final_weights(self, choice: _Choice) -> Tensor:
        """B (P, rank) at a setting, on all rows."""
        path, step, size = choice
        whole = replace(path.problems, which=slice(-1, None))
        tolerance = _FINAL_TOLERANCE if size is None else SEARCH_TOLERANCE / 2
        index, weights, _ = path.regression(step)
        likely = scatter_rows(weights[0], index[0], whole.moments.n_columns).any(1)
        fit = solve_at(whole, path.penalties[step], tolerance, likely)
        if size is not None:
            fit = Ranking(whole, fit).refit(size)
        return scatter_rows(fit.weights, fit.index, whole.moments.n_columns)[0]

    def table(self, best: _Choice) -> dict[str, np.ndarray]:
        """One row for each setting scored, with the whole path of the `best` one."""
        parts = []
        for path in self.paths:
            steps = list(range(len(path.penalties))) if path is best.path else path.scored_steps()
            sums = torch.stack([path.sums(step) for step in steps], 1)
            parts.append(_rows(path, steps, as_numpy(path.sizes())[steps], sums, refit=False))
        for (path, step), ranking in self.rankings.items():
            sizes = as_numpy(ranking.sizes)
            parts.append(_rows(path, [step] * len(sizes), sizes, ranking.sums, refit=True))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _best_size(self, ranking: Ranking, voters: list[int], spread: Tensor) -> int:
        correlations, sizes = vote(ranking.sums, voters, self.n_rows), ranking.sizes
        evidence = correlations.max().clamp_max(0.999).atanh() / self.error
        doubt = _DOUBT_COST * self.error * (_EVIDENCE / evidence.clamp_min(_EVIDENCE)) ** 6
        cost = _COLUMN_COST / (self.n_rows + _COST_ROWS) * spread + doubt
        distances = (sizes.log()[:, None] - sizes.log()) / (_SMOOTHING * self.error)
        kernel = (-distances.square_() / 2).clamp_min_(-50).softmax(1)
        return int(sizes[(kernel @ (self._merit(correlations) - cost * sizes)).argmax()].round())

    def _merit(self, correlations: Tensor) -> Tensor:
        """The worth (...,) of correlations (..., k). The arcsine heeds gains near 1 more."""
        angles = correlations.clamp(-1, 1).asin()
        return angles[..., 0] + angles[..., 1:].clamp_min(_NOISE_FLOOR * self.error).sum(-1)


def _rows(
    path: LassoPath, steps: list[int], sizes: np.ndarray, sums: Tensor, refit: bool
) -> dict[str, np.ndarray]:
    return {
        "n_latents": np.full(len(steps), path.problems.cross.shape[-1]),
        "taper": np.full(len(steps), path.problems.latents.taper),
        "penalty": np.array(path.penalties)[steps],
        "refit": np.full(len(steps), refit),
        "n_selected": sizes,
        "score": as_numpy(pooled_correlations(sums).sum(-1)),
    }
