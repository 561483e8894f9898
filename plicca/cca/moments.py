"""The second moments of X and the latents in every split, computed once for all settings.

Problems run along the first axis: each split's training rows, and last all rows together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.cca.heldout import FEWEST_TO_CENTRE, Scores
from plicca.cca.posthoc import Form
from plicca.core.folds import Split
from plicca.solvers.designs import Design, GramDesign, RowDesign

# A standardised column with less variance than this on some rows is constant there.
_CONSTANT = 1e-10
# Whole Gram matrices pay while they are small, or while rows outnumber columns.
_SMALL_GRAM = 256
_GRAM_BLOCK = 128


@dataclass
class LatentMoments:
    """The moments of d latents, which are white on each problem's training rows in form "cca"."""

    form: Form
    taper: float
    cross: Tensor  # (folds + 1, P, d)
    covariance: Tensor  # (folds + 1, d, d)
    test_cross: Tensor  # (folds, P, d)
    test_covariance: Tensor  # (folds, d, d)
    test_latents: Tensor  # (folds, m, d)
    roots: Tensor  # (folds + 1, d, d): the caller's latents are these times the root

    def leading(self, rank: int, taper: float = 0.0) -> "LatentMoments":
        """The moments of the first `rank` latents, scaled down as `taper_scale` says."""
        covariance, roots = self.covariance[:, :rank, :rank], self.roots[:, :rank, :rank]
        scale = taper_scale(roots.diagonal(dim1=1, dim2=2).square(), taper)[:, None]
        return LatentMoments(
            "ridge" if taper else self.form,
            taper,
            self.cross[..., :rank] * scale,
            covariance * scale * scale.mT,
            self.test_cross[..., :rank] * scale[:-1],
            self.test_covariance[:, :rank, :rank] * (scale * scale.mT)[:-1],
            self.test_latents[..., :rank] * scale[:-1] if taper else self.test_latents[..., :rank],
            roots / scale.mT,
        )


def taper_scale(variances: Tensor, taper: float) -> Tensor:
    """The standard deviations (..., d), at most 1, that a ridge leaves to whitened components.

    The ridge is `taper` times the first of `variances`.
    """
    shares = variances / variances[..., :1]
    return (shares * (1 + taper) / (shares + taper)).sqrt()


class SplitMoments:
    """X in every split, standardised on its training rows: `train` and `test` are designs.

    `x` is (n, P) standardised on all rows, or (folds + 1, n, P) prepared for each problem.
    Held-out rows are centred on their own mean, as for a correlation.
    """

    def __init__(self, x: Tensor, splits: Sequence[Split]) -> None:
        self.x = x if x.ndim == 3 else x[None]
        n_rows, self.n_columns = x.shape[-2:]
        self.n_rows = n_rows
        counts = [np.bincount(train, minlength=n_rows) for train, _ in splits]
        weights = torch.as_tensor(np.stack([*counts, np.ones(n_rows)]), device=x.device)
        self.shares = weights / weights.sum(1, keepdim=True)
        self.sizes = [len(test) for _, test in splits]
        self.test_sizes = x.new_tensor(self.sizes)
        # Held-out rows are padded to one length with rows of no weight.
        padded = np.stack([np.resize(test, max(self.sizes)) for _, test in splits])
        self.test_rows = torch.as_tensor(padded, device=x.device)
        real = torch.arange(padded.shape[1], device=x.device) < self.test_sizes[:, None]
        self.test_shares = real / self.test_sizes[:, None]
        self._own_centre = (self.test_sizes >= FEWEST_TO_CENTRE)[:, None]
        self.test_x = self._held_out(self.x)
        self.mean = (self.shares[:, None] @ self.x)[:, 0] if x.ndim == 3 else self.shares @ x
        own_mean = (self.test_shares[:, None] @ self.test_x)[:, 0]
        self.train: Design
        self.test: Design
        if self.n_columns <= max(_SMALL_GRAM, n_rows):
            self._form_grams(splits, own_mean)
        else:
            self._keep_rows(own_mean)

    def with_latents(self, latents: Tensor, whiten: bool) -> LatentMoments:
        """The moments of `latents`, (n, d) or (folds + 1, n, d). Whitening keeps them nested."""
        latents = latents - self.shares[:, None] @ latents
        weighted = latents * self.shares[..., None]
        covariance = weighted.mT @ latents
        if len(self.x) == 1:
            cross = (weighted.mT.flatten(0, 1) @ self.x[0]).unflatten(0, (len(latents), -1)).mT
        else:
            cross = self.x.mT @ weighted
        held = self._held_out(latents)
        identity = torch.eye(latents.shape[-1], dtype=held.dtype, device=held.device)
        roots = identity.expand_as(covariance)
        if whiten:
            # Latents that a fold lacks are zero, and stay so.
            diagonal = covariance.diagonal(dim1=1, dim2=2)
            jitter = torch.where(diagonal > 0, 1e-12 * diagonal, 1e-100)
            roots = torch.linalg.cholesky(covariance + jitter.diag_embed(), upper=True)
            inverse = torch.linalg.solve_triangular(roots, identity, upper=True)
            cross, held = cross @ inverse, held @ inverse[:-1]
            covariance = inverse.mT @ covariance @ inverse
        centred = held - (self.test_shares * self._own_centre)[:, None] @ held
        weighted = centred * self.test_shares[..., None]
        test_cross = (weighted.mT @ self.test_x).mT
        test_cross = test_cross - self._test_mean[..., None] * weighted.sum(1, keepdim=True)
        return LatentMoments(
            "cca" if whiten else "pls",
            0.0,
            (cross * self.scale[..., None]).contiguous(),
            covariance,
            (test_cross * self.scale[:-1, :, None]).contiguous(),
            weighted.mT @ centred,
            held,
            roots,
        )

    def scores(self, fold: int, x_weights: Tensor, y_scores: Tensor) -> Scores:
        """A fold's held-out scores for `x_weights` (P, k), beside its padded `y_scores` (m, k)."""
        raw = x_weights * self.scale[fold, :, None]
        size = self.sizes[fold]
        return self.test_x[fold, :size] @ raw - self.mean[fold] @ raw, y_scores[:size]

    def _held_out(self, values: Tensor) -> Tensor:
        rows = self.test_rows
        if len(values) > 1:
            rows = rows + values.shape[1] * torch.arange(len(rows), device=rows.device)[:, None]
        return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def _standardise(self, squares: Tensor, own_mean: Tensor) -> None:
        variance = squares - self.mean.square()
        self.scale = torch.where(variance > _CONSTANT, variance.rsqrt(), 0)
        self._test_mean = torch.where(self._own_centre, own_mean, self.mean[:-1])

    def _keep_rows(self, own_mean: Tensor) -> None:
        squares = (
            torch.stack([s @ x.square() for s, x in zip(self.shares, self.x, strict=True)])
            if len(self.x) > 1
            else self.shares @ self.x[0].square()
        )
        self._standardise(squares, own_mean)
        self.train = RowDesign(self.x.mT.contiguous(), self.shares, self.mean, self.scale)
        held = self.test_x.mT.contiguous()
        self.test = RowDesign(held, self.test_shares, self._test_mean, self.scale[:-1])

    def _form_grams(self, splits: Sequence[Split], own_mean: Tensor) -> None:
        n_rows = self.x.shape[1]
        test = torch.stack(
            [_gram(x[:size]) for x, size in zip(self.test_x, self.sizes, strict=True)]
        )
        if len(self.x) == 1 and _is_partition(splits, n_rows):
            # Each training set is all rows less its fold, so X is multiplied out only once.
            total = test.sum(0, keepdim=True)
            train = torch.cat(
                [(total - test) / (n_rows - self.test_sizes)[:, None, None], total / n_rows]
            )
        else:
            problems = zip(self.x.expand(len(self.shares), -1, -1), self.shares, strict=True)
            train = torch.stack([_gram(x[s > 0].mul_(s[s > 0, None].sqrt())) for x, s in problems])
        self._standardise(train.diagonal(dim1=1, dim2=2), own_mean)
        train.baddbmm_(self.mean[..., None], self.mean[:, None], alpha=-1)
        test /= self.test_sizes[:, None, None]
        shift = own_mean - self._test_mean
        test.baddbmm_(torch.stack([shift, -own_mean], 2), torch.stack([shift, own_mean], 1))
        scale = self.scale[:, None]
        self.train = GramDesign(train.mul_(scale).mul_(scale.mT))
        self.test = GramDesign(test.mul_(scale[:-1]).mul_(scale[:-1].mT))


def _is_partition(splits: Sequence[Split], n_rows: int) -> bool:
    """Whether each row is held out exactly once, and trained on once in every other split."""
    sets = [np.concatenate([test for _, test in splits]), *map(np.concatenate, splits)]
    return all((np.bincount(rows, minlength=n_rows) == 1).all() for rows in sets)


def _gram(x: Tensor) -> Tensor:
    """XᵀX. Only the blocks on and above the diagonal are multiplied out."""
    gram = x.new_empty(x.shape[1], x.shape[1])
    step = _GRAM_BLOCK if x.shape[1] > 2 * _GRAM_BLOCK else x.shape[1]
    for start in range(0, x.shape[1], step):
        block = x[:, start : start + step].T @ x[:, start:]
        gram[start : start + step, start:] = block
        gram[start + step :, start : start + step] = block[:, step:].T
    return gram
