"""Asymmetric sparse CCA: Algorithm 2 of Buenfil (2025), tuned, pruned and refitted."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from plicca.cca.base import CanonicalModel, LatentFit
from plicca.cca.moments import taper_scale
from plicca.cca.principal import principal_axes, principal_scores
from plicca.cca.selection import select_covariates
from plicca.cca.study import Study
from plicca.core.arrays import allocate
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.folds import Split
from plicca.core.random import RandomState
from plicca.core.settings import check_choice, check_number

_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
# A taper halves the variance of one of these components, and ends where a twentieth is left.
_TAPER_MIDDLES = (4, 16, 48)
_TAPER_REACH = 20
_NARROW = 32


class SparseCCA(CanonicalModel):
    """CCA between a few columns of X and the leading principal components of Y.

    The whitened components Z are regressed on X by the group lasso ‖Z − XB‖² / 2n + λ Σ‖bⱼ‖, and
    the modes are read off B. See docs/sparse-cca.md.

    Parameters
    ----------
    n_components : the number of modes sought.
    n_latents : the number of principal components of Y, or "auto" to cross-validate it.
    penalty : λ, or "auto" to cross-validate it. 0 gives classical CCA on the components.
    cv : a number of folds, a scikit-learn splitter, a list of splits, or "sites".
    refit : prune the lasso's columns and refit them. False gives the thesis's plain estimator.
    whiten : False gives the PLS form, which favours patterns that carry much of Y's variance.
    reducer : a first stage of Y with `transform` and `inverse_transform`, refitted in each fold.
    harmonize : also even out the variances of the sites in `confounds`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X, Y = rng.normal(size=(200, 30)), rng.normal(size=(200, 5))
    >>> Y[:, 0] += 2 * X[:, 3] - X[:, 7]
    >>> np.flatnonzero(SparseCCA(n_components=1, random_state=0).fit(X, Y).selected_)
    array([3, 7])
    """

    def __init__(
        self,
        n_components: int = 2,
        n_latents: int | str = "auto",
        penalty: float | str = "auto",
        cv: Any = 5,
        *,
        refit: bool = True,
        whiten: bool = True,
        reducer: Any = None,
        harmonize: bool = False,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.n_latents = n_latents
        self.penalty = penalty
        self.cv = cv
        self.refit = refit
        self.whiten = whiten
        self.reducer = reducer
        self.harmonize = harmonize
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("n_latents", self.n_latents, minimum=1, integer=True, also=["auto"])
        check_number("penalty", self.penalty, also=["auto"])
        check_choice("refit", self.refit, (False, True))
        check_choice("whiten", self.whiten, (False, True))

    def _fit_latents(self, study: Study, splits: list[Split]) -> LatentFit:
        most, features = self._most_latents(study, splits), study.whole.features
        n_features = features.shape[1]
        self._units_ = features.new_ones(n_features)
        if self.whiten and not isinstance(self.n_latents, str) and most >= n_features:
            # With every component kept, the columns' units cannot matter, however far apart.
            self._units_ = torch.where(features.any(0), features.std(0), 1)
            features = features / self._units_
        # A fold that only recentres a narrow Y can redo the PCA from moments, with no new rows.
        recentred = study.confounds is None and study.reducer is None
        principal = recentred and n_features <= max(2 * most, _NARROW)
        n_axes = n_features if principal else most
        variances, axes = principal_axes(features, n_axes, study.rng, study.whole.gram())
        # One scale for all components keeps their relative variances, and drops Y's units.
        unit = variances[0].rsqrt()
        scores, variances = features @ (axes * unit), variances[:most]
        scale = None if principal else unit / self._units_
        x, latents = _prepare_folds(study, splits, scores, scale)
        ranks, tapers = zip(*self._reductions(variances, study.n_rows), strict=True)
        selection = select_covariates(
            x,
            latents,
            splits,
            self.n_components,
            membership=study.membership,
            groups=study.groups,
            sites=study.sites,
            ranks=ranks,
            tapers=tapers,
            penalty=self.penalty,
            refit=self.refit,
            whiten=self.whiten,
            principal=principal,
            verbose=self.verbose,
        )
        rank, self.taper_ = selection.rank, selection.taper
        self._axes_, variances = axes[:, :rank].clone(), variances[:rank]
        whitening = taper_scale(variances, self.taper_) * variances.rsqrt()
        self._scale_ = whitening if self.whiten else unit.repeat(rank)
        return LatentFit(
            scores[:, :rank] * (self._scale_ / unit),
            selection.weights * (self._scale_ / unit),
            selection.held_out,
            selection.penalty,
            selection.tuning,
            "pls" if not self.whiten else "ridge" if self.taper_ else "cca",
        )

    def _to_latents(self, features: Tensor) -> Tensor:
        return features @ (self._axes_ / self._units_[:, None]) * self._scale_

    def _from_latents(self, latents: Tensor) -> Tensor:
        features = allocate((len(latents), len(self._axes_)), latents)
        return torch.mm(latents / self._scale_, self._axes_.T * self._units_, out=features)

    def _feature_weights(self, y_weights: Tensor) -> Tensor:
        return self._axes_ * self._scale_ @ y_weights / self._units_[:, None]

    def _most_latents(self, study: Study, splits: list[Split]) -> int:
        fewest_rows = min(len(train) for train, _ in splits)
        if isinstance(self.n_latents, str):
            # Near n components fit any X perfectly, and predict nothing.
            return min(max(_RANKS[-1], self.n_components), fewest_rows // 2)
        if min(self.n_latents, study.whole.features.shape[1]) >= study.n_rows - 1:
            raise InputError(
                f"n_latents={self.n_latents} would fit any X perfectly with {study.n_rows} rows; "
                "use fewer, or n_latents='auto'."
            )
        return self.n_latents

    def _reductions(self, variances: Tensor, n_rows: int) -> list[tuple[int, float]]:
        """The (rank, taper) pairs to try for components of these variances."""
        most = len(variances)
        if not isinstance(self.n_latents, str):
            return [(most, 0.0)]
        fewest = min(self.n_components, most, n_rows // 4)
        ranks = sorted({fewest, most, *(rank for rank in _RANKS if fewest < rank < most / 1.2)})
        pairs = [(rank, 0.0) for rank in ranks]
        if self.refit and self.whiten and self.penalty == "auto":
            shares = (variances / variances[0]).tolist()
            for middle in _TAPER_MIDDLES:
                if fewest <= middle < most:
                    taper = shares[middle - 1]
                    pairs.append((sum(share > taper / _TAPER_REACH for share in shares), taper))
        return pairs


def _prepare_folds(
    study: Study, splits: list[Split], scores: Tensor, scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    """X and the principal scores, stacked for each split and all rows where they differ.

    `scores` are those of all rows' features times `scale`. Without one they serve every fold.
    """
    # Centring and scaling alone can be redone from moments, so one X then serves all folds.
    shared = study.confounds is None and study.n_imputed == 0
    x = study.whole.x if shared else study.whole.x.repeat(len(splits) + 1, 1, 1)
    latents = scores if scale is None else pad(scores[None], (0, 0, 0, 0, len(splits), 0))
    for number, (train, _) in enumerate(splits):
        fold = study.prepare(train)
        if not shared:
            x[number] = fold.x
        if scale is None:
            continue
        rows = torch.as_tensor(train, device=study.device)
        if (gram := fold.gram()) is not None:
            # A wide Y's columns all have one scale.
            own = principal_scores(gram, rows, scores.shape[1]) * scale[0]
        else:
            # A reducer may give a fold other columns than it gives the whole study.
            width = fold.features.shape[1]
            units = scale if width == len(scale) else scale.min().expand(width)
            _, axes = principal_axes(fold.features[rows].mul_(units), scores.shape[1], study.rng)
            own = fold.features @ (axes * units[:, None])
        latents[number, :, : own.shape[1]] = own
    return x, latents
