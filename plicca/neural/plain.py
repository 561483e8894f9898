"""An unsupervised VAE, as a reducer for any canonical model."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from plicca.core.device import Device
from plicca.core.estimator import Estimator
from plicca.core.random import RandomState
from plicca.neural.vae import ConditionalVAE


class PlainVAE(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """`ConditionalVAE` with B held at zero, which needs no covariates."""

    def __init__(
        self,
        n_latents: int | str = "auto",
        *,
        architecture: str = "perceptron",
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_latents = n_latents
        self.architecture = architecture
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, target: Any, y: None = None) -> Self:
        """Fit to `target` (n, ...)."""
        vae = ConditionalVAE(n_components=1, penalty=math.inf, **self.get_params())
        self.vae_ = vae.fit(np.zeros((len(target), 1)), target)
        return self

    def transform(self, target: Any) -> Any:
        """White latents (n, d)."""
        check_is_fitted(self)
        return self.vae_.encode(target)

    def inverse_transform(self, latents: Any) -> Any:
        """The target in its own shape and units."""
        check_is_fitted(self)
        return self.vae_.decode(latents)
