"""Users' own encoders and decoders."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from plicca.core.arrays import as_tensor, like
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.neural.coders import run


class Pretrained(Estimator):
    """A trained `encoder` and `decoder` as a reducer. Fitting leaves their weights as they are."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, device: Device = "auto") -> None:
        self.encoder = encoder
        self.decoder = decoder
        self.device = device

    def fit(self, y: Any) -> Self:
        """Check that the networks suit `y` (n, ...)."""
        example = as_tensor(y[:2], "y", self._device)
        self.n_latents_ = int(count_latents(self.encoder, self.decoder, example, "auto"))
        self.encoder_ = released(self.encoder).to(self._device)
        self.decoder_ = released(self.decoder).to(self._device)
        return self

    def transform(self, y: Any) -> Any:
        """The encoder's means (n, d)."""
        return like(run(self.encoder_, as_tensor(y, "y", self._device))[:, : self.n_latents_], y)

    def inverse_transform(self, latents: Any) -> Any:
        """The decoder's output."""
        return like(run(self.decoder_, as_tensor(latents, "latents", self._device)), latents)


def count_latents(encoder: Any, decoder: Any, example: Tensor, n_latents: int | str) -> int | str:
    """`n_latents`, or what a user's `encoder` gives for the rows `example`. Misfits are refused."""
    try:
        if encoder is not None:
            network = released(encoder).to(example.device)
            with torch.no_grad():
                output = network(example.to(next(network.parameters(), example)))
            means = output[0] if isinstance(output, tuple | list) else output
            if means.ndim != 2 or n_latents not in ("auto", means.shape[1]):
                raise InputError(
                    f"encoder gives shape {tuple(means.shape)} for {len(example)} rows, but "
                    f"n_latents is {n_latents!r}; give (n, n_latents), or a pair of such means and "
                    "log-variances."
                )
            n_latents = means.shape[1]
        if decoder is not None:
            if isinstance(n_latents, str):
                raise InputError("With your own decoder alone, n_latents must be a number.")
            latents = example.new_zeros(len(example), n_latents)
            output = run(released(decoder).to(example.device), latents)
            if output.numel() != example.numel():
                raise InputError(
                    f"decoder gives shape {tuple(output.shape)}, but {len(example)} rows of y have "
                    f"shape {tuple(example.shape)}; make them agree."
                )
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Your encoder or decoder fails on y of shape {tuple(example.shape)}: {reason}"
        ) from error
    return n_latents


def released(network: nn.Module) -> nn.Module:
    """A copy for use, with dropout and batch statistics at rest."""
    return copy.deepcopy(network).eval()
