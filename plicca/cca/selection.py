"""Choosing the covariates for given latents: rank, penalty, pruning and refit, by cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plicca.cca.candidates import Problems, Regression
from plicca.cca.heldout import HeldOut, Scores, held_out_figures, other_folds, pooled_correlations
from plicca.cca.moments import SplitMoments
from plicca.cca.pruning import Ranking
from plicca.core.arrays import as_numpy
from plicca.core.folds import Split
from plicca.core.progress import progress
from plicca.solvers.group_lasso import group_lasso_path, largest_penalty, scatter_rows

_PENALTY_RATIO = 0.8
_N_PENALTIES = 36
_SEARCH_TOLERANCE = 2e-2
_FINAL_TOLERANCE = 1e-6
_PAST_THE_BEST = 10
_COLUMN_COST = 0.5
_EVIDENCE = 2.0


@dataclass
class Selection:
    """The chosen regression of the first `rank` latents on X, fitted on all rows."""

    support: Tensor  # (P,) bool
    weights: Tensor  # (P, rank), in the units of the latents given
    penalty: float
    rank: int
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
    penalty: float | str = "auto",
    refit: bool = True,
    whiten: bool = True,
    verbose: bool | int = False,
) -> Selection:
    """Select the columns of standardised `x` (n, P) that go with `n_components` modes of `latents`.

    `latents` (n, d) need not be centred or white. Either may have a first axis of folds + 1: as
    prepared for each split, and last for all rows. `ranks` are the numbers of leading latents to
    try; by default all are used. `membership`, `groups` and `sites` are those of a `Study`.
    """
    moments = SplitMoments(x.double(), splits)
    latent_moments = moments.with_latents(latents.double(), whiten)
    ranks = ranks or [latents.shape[-1]]
    search = _Search(refit and penalty != 0)
    with progress("Tuning the lasso", len(ranks), verbose) as advance:
        for rank in ranks:
            leading = latent_moments.leading(rank)
            search.add(Problems(moments, leading, n_components, membership, slice(-1)), penalty)
            advance()
    choices = [search.choose(voters) for voters in other_folds(splits)]
    scores = [search.scores(choice, fold) for fold, choice in enumerate(choices)]
    held_out = held_out_figures(scores, splits, groups, sites)
    best = search.choose(list(range(len(splits))))
    lasso = search.lassos[best.lasso]
    weights, chosen_penalty = search.final_weights(best), lasso.penalty
    if refit and penalty == "auto" and not _is_evident(held_out):
        weights = torch.zeros_like(weights)
        chosen_penalty = float(largest_penalty(lasso.problems.latents.cross[-1], membership))
    weights = weights @ lasso.problems.latents.root
    return Selection(
        weights.any(1), weights, chosen_penalty, weights.shape[1], held_out, search.table()
    )


def _is_evident(held_out: HeldOut) -> bool:
    """Whether some mode's held-out correlation stands out from noise."""
    centre, lower = held_out.correlations.atanh(), held_out.intervals[:, 0].atanh()
    return bool(((centre > (centre - lower) * _EVIDENCE / 2.744) | (lower > 0)).any())


class _Lasso(NamedTuple):
    """One rank and penalty, solved in every fold."""

    problems: Problems
    penalty: float
    regression: Regression
    sums: Tensor  # (folds, 3, k)
    gain: Tensor  # (folds,)
    size: Tensor  # (), the mean number of columns


class _Cuts(NamedTuple):
    """The pruned refits of one lasso."""

    ranking: Ranking
    sums: Tensor
    sizes: Tensor
    ridges: Tensor


class _Choice(NamedTuple):
    lasso: int
    cut: int | None  # None keeps the lasso as it is


class _Search:
    """The settings tried, from which any set of folds can choose."""

    def __init__(self, prune: bool) -> None:
        self.prune = prune
        self.lassos: list[_Lasso] = []
        self.paths: list[range] = []
        self.cuts: dict[int, _Cuts] = {}

    def add(self, problems: Problems, penalty: float | str) -> None:
        """Solve one rank at `penalty`, or along the path until it is clearly past its best."""
        first = len(self.lassos)
        if isinstance(penalty, str):
            self._follow_path(problems)
        else:
            index, weights, gram = _solve_at(problems, penalty, _SEARCH_TOLERANCE)
            self._record(problems, [penalty], Regression(index, weights[:, None], gram))
        self.paths.append(range(first, len(self.lassos)))

    def choose(self, voters: list[int]) -> _Choice:
        """The setting that the held-out rows of the folds `voters` favour."""
        sums = torch.stack([lasso.sums for lasso in self.lassos], 1)[voters]
        merits = self._merit(sums, [lasso.problems for lasso in self.lassos])
        if not self.prune:
            gains = torch.stack([lasso.gain for lasso in self.lassos], 1)[voters].sum(0)
            fittest = [path[int(gains[path.start : path.stop].argmax())] for path in self.paths]
            return _Choice(fittest[int(merits[fittest].argmax())], None)
        best = int(merits.argmax())
        lasso = self.lassos[best]
        if best not in self.cuts:
            ranking = Ranking(lasso.problems, lasso.regression)
            self.cuts[best] = _Cuts(ranking, *ranking.score_cuts())
        cuts = self.cuts[best]
        cost = _COLUMN_COST / lasso.problems.moments.x.shape[1]
        refits = self._merit(cuts.sums[voters], None) - cost * cuts.sizes
        keep_lasso = bool(merits[best] - cost * lasso.size > refits.max())
        return _Choice(best, None if keep_lasso else int(refits.argmax()))

    def scores(self, choice: _Choice, fold: int) -> Scores:
        """One fold's held-out scores at a setting."""
        problems, _, regression, *_ = self.lassos[choice.lasso]
        if choice.cut is not None:
            regression = self._refit(self.cuts[choice.lasso].ranking, choice)
        only = slice(fold, fold + 1)
        index, weights, gram = regression
        regression = Regression(index[only], weights[only], None if gram is None else gram[only])
        modes = replace(problems, which=only).modes(regression)
        x_weights = scatter_rows(modes.x_weights, regression.index, problems.moments.n_columns)
        y_scores = problems.latents.test_latents[fold] @ modes.y_weights[0]
        return problems.moments.scores(fold, x_weights[0], y_scores)

    def final_weights(self, choice: _Choice) -> Tensor:
        """B (P, rank) at a setting, on all rows."""
        lasso = self.lassos[choice.lasso]
        whole = replace(lasso.problems, which=slice(-1, None))
        regression = _solve_at(
            whole, lasso.penalty, _FINAL_TOLERANCE if choice.cut is None else 1e-3
        )
        if choice.cut is not None:
            regression = self._refit(Ranking(whole, regression), choice)
        return scatter_rows(regression.weights, regression.index, whole.moments.n_columns)[0]

    def table(self) -> dict[str, np.ndarray]:
        """One row for each setting tried. `ridge` is NaN for a lasso that is not refitted."""
        lassos = self.lassos
        parents = [
            *range(len(lassos)),
            *(i for i, cuts in self.cuts.items() for _ in range(len(cuts.sizes))),
        ]
        sizes = torch.stack([lasso.size for lasso in lassos])
        sums = torch.stack([lasso.sums for lasso in lassos], 1)
        refits = self.cuts.values()
        scores = pooled_correlations(torch.cat([sums, *(cuts.sums for cuts in refits)], 1)).sum(-1)
        return {
            "n_latents": np.array([lasso.regression.weights.shape[-1] for lasso in lassos])[
                parents
            ],
            "penalty": np.array([float(lasso.penalty) for lasso in lassos])[parents],
            "ridge": as_numpy(torch.cat([sizes * math.nan, *(cuts.ridges for cuts in refits)])),
            "n_selected": as_numpy(torch.cat([sizes, *(cuts.sizes for cuts in refits)])),
            "score": as_numpy(scores),
        }

    def _merit(self, sums: Tensor, _: object) -> Tensor:
        return pooled_correlations(sums).sum(-1)

    def _refit(self, ranking: Ranking, choice: _Choice) -> Regression:
        cuts = self.cuts[choice.lasso]
        return ranking.refit(int(cuts.sizes[choice.cut]), float(cuts.ridges[choice.cut]))

    def _follow_path(self, problems: Problems) -> None:
        moments, rank = problems.moments, problems.cross.shape[-1]
        top = largest_penalty(problems.latents.cross[-1], problems.membership).clamp_min(1e-12)
        penalties = top * _PENALTY_RATIO ** torch.arange(
            1, _N_PENALTIES + 1, device=top.device, dtype=top.dtype
        )
        path = group_lasso_path(
            moments.train[:-1],
            problems.cross,
            penalties,
            problems.membership,
            tolerance=_SEARCH_TOLERANCE,
        )
        best_gain = best_score = 0.0
        for piece in path:
            regression = Regression(piece.index, piece.weights, piece.gram)
            sums, gains = self._record(problems, piece.penalties[0].tolist(), regression)
            gain, score = gains.sum(0).tolist(), pooled_correlations(sums).sum(-1).tolist()
            rising = score[-1] > max(best_score, *score[:-1]) + 1e-3
            best_gain, best_score = max(best_gain, *gain), max(best_score, *score)
            active = int(piece.weights[:, -1].any(-1).sum(-1).min())
            past = best_gain - gain[-1] > _PAST_THE_BEST * rank
            full = active == moments.n_columns and gain[-1] - gain[0] < 0.1
            if (past and not rising) or full or (past and active >= moments.x.shape[1]):
                break

    def _record(
        self, problems: Problems, penalties: list[float], regression: Regression
    ) -> tuple[Tensor, Tensor]:
        sums = problems.held_out_sums(regression.index, problems.modes(regression))
        gains = problems.held_out_gain(regression)
        sizes = problems.count_columns(regression).mean(0)
        for step, penalty in enumerate(penalties):
            single = regression._replace(weights=regression.weights[:, step])
            self.lassos.append(
                _Lasso(problems, penalty, single, sums[:, step], gains[:, step], sizes[step])
            )
        return sums, gains


def _solve_at(problems: Problems, penalty: float, tolerance: float) -> Regression:
    """The lasso at one penalty, reached in large loose steps; least squares at 0."""
    design, cross = problems.moments.train[problems.which], problems.cross
    if penalty == 0:
        index = torch.arange(cross.shape[1], device=cross.device).expand(len(cross), -1)
        return Regression(index, design.least_squares(cross), None)
    top = float(largest_penalty(cross, problems.membership).max())
    n_steps = max(math.ceil(math.log(max(top / penalty, 1), 3)), 1)
    penalties = cross.new_tensor([penalty * 3.0**step for step in reversed(range(n_steps))])
    *_, last = group_lasso_path(
        design, cross, penalties, problems.membership, tolerance=tolerance, stride=1
    )
    return Regression(last.index, last.weights[:, 0], last.gram)
