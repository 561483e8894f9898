"""Asymmetric sparse CCA: Algorithm 2 of Buenfil (2025), tuned, pruned and refitted."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.cca.base import CanonicalModel, LatentFit
from plicca.cca.principal import principal_axes
from plicca.cca.selection import select_covariates
from plicca.cca.study import Study
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.folds import Split
from plicca.core.random import RandomState
from plicca.core.settings import check_choice, check_number

_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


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
        most = self._most_latents(study, splits)
        axes, scale = self._components(study.whole.features, most, study.rng)
        most = axes.shape[1]
        latents = axes.new_zeros(len(splits) + 1, study.n_rows, most)
        torch.matmul(study.whole.features, axes * scale, out=latents[-1])
        # Centring and scaling alone can be redone from moments, so one X then serves all folds.
        shared = study.confounds is None and study.n_imputed == 0
        x = study.whole.x if shared else study.whole.x.repeat(len(splits) + 1, 1, 1)
        for number, (train, _) in enumerate(splits):
            fold = study.prepare(train)
            rows = torch.as_tensor(train, device=study.device)
            own_axes, own_scale = self._components(fold.features[rows], most, study.rng)
            latents[number, :, : len(own_scale)] = fold.features @ (own_axes * own_scale)
            if not shared:
                x[number] = fold.x
        selection = select_covariates(
            x,
            latents,
            splits,
            self.n_components,
            membership=study.membership,
            groups=study.groups,
            sites=study.sites,
            ranks=self._ranks(most),
            penalty=self.penalty,
            refit=self.refit,
            whiten=self.whiten,
            verbose=self.verbose,
        )
        rank = selection.rank
        self._axes_, self._scale_ = axes[:, :rank].clone(), scale[:rank].clone()
        return LatentFit(
            latents[-1, :, :rank],
            selection.weights,
            selection.held_out,
            selection.penalty,
            selection.tuning,
        )

    def _to_latents(self, features: Tensor) -> Tensor:
        return features @ self._axes_ * self._scale_

    def _from_latents(self, latents: Tensor) -> Tensor:
        return latents / self._scale_ @ self._axes_.T

    def _feature_weights(self, y_weights: Tensor) -> Tensor:
        return self._axes_ * self._scale_ @ y_weights

    def _components(
        self, features: Tensor, rank: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Principal axes (q, r) and the scale (r,) that makes latents of their scores."""
        variances, axes = principal_axes(features, rank, rng)
        # The PLS form scales all alike, so that Y's units still do not matter.
        return axes, (variances if self.whiten else variances[:1].expand_as(variances)).rsqrt()

    def _most_latents(self, study: Study, splits: list[Split]) -> int:
        fewest_rows = min(len(train) for train, _ in splits)
        if isinstance(self.n_latents, str):
            # Near n components fit any X perfectly, and predict nothing.
            return max(min(_RANKS[-1], fewest_rows // 2), min(self.n_components, fewest_rows - 2))
        if min(self.n_latents, study.whole.features.shape[1]) >= study.n_rows - 1:
            raise InputError(
                f"n_latents={self.n_latents} would fit any X perfectly with {study.n_rows} rows; "
                "use fewer, or n_latents='auto'."
            )
        return self.n_latents

    def _ranks(self, most: int) -> list[int]:
        if not isinstance(self.n_latents, str):
            return [most]
        fewest = min(self.n_components, most)
        return sorted({fewest, most, *(rank for rank in _RANKS if fewest < rank < most / 1.2)})
