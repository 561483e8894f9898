"""PLiCCA by a conditional normalizing flow (Buenfil 2025, section 3.4.3)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.cca.study import Study
from plicca.core.errors import InputError
from plicca.core.folds import Split
from plicca.core.settings import check_choice
from plicca.neural.base import NeuralModel
from plicca.neural.caution import Choice, no_modes
from plicca.neural.coders import Autoencoder, Bijection, Picture
from plicca.neural.own import Pretrained
from plicca.neural.plan import Plan, Setting
from plicca.neural.starts import encoder_start, flow_start
from plicca.neural.vae import latents_for, own_values, picture_of
from plicca.neural.views import MOST_COORDINATES, Principal, View

_SETTINGS = [Setting(300, 0.1), Setting(100, 0.3)]
_MOST_AUTOMATIC_LATENTS = 256

# The views in the first stage's coordinates, that stage, its held-out error and its outputs' scale.
_FirstStage = tuple[list[View], Principal | Autoencoder, float, Tensor | float]


class ConditionalFlow(NeuralModel):
    """An invertible map from a first stage of Y to latents with the base N(BᵀX, ·).

    See docs/neural.md. The parameters are those of `ConditionalVAE`, except for these.

    Parameters
    ----------
    n_latents : d, or "auto" to keep all that a reducer gives, or up to 256 principal components,
        and at most half as many as there are rows.
    beta : the weight of the log-determinant.
    reducer : "pca", "vae" (an unsupervised one), or an estimator with `transform` and
        `inverse_transform`. None is "vae" if `n_latents` is a number, and otherwise "pca".
    architecture : that of the VAE in the first stage.
    encoder, decoder : your own trained networks as the first stage. They are not trained further.
    """

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("architecture", self.architecture, ("perceptron", "convolutional"))
        if isinstance(self.reducer, str):
            check_choice("reducer", self.reducer, ("pca", "vae"))
        pretrained = [network is not None for network in (self.encoder, self.decoder)]
        if any(pretrained) and (not all(pretrained) or self.reducer is not None):
            raise InputError(
                "The flow's first stage is either reducer, or both encoder and decoder."
            )
        if self.architecture != "perceptron" and not self._starts_with_vae:
            raise InputError("architecture is that of the first stage's VAE; add reducer='vae'.")

    @property
    def _starts_with_vae(self) -> bool:
        by_default = self.reducer is None and self.encoder is None and self.n_latents != "auto"
        return by_default or self.reducer == "vae"

    def _reducer(self) -> Any:
        if self.encoder is not None and self.decoder is not None:
            return Pretrained(self.encoder, self.decoder, self.device)
        return None if isinstance(self.reducer, str) else self.reducer

    def _job(self, study: Study, splits: list[Split]) -> tuple[Any, Plan, Choice]:
        from plicca.neural.jobs import FlowJob

        stage = self._vae_stage if self._starts_with_vae else self._principal_stage
        views, first, error, spreads = stage(study, splits)
        n_latents = views[-1].coordinates.shape[1]
        n_modes = min(self.n_components, *(view.coordinates.shape[1] for view in views))
        choice = self._choose_modes(study, splits, views, n_modes)
        starts = [
            flow_start(view, modes, np.random.default_rng(study.seed))
            for view, modes in zip(views, choice.modes, strict=True)
        ]
        plan = self._plan(study, splits, self._settings(_SETTINGS), row_size=4 * n_latents + 64)
        return FlowJob(views, starts, (n_modes, n_latents), first, error, spreads), plan, choice

    def _typical_features(self, latents: Tensor) -> Tensor:
        assert isinstance(self._coder_, Bijection)
        return self._coder_.decode(self._unseparated(latents), typical=True)

    def _principal_stage(self, study: Study, splits: list[Split]) -> _FirstStage:
        rank = self.n_latents
        if isinstance(rank, str):
            reduced = study.reducer is not None
            # Components past half the rows have a variance that says little about new rows.
            most = min(_MOST_AUTOMATIC_LATENTS, max(study.n_rows // 2, self.n_components))
            rank = study.whole.features.shape[1] if reduced else most
        views = self._views_of(study, splits, rank)
        errors = [
            (view.energy - view.coordinates.square().sum(1))[view.test] * view.scale**2
            for view in views[:-1]
        ]
        assert views[-1].principal is not None
        return views, views[-1].principal, float(torch.cat(errors).mean()), 1.0

    def _vae_stage(self, study: Study, splits: list[Split]) -> _FirstStage:
        """Train a VAE with B = 0 on every view at once, and let its latents stand for Y."""
        from plicca.neural.jobs import VAEJob
        from plicca.neural.training import train

        picture: Picture | None = picture_of(study, self.architecture)
        views = self._views_of(study, splits, MOST_COORDINATES, keep_features=picture is not None)
        n_latents = latents_for(study, views, self.n_latents, self.n_components)
        starts = [
            encoder_start(view, no_modes(view, math.inf), n_latents, study.rng) for view in views
        ]
        job = VAEJob(views, starts, (1, n_latents), picture, values=own_values(study))
        row_size = job.n_coordinates if picture is None else 4 * math.prod(picture.shape)
        plan = self._plan(study, splits, [Setting(1, 0.3, False)], row_size=row_size)
        module = job.module(replace(plan, beta=1.0), study.membership)
        train(module, "Training the first stage", verbose=self.verbose)
        # Latents weigh as much as what they decode to, so that distances still mean something.
        spreads = module.patterns.double().norm(dim=-1)
        spreads = spreads / spreads.square().mean(-1, keepdim=True).sqrt() + 1e-6
        latents = module.outcome(module.kept).latents.double() * spreads[:, None]
        reduced = [
            replace(view, coordinates=own - own[view.train].mean(0), metric=None, features=None)
            for view, own in zip(views, latents, strict=True)
        ]
        return reduced, job.coder(module), job.held_out_error(module), spreads[-1]
