"""Sparse modes in closed form, selected on predictions that never saw their own row.

Where E[X|Y] is known, partially linear CCA is an eigenproblem (Michaeli et al. 2016). With
smoothers in its place, that gives the networks a start that is hard to beat.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special
from torch import Tensor

from plicca.cca.heldout import correlate
from plicca.core.spectral import eigh, identity, matrix_power, pseudo_power, symmetrize
from plicca.neural.radial import RadialMap
from plicca.neural.smoothers import Smoothers
from plicca.solvers.group_lasso import group_lasso
from plicca.solvers.shrinkage import group_norms

N_LEVELS = 5
_FAMILY_WISE_ERROR = 0.05
_MOST_SCREENED = 128
# Keeps directions along which columns are nearly collinear from passing for modes.
_RIDGE = 1e-4
# Modes whose held-out correlations differ by more than this may share at most so much variance.
_CLEARLY_STRONGER, _MOST_MIXED = 0.15, 0.15


@dataclass
class SparseModes:
    """k modes on n rows. `encoder` is scaled so that its predictions `left_out` (n, k) are white.

    `seen` (n, k) is its output on those rows. `targets` (n, k) is what it was fitted to, and
    `weights` (P, k) the regression of its predictions on the selected columns, with `ridge`.
    """

    encoder: RadialMap
    left_out: Tensor
    seen: Tensor
    targets: Tensor
    weights: Tensor
    ridge: float = 0.0
    penalty: float = 0.0

    @classmethod
    def empty(cls, x: Tensor, n_inputs: int, penalty: float = 0.0) -> "SparseModes":
        """No modes."""
        encoder = RadialMap(x.new_zeros(0), x.new_zeros(n_inputs, 0), [], [])
        return cls(encoder, x[:, :0], x[:, :0], x[:, :0], x.mT[:, :0], penalty=penalty)


class ModeSearch:
    """Finds up to `n_modes` modes of standardised `x` (n, P), at any level of caution."""

    def __init__(
        self,
        x: Tensor,
        smoothers: Smoothers,
        n_modes: int,
        membership: Tensor | None,
        groups: np.ndarray | None,
    ) -> None:
        self.x, self.smoothers, self.n_modes = x, smoothers, n_modes
        self.varies = x.any(0)
        n_rows, n_columns = x.shape
        self.membership = membership
        self.units = None if groups is None else torch.from_numpy(groups).to(x.device)
        ranking = smoothers.prominence(x).masked_fill(~self.varies, -torch.inf)
        size = min(max(int(self.varies.sum()), 1), _MOST_SCREENED, max(n_rows // 2, n_modes))
        self.screened = ranking.topk(size).indices.sort().values
        self.explained, self.evidence = self._pilot(x[:, self.screened])
        n_variables = n_columns if membership is None else int(membership.max()) + 1
        # The chance that a level lets a useless column in: from family-wise control to none.
        self.risks = np.geomspace(_FAMILY_WISE_ERROR / n_variables, 1, N_LEVELS)
        self._fitted: dict[bytes, SparseModes] = {}

    def at_level(self, level: int) -> SparseModes:
        """The modes at one of the `N_LEVELS` levels, of which 0 selects the fewest columns."""
        risk = self.risks[level]
        modes = self._seed(risk)
        for _ in range(2):
            penalty = self._entry_penalty(modes, risk)
            support = self._prune(self._lasso(modes, penalty), modes, risk)
            modes = self._refine(modes, support, penalty)
        return modes

    def at_penalty(self, penalty: float) -> SparseModes:
        """The modes on the columns that the group lasso selects at `penalty`."""
        modes = self._seed(max(special.chdtrc(1, len(self.x) * penalty**2), self.risks[0]))
        for _ in range(2):
            modes = self._refine(modes, self._lasso(modes, penalty), penalty)
        return modes

    def _pilot(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each smoother's explained covariance (smoothers, c, c), and a z-score for each column."""
        explained, evidence = [], []
        rows = x.mT.contiguous().to(self.smoothers.dtype)
        for predictions in self.smoothers.left_out(x):
            # Its symmetric part is XᵀP + PᵀX − PᵀP.
            explained.append((2 * rows - predictions) @ predictions.mT / len(x))
            products = self._by_unit(rows * predictions)
            # Each pair of rows enters the sum twice, once through each row's prediction.
            spread = products.norm(dim=-1).maximum(predictions.norm(dim=-1))
            evidence.append(products.sum(-1) / (2**0.5 * spread).clamp_min(1e-30))
        return symmetrize(torch.cat(explained).to(x)), torch.cat(evidence).amax(0)

    def _by_unit(self, values: Tensor) -> Tensor:
        """Sums of (..., n) within each group of rows."""
        if self.units is None:
            return values
        return torch.zeros_like(values).index_add_(-1, self.units, values)

    def _seed(self, risk: float) -> SparseModes:
        """First modes, among the columns that Y predicts one by one."""
        passed = self.evidence > (-special.ndtri(risk))
        passed &= self.varies[self.screened] & self.smoothers.inputs.any()
        key = passed.cpu().numpy().tobytes()
        if key not in self._fitted:
            x = self.x[:, self.screened[passed]]
            self._fitted[key] = self._fit(x @ self._directions(x, passed))
        return self._fitted[key]

    def _directions(self, x: Tensor, passed: Tensor) -> Tensor:
        if not x.shape[1]:
            return x.new_zeros(0, 0)
        values, axes = eigh(x.mT @ x / len(x))
        whitening = axes * (values.clamp_min(0) + _RIDGE + x.shape[1] / len(x) / 10).rsqrt()
        explained = whitening.mT @ self.explained[:, passed][:, :, passed] @ whitening
        # Sorting out the hopeless smoothers first saves most of the eigendecompositions.
        promise = explained.diagonal(dim1=1, dim2=2).clamp_min(0).sqrt().sum(1)
        shares, directions = eigh(explained[promise.topk(min(4, len(promise))).indices])
        best = shares[:, -self.n_modes :].clamp_min(0).sqrt().sum(1).argmax()
        return whitening @ directions[best].flip(1)[:, : self.n_modes]

    def _fit(self, scores: Tensor) -> SparseModes:
        """Regress the span of `scores` (n, k) on Y. No column is selected yet."""
        if not scores.shape[1]:
            return SparseModes.empty(self.x, self.smoothers.inputs.shape[1])
        targets = scores @ whitening_of(scores)
        for alike in (0.0, 0.35, 0.7, 1.0):
            encoder, left_out, seen = self.smoothers.fit(targets, alike=alike)
            if not _blurs_modes(targets, left_out, seen):
                break
        whitening = whitening_of(left_out)
        weights = targets.new_zeros(self.x.shape[1], targets.shape[1])
        return SparseModes(
            encoder.then(whitening), left_out @ whitening, seen @ whitening, targets, weights
        )

    def _refine(self, modes: SparseModes, support: Tensor, penalty: float) -> SparseModes:
        """Refit the encoder to what the `support` (P,) explains of the latents."""
        if not bool(support.any()):
            return SparseModes.empty(self.x, self.smoothers.inputs.shape[1], penalty)
        if not torch.equal(support, modes.weights.any(1)):
            fitted = self.x @ regress(modes.left_out, self.x, support)[0]
            values, axes = eigh(fitted.mT @ fitted)
            modes = self._fit(fitted @ axes[:, values > 1e-8 * values[-1]].flip(1))
        weights, ridge = regress(modes.left_out, self.x, support)
        return replace(modes, weights=weights, ridge=ridge, penalty=penalty)

    def _entry_penalty(self, modes: SparseModes, risk: float) -> float:
        """The penalty that a useless column passes with chance `risk`, by Satterthwaite's rule."""
        if risk >= 1:
            return 0.0
        unexplained = self.x.new_ones(1)
        if modes.left_out.shape[1]:
            unexplained = (1 - correlate(modes.targets, modes.left_out) ** 2).clamp_min(1e-6)
        total, squares = float(unexplained.sum()), float(unexplained.square().sum())
        return (
            float(squares / total * special.chdtri(total**2 / squares, risk) / len(self.x)) ** 0.5
        )

    def _lasso(self, modes: SparseModes, penalty: float) -> Tensor:
        """The support (P,) of the group lasso of the latents."""
        if penalty == 0 or not modes.left_out.shape[1]:
            return self.varies & bool(modes.left_out.shape[1])
        cross = self.x.mT @ modes.left_out / len(self.x)
        residuals = modes.left_out - modes.targets @ (modes.targets.mT @ modes.left_out) / len(
            self.x
        )
        columns = self._hopeful(cross, self.x.mT @ residuals / len(self.x))
        x = self.x[:, columns]
        groups = None if self.membership is None else self.membership[columns]
        penalties = x.new_tensor([penalty])
        weights, _ = group_lasso(
            x.mT @ x / len(x), cross[columns], penalties, groups, tolerance=0.02
        )
        support = torch.zeros_like(self.varies)
        support[columns] = weights[0].any(1)
        return support

    def _hopeful(self, *slopes: Tensor) -> Tensor:
        """A mask of the columns with the steepest `slopes` (P, k): all, unless P is large."""
        hopeful = torch.zeros_like(self.varies)
        for slope in slopes:
            norms = group_norms(slope, self.membership)[:, 0]
            hopeful |= norms >= norms.topk(min(len(norms), 2 * _MOST_SCREENED)).values[-1]
        return hopeful & self.varies

    def _prune(self, support: Tensor, modes: SparseModes, risk: float) -> Tensor:
        """Drop, weakest first, the columns that add less than chance at `risk` would."""
        if risk >= 1 or not bool(support.any()):
            return support
        x, latents = self.x[:, support], modes.left_out
        gram = x.mT @ x / len(x)
        inverse = torch.linalg.inv(gram + _RIDGE * identity(len(gram), gram))
        weights = inverse @ (x.mT @ latents) / len(x)
        labels = support.nonzero()[:, 0] if self.membership is None else self.membership[support]
        same = (labels[:, None] == labels).to(x)
        limit = self._entry_penalty(modes, risk) ** 2 * same.sum(1).sqrt()
        kept = torch.ones_like(limit, dtype=torch.bool)
        while bool(kept.any()):
            blocks = inverse * same * (kept[:, None] & kept) + torch.diag((~kept).to(x))
            gains = same @ (weights * torch.linalg.solve(blocks, weights)).sum(1) / limit
            gain, weakest = gains.masked_fill(~kept, torch.inf).min(0)
            if gain >= 1:
                break
            gone = same[weakest].bool()
            sweep = torch.linalg.solve(inverse[gone][:, gone], inverse[gone]).mT
            weights, inverse = weights - sweep @ weights[gone], inverse - sweep @ inverse[gone]
            kept &= ~gone
        return support.masked_scatter(support, kept)


def _blurs_modes(targets: Tensor, left_out: Tensor, seen: Tensor) -> bool:
    """Whether a CCA of the training rows would mix or swap modes of clearly unlike strength.

    That happens where a weak mode's smoother follows its training rows closely.
    """
    honest, strengths, _ = torch.linalg.svd(targets.mT @ left_out @ whitening_of(left_out))
    flattered = torch.linalg.svd(targets.mT @ seen @ whitening_of(seen)).U
    unlike = (strengths[:, None] - strengths).abs() > _CLEARLY_STRONGER * len(targets)
    return bool((((honest.mT @ flattered).square() * unlike).sum(0) > _MOST_MIXED).any())


def regress(latents: Tensor, x: Tensor, support: Tensor) -> tuple[Tensor, float]:
    """B (P, k) on the `support` (P,), and its ridge: that of least generalised CV error."""
    x = x[:, support]
    values, axes = eigh(x.mT @ x / len(x))
    cross = axes.mT @ (x.mT @ latents) / len(x)
    ridges = torch.logspace(-6, 0.5, 14, dtype=x.dtype, device=x.device)
    gains = 1 / (values.clamp_min(0) + ridges[:, None])
    errors = latents.square().mean(0) - (2 * gains - values * gains**2) @ cross.square()
    freedom = (values * gains).sum(1).clamp_max(len(x) - 1)
    best = (errors.clamp_min(1e-12).log().mean(1) - 2 * (1 - freedom / len(x)).log()).argmin()
    weights = x.new_zeros(len(support), latents.shape[1])
    weights[support] = axes @ (gains[best, :, None] * cross)
    return weights, float(ridges[best])


def whitening_of(centred: Tensor) -> Tensor:
    """The map that whitens columns while turning them least."""
    covariance = centred.mT @ centred / len(centred)
    scale = pseudo_power(covariance.diagonal(), -0.5, 1e-24)
    return scale[:, None] * matrix_power(covariance * scale * scale[:, None], -0.5)
