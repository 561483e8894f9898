"""PLiCCA by a conditional variational autoencoder (Buenfil 2025, section 3.4.1)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plicca.cca.streamed import StreamedSubspace
from plicca.cca.study import Study
from plicca.core.errors import InputError
from plicca.core.folds import Split
from plicca.core.settings import check_choice
from plicca.neural.base import NeuralModel
from plicca.neural.caution import Choice
from plicca.neural.coders import Picture
from plicca.neural.own import count_latents
from plicca.neural.plan import Plan, Setting
from plicca.neural.starts import encoder_start
from plicca.neural.views import MOST_COORDINATES, View, prominent_rank

_SETTINGS = [Setting(1, 0.3, False), Setting(30, 1), Setting(300, 0.2), Setting(300, 1)]
# Networks on Y itself cost far more, so they try fewer.
_IMAGE_SETTINGS = [Setting(10, 0.3), Setting(300, 0.3)]


class ConditionalVAE(NeuralModel):
    """A VAE of Y whose latents have the prior N(BᵀX, ·), with a group lasso on the rows of B.

    The encoder sees Y alone. See docs/neural.md.

    Parameters
    ----------
    n_components : the number of modes sought.
    n_latents : d, or "auto" for as many as stand out on held-out rows.
    penalty : λ, or "auto" to cross-validate it. At `math.inf`, B is zero and the VAE is plain.
    cv : a number of folds, a scikit-learn splitter, a list of splits, or "sites".
    beta : the weight of the reconstruction.
    regression_weight : the weight of the regression on X, where 1 is the plain lower bound.
    noise : the noise on the encoder's input in training, relative to the input's spread.
    max_steps : a limit on training, which stops anyway when held-out rows stop gaining.
    learning_rate : Adam's, for the networks.
    architecture : "perceptron" on Y's principal coordinates, or "convolutional" on Y itself.
    reducer : a first stage of Y with `transform` and `inverse_transform`, refitted in each fold.
    encoder, decoder : your own modules, from a batch of Y to (n, d) and back. Copies are trained.
    harmonize : also even out the variances of the sites in `confounds`.
    n_processes : the number of processes or GPUs that train together.
    checkpoint_dir : a folder for checkpoints. The same fit, run again, resumes from them.
    """

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("architecture", self.architecture, ("perceptron", "convolutional"))
        if isinstance(self.reducer, str):
            check_choice("reducer", self.reducer, ("pca",))

    def _reducer(self) -> Any:
        # "pca" needs no stage of its own, since the networks work on principal coordinates.
        return None if isinstance(self.reducer, str) else self.reducer

    def _job(self, study: Study, splits: list[Split]) -> tuple[Any, Plan, Choice]:
        from plicca.neural.jobs import VAEJob

        picture = picture_of(study, self.architecture, self.encoder, self.decoder)
        n_latents = self.n_latents
        if picture is not None:
            example = picture.encode(study.whole.features[:2])
            n_latents = count_latents(self.encoder, self.decoder, example, n_latents)
        rank = MOST_COORDINATES if isinstance(n_latents, str) else max(MOST_COORDINATES, n_latents)
        views = self._views_of(study, splits, rank, keep_features=picture is not None)
        own = self.encoder is not None or self.decoder is not None
        if isinstance(n_latents, str) or not own:
            n_latents = latents_for(study, views, n_latents, self.n_components)
        n_modes = min(self.n_components, n_latents)
        choice = self._choose_modes(study, splits, views, n_modes)
        rng = np.random.default_rng(study.seed)
        pairs = zip(views, choice.modes, strict=True)
        starts = [encoder_start(view, modes, n_latents, rng) for view, modes in pairs]
        job = VAEJob(
            views,
            starts,
            (n_modes, n_latents),
            picture,
            self.encoder,
            self.decoder,
            own_values(study),
        )
        automatic = _SETTINGS if picture is None else _IMAGE_SETTINGS
        plan = self._plan(
            study,
            splits,
            self._settings(automatic[:1] if self.penalty == math.inf else automatic),
            row_size=job.n_coordinates if picture is None else 4 * math.prod(picture.shape),
            from_scratch=own,
            started=self.encoder is None,
        )
        return job, plan, choice


def latents_for(study: Study, views: list[View], wanted: int | str, n_modes: int) -> int:
    """The number of latents for a setting, at most the rank of Y."""
    if isinstance(wanted, str):
        wanted = max(prominent_rank(views[:-1], study.whole.features.shape[1]), n_modes)
    return min(wanted, views[-1].coordinates.shape[1])


def own_values(study: Study) -> tuple[Tensor, Tensor] | None:
    """The features and their means, unless a reducer stands between them and Y."""
    whole = study.whole
    return (whole.features, whole.y_adjustment.mean) if study.reducer is None else None


def picture_of(
    study: Study, architecture: str, encoder: Any = None, decoder: Any = None
) -> Picture | None:
    """How networks on Y itself see it: standardised, or for a user's as it is, if of order one."""
    own = encoder is not None or decoder is not None
    if not own and architecture == "perceptron":
        return None
    if isinstance(study.reducer, StreamedSubspace):
        raise InputError(
            f"y has {study.y.numel():,} values, too many for networks on Y itself; "
            "use the default networks, or give a reducer."
        )
    preparation = study.whole.preparation(study)
    stage, mean = preparation.first_stage, preparation.y_adjustment.mean.flatten()
    shape = (stage.shape if stage.reducer is None else stage.reduced_shape) or (1,)
    if own and architecture != "perceptron":
        raise InputError("Give either architecture='convolutional' or your own networks, not both.")
    spread = (
        float(torch.linalg.vector_norm(study.whole.features)) / study.whole.features.numel() ** 0.5
    )
    if own and 0.03 <= spread <= 10 and float(mean.abs().max()) <= 10:
        return Picture(shape, 1.0, mean)
    if not own and len(shape) > 3:
        raise InputError(f"Convolutions take curves, images or volumes, not rows of shape {shape}.")
    return Picture(shape, spread, mean.new_zeros(()))
