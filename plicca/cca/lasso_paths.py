"""The lasso of one set of latents in every fold, at one penalty or along its path."""

import torch
from torch import Tensor

from plicca.cca.candidates import Problems, Regression
from plicca.cca.heldout import pooled_correlations
from plicca.cca.pruning import Ranking
from plicca.solvers.group_lasso import group_lasso_path, largest_penalty

# Comparing settings needs far less precision than the final weights do.
SEARCH_TOLERANCE = 5e-2
# The path steps down by this ratio, at most to 3e-4 of the penalty that selects nothing.
_RATIO = 0.8
_MOST_STEPS = 36
# Pruning starts this many steps below the best penalty, so that weak columns get their chance.
LOOK_AHEAD = 2
# A rise of the held-out sum of squares by this many rows' worth is more than chance. A steep
# one means that noise columns pour in, and there is no use in looking further ahead.
_CLEAR_RISE, _STEEP_RISE = 5, 20
# Nor is there with more columns than this, and than half the rows.
_CROWD = 100
# Or with this many, if pruning does best on the first third of them, and a mode is so many
# standard errors above 0 that a few more faint columns would add little to it.
_PADDED, _PLAIN = 64, 20


class LassoPath:
    """Solutions at falling `penalties`, and how much each lowers each fold's sum of squares."""

    def __init__(self, problems: Problems, penalty: float | str, prune: bool) -> None:
        self.problems, self.prune = problems, prune
        self._rankings: dict[int, Ranking] = {}
        self.penalties: list[float] = []
        self.gains = problems.cross.new_zeros(len(problems.cross), 0)  # (folds, steps)
        self._pieces: list[Regression] = []
        self._places: list[tuple[int, int]] = []
        self._sums: dict[int, Tensor] = {}
        if isinstance(penalty, str):
            self._follow()
        else:
            index, weights, gram = solve_at(problems, penalty, SEARCH_TOLERANCE / 10)
            self._record([float(penalty)], Regression(index, weights[:, None], gram))

    def fittest(self, folds: list[int]) -> int:
        """The step with the least squared error on the held-out rows of `folds`."""
        return int(self.gains[folds].sum(0).argmax())

    def regression(self, step: int) -> Regression:
        """Every fold's solution at a step."""
        piece, place = self._places[step]
        return self._pieces[piece]._replace(weights=self._pieces[piece].weights[:, place])

    def sums(self, step: int) -> Tensor:
        """The held-out sums (folds, 3, k) of the modes at a step, computed when first needed."""
        piece, place = self._places[step]
        if piece not in self._sums:
            regression = self._pieces[piece]
            modes = self.problems.modes(regression)
            self._sums[piece] = self.problems.held_out_sums(regression.index, modes)
        return self._sums[piece][:, place]

    def ranking(self, step: int) -> Ranking:
        """The columns at a step in order of importance, computed when first needed."""
        if step not in self._rankings:
            self._rankings[step] = Ranking(self.problems, self.regression(step))
        return self._rankings[step]

    def scored_steps(self) -> list[int]:
        """The steps whose modes have been scored so far."""
        return [step for step, (piece, _) in enumerate(self._places) if piece in self._sums]

    def sizes(self) -> Tensor:
        """The mean number of the user's columns at each step."""
        return torch.cat([self.problems.count_columns(piece).mean(0) for piece in self._pieces])

    def _record(self, penalties: list[float], regression: Regression) -> None:
        self._places += [(len(self._pieces), place) for place in range(len(penalties))]
        self._pieces.append(regression)
        self.penalties += penalties
        self.gains = torch.cat([self.gains, self.problems.held_out_gain(regression)], 1)

    def _follow(self) -> None:
        problems, moments = self.problems, self.problems.moments
        top = largest_penalty(problems.latents.cross[-1], problems.membership).clamp_min(1e-12)
        steps = torch.arange(1, _MOST_STEPS + 1, device=top.device, dtype=top.dtype)
        variance = float(problems.latents.covariance[-1].trace())
        next_look = _PADDED
        for piece in group_lasso_path(
            moments.train[:-1],
            problems.cross,
            top * _RATIO**steps,
            problems.membership,
            tolerance=SEARCH_TOLERANCE,
            # Many columns make each step dear, and it pays to stop at once.
            stride=3 if moments.n_columns * variance < 4000 else 1,
        ):
            regression = Regression(piece.index, piece.weights, piece.gram)
            self._record(piece.penalties[0].tolist(), regression)
            n_active = int(piece.weights[:, -1].any(-1).sum(-1).min())
            if self._is_exhausted(variance, n_active):
                return
            if self.prune and n_active >= next_look:
                if self._is_padded():
                    return
                next_look = 2 * n_active

    def _is_padded(self) -> bool:
        """Whether most columns of the last step are of no use, so that later ones are none."""
        correlations = pooled_correlations(self.ranking(len(self.penalties) - 1).sums)
        evidence = float(correlations.max().atanh()) * self.problems.moments.n_units**0.5
        return evidence > _PLAIN and 3 * int(correlations.sum(-1).argmax()) < len(correlations)

    def _is_exhausted(self, variance: float, n_active: int) -> bool:
        """Whether smaller penalties can no longer help.

        A flat stretch alone does not say so: columns that matter only jointly enter late.
        """
        moments, gains = self.problems.moments, self.gains.sum(0).tolist()
        crowded = n_active > max(moments.n_rows // 2, _CROWD)
        if gains[-1] < max(gains) - (0 if crowded else _STEEP_RISE * variance):
            return True
        if len(gains) <= LOOK_AHEAD:
            return False
        best = max(gains[:-LOOK_AHEAD])
        if gains[-1] < best - _CLEAR_RISE * variance:
            return True
        unexplained = variance * sum(moments.sizes) - best
        flat = max(gains[-LOOK_AHEAD:]) < best + 0.2 * unexplained / moments.n_rows
        return flat and n_active >= min(moments.n_columns, moments.n_rows // 2)


def solve_at(
    problems: Problems, penalty: float, tolerance: float, likely: Tensor | None = None
) -> Regression:
    """The lasso at one penalty; least squares at 0."""
    design, cross = problems.moments.train[problems.which], problems.cross
    if penalty == 0:
        index = torch.arange(cross.shape[1], device=cross.device).expand(len(cross), -1)
        return Regression(index, design.least_squares(cross), None)
    penalties = cross.new_tensor([penalty])
    (last,) = group_lasso_path(
        design, cross, penalties, problems.membership, tolerance=tolerance, likely=likely
    )
    return Regression(last.index, last.weights[:, 0], last.gram)
