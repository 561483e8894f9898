"""Pruning a lasso's support, and refitting what is left with a light ridge.

The lasso's weights rank the columns. One Cholesky factor of the ranked Gram matrix then holds the
refit on the best m columns for every m, so all cuts are scored for the price of one.
"""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from plicca.cca.candidates import Problems, Regression
from plicca.solvers.designs import take_rows

# The share of the Bayes ridge, columns × noise / (rows × signal), that the refit uses. Columns
# that were selected are stronger than its prior expects.
_RIDGE_SHARE = 0.3
# Standard errors above the level of chance.
_VITAL = 1.0


class Ranking:
    """A lasso's columns in each problem, from the most to the least important for its modes."""

    def __init__(self, problems: Problems, lasso: Regression) -> None:
        index, weights, _ = lasso
        modes = problems.modes(lasso)
        self.problems, self.directions = problems, modes.y_weights
        used = weights.any(-1).sum(1, keepdim=True).to(weights) / problems.moments.n_rows
        # What each mode leaves unexplained, by generalised cross-validation.
        noise = ((1 - modes.correlations**2) / (1 - used).clamp_min(0.1) ** 2).clamp(1e-6, 1)
        typical = noise.mean(1, keepdim=True)
        self.ridge = (_RIDGE_SHARE * used * typical / (1 - typical).clamp_min(0.1)).clamp_min(1e-8)
        # A small weight in a nearly noiseless mode is better evidence than one in a noisy mode.
        strength = ((weights @ self.directions).square() / noise[:, None]).sum(-1)
        groups = index
        if problems.membership is not None:
            groups = problems.membership[index]
            totals = strength.new_zeros(len(index), problems.moments.n_columns)
            strength = totals.scatter_add_(1, groups, strength).gather(1, groups)
            strength /= torch.bincount(problems.membership)[groups]
        # Single precision makes copies of a column tie, so that round-off does not order them.
        strength, order = strength.float().sort(dim=1, descending=True, stable=True)
        order = order[:, : max(int((strength > 0).sum(1).max()), 1)]
        self.index, groups = index.gather(1, order), groups.gather(1, order)
        self.active = strength[:, : order.shape[1]] > 0
        starts = groups.diff(dim=1, prepend=groups[:, :1] - 1) != 0
        self.places = starts.cumsum(1)  # 1 for the columns of the best group, and so on
        self.cross = take_rows(problems.cross, self.index)
        self.gram = problems.moments.train[problems.which].restrict(self.index)[0]
        ridges = self.ridge.expand_as(self.index).diag_embed()
        self.factor = torch.linalg.cholesky(self.gram + ridges)
        self.steps = self._orthogonalised(self.cross @ self.directions) * self.active[..., None]
        # Ranks differ a little between samples, so a cut that suits the folds could drop a vital
        # column. None is made above a column that adds far more than the best noise column can.
        # The direction in Y was fitted too, which takes up rows as well.
        free = max(1 - weights.shape[-1] / problems.moments.n_rows, 0.1) ** 2
        added = (self.steps.square() / noise[:, None]).sum(-1) * problems.moments.n_units * free
        chance = weights.shape[-1] ** 0.5 + (2 * math.log(problems.moments.n_columns)) ** 0.5
        self.fewest = (self.places * (added > (chance + _VITAL) ** 2)).amax(1, keepdim=True)

    @cached_property
    def sums(self) -> Tensor:
        """The held-out sums (folds, m, 3, k) of the refits on the best 1, 2, ..., m columns.

        The lasso's directions in Y are kept here, which spares an eigenproblem for each cut.
        """
        problems, directions = self.problems, self.directions
        held_cross = take_rows(problems.latents.test_cross, self.index)
        steps, held_steps = self.steps, self._orthogonalised(held_cross @ directions)
        held_gram = problems.moments.test.restrict(self.index)[0]
        held_gram = self._orthogonalised(self._orthogonalised(held_gram).mT)
        own = held_gram.diagonal(dim1=1, dim2=2)[..., None] * steps
        most = max(int((self.places * self.active).max()), 1)
        sizes = torch.arange(1, most + 1, device=steps.device).repeat(len(steps), 1)
        ends = (
            torch.searchsorted(self.places, sizes.maximum(self.fewest), right=True)[..., None] - 1
        )
        xy, xx, fitted = (
            (part * steps).cumsum(1).take_along_dim(ends, 1)
            for part in (held_steps, 2 * held_gram.tril_() @ steps - own, steps)
        )
        scale = torch.where(fitted > 0, fitted.rsqrt(), 0)
        yy = (problems.latents.test_covariance @ directions * directions).sum(1, keepdim=True)
        return problems.as_sums(xy * scale, xx * scale.square(), yy.expand_as(xy))

    @property
    def sizes(self) -> Tensor:
        """The number of columns (m,) that each of those refits has, on average over the folds."""
        cuts = torch.arange(1, self.sums.shape[1] + 1, device=self.fewest.device)
        return cuts.maximum(self.fewest).to(self.gram).mean(0)

    def refit(self, size: int) -> Regression:
        """The regression on each problem's best `size` columns of the user's table."""
        kept = (self.active & (self.places <= self.fewest.clamp_min(size)))[..., None]
        width = max(int(kept.sum(1).max()), 1)
        factor = self.factor[:, :width, :width]
        steps = solve_triangular(factor, self.cross[:, :width], upper=False) * kept[:, :width]
        weights = solve_triangular(factor.mT, steps, upper=True)
        return Regression(self.index[:, :width], weights, self.gram[:, :width, :width])

    def _orthogonalised(self, products: Tensor) -> Tensor:
        """Products with the ranked columns, as products with their Gram-Schmidt basis."""
        return solve_triangular(self.factor, products, upper=False)
