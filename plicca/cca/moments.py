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
from plicca.cca.wild import largest_size
from plicca.core.arrays import allocate
from plicca.core.folds import Split
from plicca.core.spectral import eigh, identity
from plicca.solvers.designs import Design, GramDesign, RowDesign

# A standardised column with less variance than this on some rows is constant there.
_CONSTANT = 1e-10
_ABSENT = 1e-13
# Whole Gram matrices pay while they are small, or while rows outnumber columns.
_SMALL_GRAM = 256
_GRAM_BLOCK = 128
# A held-out value is wild beyond this many training standard deviations, if it also has a quarter
# of the sum of squares due to all rows. Tuning sees it at the second distance.
_WILD, _TAMED = 6.0, 3.0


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
    Held-out rows are centred on their own mean, as for a correlation. Their moments serve tuning,
    so wild values are drawn in there. `scores` and `test_latents` keep them as they are.
    """

    def __init__(
        self, x: Tensor, splits: Sequence[Split], groups: np.ndarray | None = None
    ) -> None:
        self.x = x if x.ndim == 3 else x[None]
        n_rows, self.n_columns = x.shape[-2:]
        self.n_rows = n_rows
        self.n_units = n_rows if groups is None else len(np.unique(groups))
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
        self._own_mean = (self.test_shares[:, None] @ self.test_x)[:, 0]
        self._partition = len(self.x) == 1 and _is_partition(splits, n_rows)
        if self._partition:
            self.mean = self._complement(self._own_mean[..., None])[..., 0]
        else:
            self.mean = (self.shares[:, None] @ self.x.squeeze(0))[:, 0]
        self._shift = torch.where(self._own_centre, 0, self._own_mean - self.mean[:-1])
        self.train: Design
        self.test: Design
        if self.n_columns <= max(_SMALL_GRAM, n_rows):
            self._form_grams()
        else:
            self._keep_rows()
        self._wild = max(_WILD, n_rows**0.5 / 2)
        self._tamed_x = self._tame_x()

    def with_latents(self, latents: Tensor, whiten: bool, principal: bool = False) -> LatentMoments:
        """The moments of `latents`, (n, d) or (folds + 1, n, d). Whitening keeps them nested.

        With `principal`, they are first turned to each fold's own principal axes.
        """
        latents = latents - latents.mean(0) if latents.ndim == 2 else latents
        held = self._held_out(latents if latents.ndim == 3 else latents[None])
        weighted = torch.mul(held, self.test_shares[..., None], out=allocate(held.shape, held))
        test_cross, test_covariance = (weighted.mT @ self.test_x).mT, weighted.mT @ held
        mean = (
            (self.shares[:, None] @ latents)[:, 0] if latents.ndim == 3 else self.shares @ latents
        )
        if latents.ndim == 2 and self._partition:
            cross, covariance = self._complement(test_cross), self._complement(test_covariance)
        else:
            rows = (latents * self.shares[..., None]).mT
            cross, covariance = (rows @ self.x.squeeze(0)).mT, rows @ latents
        cross = (cross - _outer(self.mean, mean)) * self.scale[..., None]
        covariance = covariance - _outer(mean, mean)
        own_mean = weighted.sum(1)
        shift = torch.where(self._own_centre, 0, own_mean - mean[:-1])
        test_cross = test_cross - _outer(self._own_mean, own_mean) + _outer(self._shift, shift)
        test_covariance = test_covariance - _outer(own_mean, own_mean) + _outer(shift, shift)
        maps, roots = _coordinates(covariance, whiten, principal)
        moments = LatentMoments(
            "cca" if whiten else "pls",
            0.0,
            cross @ maps,
            maps.mT @ covariance @ maps,
            (test_cross * self.scale[:-1, :, None]) @ maps[:-1],
            maps[:-1].mT @ test_covariance @ maps[:-1],
            torch.bmm(held.sub_(mean[:-1, None]), maps[:-1], out=weighted),
            roots,
        )
        self._tame_latents(moments)
        return moments

    def scores(self, fold: int, x_weights: Tensor, y_scores: Tensor) -> Scores:
        """A fold's held-out scores for `x_weights` (P, k), beside its padded `y_scores` (m, k)."""
        raw, size = x_weights * self.scale[fold, :, None], self.sizes[fold]
        used = raw.any(1).nonzero()[:, 0]
        x = self.test_x[fold, :size].gather(1, used.expand(size, -1))
        return x @ raw[used] - self.mean[fold] @ raw, y_scores[:size]

    def _tame_x(self) -> Tensor | None:
        """If held-out X has wild values, draw them in, and give it standardised and centred."""
        mean, scale = self.mean[:-1], self.scale[:-1]
        if (largest_size(self.test_x) + largest_size(mean)) * float(scale.max()) <= self._wild:
            return None
        farthest = (self.test_x.amax(1) - mean).maximum(mean - self.test_x.amin(1)) * scale
        if not bool((farthest > self._wild).any()):
            return None
        x = (self.test_x - mean[:, None]).mul_(scale[:, None])
        x = self._recentred(torch.where(x.abs() > self._wild, _TAMED * x.sign(), x))
        if isinstance(self.test, GramDesign):
            self.test = GramDesign((x * self.test_shares[..., None]).mT @ x)
        else:
            centre, unit = torch.zeros_like(mean), torch.ones_like(scale)
            self.test = RowDesign(x.mT.contiguous(), self.test_shares, centre, unit)
        return x

    def _tame_latents(self, moments: LatentMoments) -> None:
        """Form the held-out moments again if either view has wild values."""
        variances = moments.covariance[:-1].diagonal(dim1=1, dim2=2)[:, None]
        scale, x = torch.where(variances > 0, variances.rsqrt(), 0), self._tamed_x
        if x is None and largest_size(moments.test_latents) * float(scale.max()) <= self._wild:
            return
        farthest = (moments.test_latents * scale).abs_().amax(-1, keepdim=True)
        # In a small fold, ordinary rows lie far out on the faintest components; a wild one is long.
        roots = moments.roots[:-1]
        typical = (moments.covariance[:-1] @ roots * roots).sum((1, 2), keepdim=True)
        lengths = (moments.test_latents @ roots).square_().sum(-1, keepdim=True)
        wild = (farthest > self._wild) & (lengths > _TAMED**2 * typical)
        if x is None:
            if not bool(wild.any()):
                return
            x = self._recentred((self.test_x - self.mean[:-1, None]).mul_(self.scale[:-1, None]))
        latents = self._recentred(moments.test_latents * torch.where(wild, _TAMED / farthest, 1))
        weighted = latents * self.test_shares[..., None]
        moments.test_cross, moments.test_covariance = x.mT @ weighted, latents.mT @ weighted

    def _recentred(self, held: Tensor) -> Tensor:
        return held - (self.test_shares * self._own_centre)[:, None] @ held

    def _held_out(self, values: Tensor) -> Tensor:
        rows = self.test_rows
        if len(values) > 1:
            rows = rows + values.shape[1] * torch.arange(len(rows), device=rows.device)[:, None]
        held = allocate((rows.numel(), values.shape[-1]), values)
        torch.index_select(values.flatten(0, 1), 0, rows.flatten(), out=held)
        return held.unflatten(0, rows.shape)

    def _complement(self, held: Tensor) -> Tensor:
        """Means (folds + 1, ...) over training rows, from those over the folds of a partition.

        Each training set is all rows less its fold, so X is multiplied out only once.
        """
        sizes = self.test_sizes[:, None, None]
        sums = allocate((len(held) + 1, *held.shape[1:]), held)
        torch.sum(torch.mul(held, sizes, out=sums[:-1]), 0, out=sums[-1])
        sums[:-1].neg_().add_(sums[-1])
        return sums.div_(self.n_rows - torch.cat([sizes, torch.zeros_like(sizes[:1])]))

    def _set_scale(self, squares: Tensor) -> None:
        variance = squares - self.mean.square()
        self.scale = torch.where(variance > _CONSTANT, variance.rsqrt(), 0)

    def _keep_rows(self) -> None:
        self._set_scale((self.shares[:, None] @ self.x.square().squeeze(0))[:, 0])
        self.train = RowDesign(self.x.mT.contiguous(), self.shares, self.mean, self.scale)
        held, centre = self.test_x.mT.contiguous(), self._own_mean - self._shift
        self.test = RowDesign(held, self.test_shares, centre, self.scale[:-1])

    def _form_grams(self) -> None:
        test = allocate((len(self.sizes), self.n_columns, self.n_columns), self.x)
        for x, size, gram in zip(self.test_x, self.sizes, test, strict=True):
            _fill_gram(gram, x[:size]).div_(size)
        if self._partition:
            train = self._complement(test)
        else:
            train = allocate((len(self.shares), *test.shape[1:]), test)
            problems = zip(self.x.expand(len(train), -1, -1), self.shares, train, strict=True)
            for x, shares, gram in problems:
                _fill_gram(gram, x[shares > 0].mul_(shares[shares > 0, None].sqrt()))
        self._set_scale(train.diagonal(dim1=1, dim2=2))
        train.baddbmm_(self.mean[..., None], self.mean[:, None], alpha=-1)
        shift, own_mean = self._shift, self._own_mean
        test.baddbmm_(torch.stack([shift, -own_mean], 2), torch.stack([shift, own_mean], 1))
        scale = self.scale[:, None]
        self.train = GramDesign(train.mul_(scale).mul_(scale.mT))
        self.test = GramDesign(test.mul_(scale[:-1]).mul_(scale[:-1].mT))


def _coordinates(covariance: Tensor, whiten: bool, principal: bool) -> tuple[Tensor, Tensor]:
    """Each problem's map (d, d) to the latents that it regresses, and the root that unwhitens."""
    unit = identity(covariance.shape[-1], covariance)
    axes = unit.repeat(len(covariance), 1, 1)
    variances = covariance.diagonal(dim1=1, dim2=2)
    floor = _ABSENT * variances[-1].clamp_min(_ABSENT * variances.max())
    if principal:
        axes[:-1] = eigh(covariance[:-1])[1].flip(-1)
        covariance, floor = axes.mT @ covariance @ axes, floor.max() / 10
    # Latents that are constant in a fold are zeroed, and a jitter does so for collinear ones.
    variances = covariance.diagonal(dim1=1, dim2=2)
    present = variances > floor
    axes *= present[:, None]
    if not whiten:
        return axes, unit.expand_as(axes)
    jitter = torch.where(present, 1e-10 * variances, 1e-100).diag_embed()
    roots = torch.linalg.cholesky(covariance * _outer(present, present) + jitter, upper=True)
    return axes @ torch.linalg.solve_triangular(roots, unit, upper=True), roots


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left[..., None] * right[:, None]


def _is_partition(splits: Sequence[Split], n_rows: int) -> bool:
    """Whether each row is held out exactly once, and trained on once in every other split."""
    sets = [np.concatenate([test for _, test in splits]), *map(np.concatenate, splits)]
    return all((np.bincount(rows, minlength=n_rows) == 1).all() for rows in sets)


def _fill_gram(gram: Tensor, x: Tensor) -> Tensor:
    """XᵀX, in `gram`. Only the blocks on and above the diagonal are multiplied out."""
    step = _GRAM_BLOCK if x.shape[1] > 2 * _GRAM_BLOCK else x.shape[1]
    for start in range(0, x.shape[1], step):
        block = x[:, start : start + step].T @ x[:, start:]
        gram[start : start + step, start:] = block
        gram[start + step :, start : start + step] = block[:, step:].T
    return gram
