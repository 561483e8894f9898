"""Pruning a lasso's support, and refitting what is left with a ridge.

The lasso's weights rank the columns. One Cholesky factor of the ranked Gram matrix then holds the
refit on the best m columns for every m, so all cuts are scored for the price of one.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from plicca.cca.candidates import Problems, Regression
from plicca.solvers.designs import take_rows

# The first only keeps collinear columns solvable.
RIDGES = (1e-7, 0.1, 1.0)


class Ranking:
    """A lasso's columns in each problem, from the most to the least important for its modes."""

    def __init__(self, problems: Problems, lasso: Regression) -> None:
        self.problems = problems
        self.directions = problems.modes(lasso).y_weights
        index, weights = lasso.index, lasso.weights
        strength = (weights @ self.directions).square().sum(-1)
        groups = index if problems.membership is None else problems.membership[index]
        if problems.membership is not None:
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
        self.gram, _ = problems.moments.train[problems.which].restrict(self.index)
        self.cross = take_rows(problems.cross, self.index)

    def score_cuts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Held-out sums (folds, s, 3, k) of s refits, with the size and ridge (s,) of each.

        The lasso's directions in Y are kept here, which spares an eigenproblem for each cut.
        """
        problems, directions = self.problems, self.directions
        ridges = self.gram.new_tensor(RIDGES)
        factors = self._factors(self.gram[:, None], ridges[:, None])
        held_cross = take_rows(problems.latents.test_cross, self.index)
        both = torch.cat([self.cross @ directions, held_cross @ directions], -1)
        steps, held_steps = solve_triangular(factors, both[:, None], upper=False).chunk(2, -1)
        steps = steps * self.active[:, None, :, None]
        held_gram = problems.moments.test.restrict(self.index)[0][:, None]
        held_gram = solve_triangular(factors, held_gram, upper=False)
        held_gram = solve_triangular(factors, held_gram.mT, upper=False)
        diagonal = held_gram.diagonal(dim1=-2, dim2=-1)[..., None] * steps
        added = [held_steps, 2 * held_gram.tril_() @ steps - diagonal, steps]
        sizes = torch.arange(
            1, int((self.places * self.active).max().clamp_min(1)) + 1, device=ridges.device
        )
        ends = torch.searchsorted(self.places, sizes.repeat(len(steps), 1), right=True) - 1
        xy, xx, fitted = (
            (part * steps).cumsum(2).take_along_dim(ends[:, None, :, None], 2).flatten(1, 2)
            for part in added
        )
        scale = torch.where(fitted > 0, fitted.rsqrt(), 0)
        yy = (problems.latents.test_covariance @ directions * directions).sum(1, keepdim=True)
        sums = problems.as_sums(xy * scale, xx * scale.square(), yy.expand_as(xy))
        return sums, sizes.repeat(len(ridges)).to(ridges), ridges.repeat_interleave(len(sizes))

    def refit(self, size: int, ridge: float) -> Regression:
        """The ridge regression on each problem's best `size` columns of the user's table."""
        kept = (self.active & (self.places <= size))[..., None]
        width = max(int(kept.sum(1).max()), 1)
        gram, kept = self.gram[:, :width, :width], kept[:, :width]
        factors = self._factors(gram * kept * kept.mT, gram.new_tensor([ridge]))
        weights = torch.cholesky_solve(self.cross[:, :width] * kept, factors)
        return Regression(self.index[:, :width], weights, gram)

    @staticmethod
    def _factors(gram: Tensor, ridges: Tensor) -> Tensor:
        return torch.linalg.cholesky(
            gram + torch.diag_embed(ridges.expand(*ridges.shape[:-1], gram.shape[-1]))
        )
