"""An unsupervised VAE, as a reducer for any canonical model."""

import math
from typing import Any, Self

import numpy as np

from plicca.core.device import Device
from plicca.core.estimator import Estimator
from plicca.core.random import RandomState
from plicca.neural.vae import ConditionalVAE


class PlainVAE(Estimator):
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

    def fit(self, y: Any) -> Self:
        """Fit to `y` (n, ...)."""
        vae = ConditionalVAE(n_components=1, penalty=math.inf, **self.get_params())
        self.vae_ = vae.fit(np.zeros((len(y), 1)), y)
        return self

    def transform(self, y: Any) -> Any:
        """White latents (n, d)."""
        return self.vae_.encode(y)

    def inverse_transform(self, latents: Any) -> Any:
        """Y in its own shape and units."""
        return self.vae_.decode(latents)
