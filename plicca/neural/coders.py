"""Fitted maps from features of Y to latents and back. They need neither Lightning nor the data."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from plicca.core.spectral import identity
from plicca.core.state import Saved
from plicca.neural.anchors import Anchors
from plicca.neural.blueprint import Blueprint
from plicca.neural.coupling import Coupling
from plicca.neural.folddata import Whitening
from plicca.neural.link import Link
from plicca.neural.networks import joined
from plicca.neural.radial import RadialMap
from plicca.neural.views import Principal

_ROWS_AT_ONCE, _PLAIN_ROWS_AT_ONCE = 256, 4096


@dataclass
class Picture(Saved):
    """Features (n, q) as a network of images sees them: features / scale + offset, in `shape`."""

    shape: tuple[int, ...]
    scale: float
    offset: Tensor

    def encode(self, features: Tensor) -> Tensor:
        """(n, *shape)."""
        return (features / self.scale + self.offset).unflatten(1, self.shape)

    def decode(self, images: Tensor) -> Tensor:
        """(n, q)."""
        return (images.flatten(1) - self.offset) * self.scale


@dataclass
class Autoencoder(Saved):
    """The VAE's encoder and decoder.

    The latents are `start` of the principal coordinates plus `gains` times the `encoder` network,
    then whitened. The features are a linear map by `patterns` plus the `decoder` network, plus
    `polish`, through `link`. A perceptron works on `n_coordinates` leading coordinates, any other
    network on `picture`.
    """

    principal: Principal
    picture: Picture | None
    n_coordinates: int
    start: RadialMap | None
    encoder: Blueprint | nn.Module
    gains: Tensor
    whitening: Whitening
    patterns: Tensor
    decoder: Blueprint | nn.Module
    polish: RadialMap | None = None
    link: Link | None = None
    anchors: Anchors | None = None

    def encode(self, features: Tensor) -> Tensor:
        """The means (n, d) of q(Z|Y)."""
        coordinates = self.principal.encode(features)
        latents = coordinates.new_zeros(len(coordinates), len(self.gains))
        if self.start is not None:
            latents += self.start(coordinates)
        if not _is_idle(self.encoder):
            if self.picture is None or is_perceptron(self.encoder):
                inputs = coordinates[:, : self.n_coordinates]
            else:
                inputs = self.picture.encode(features)
            latents.addcmul_(run(self.encoder, inputs)[:, : len(self.gains)], self.gains)
        return self.whitening(latents)

    def decode(self, latents: Tensor) -> Tensor:
        """The mean (n, q) of p(Y|Z)."""
        latents = latents if self.anchors is None else self.anchors(latents)
        outputs = latents @ self.patterns
        if not _is_idle(self.decoder):
            outputs += run(self.decoder, latents).flatten(1)
        polish = None if self.polish is None else self.polish(latents)
        if self.picture is None or is_perceptron(self.decoder):
            features = self.principal.decode(outputs if polish is None else outputs + polish)
        else:
            features = self.picture.decode(outputs)
            if polish is not None:
                features += self.principal.decode(polish)
        return features if self.link is None else self.link(features)

    def log_determinant(self, features: Tensor) -> Tensor:
        """The change of volume from features to latents, as the decoder's linear part has it."""
        axes = identity(len(self.gains), features)
        slopes = (self.decode(axes) - self.decode(-axes)) / 2
        lengths = torch.linalg.svdvals(slopes)
        return -lengths[lengths > 1e-8 * lengths[0]].log().sum().expand(len(features))


@dataclass
class Bijection(Saved):
    """The flow's encoder and decoder: a first stage, `start`, the couplings and `whitening`."""

    first: Principal | Autoencoder
    start: Coupling
    flow: Blueprint
    whitening: Whitening

    def encode(self, features: Tensor) -> Tensor:
        """Latents (n, d)."""
        return self.whitening(self._flow(features)[0][0])

    def decode(self, latents: Tensor, *, typical: bool = False) -> Tensor:
        """Features (n, q): the first stage's reconstruction of whatever encodes to `latents`."""
        started = self.whitening.inverse(latents)
        if not _is_idle(self.flow):
            started = self.flow.network().generate(started[None])[0]
        return self.first.decode(self.start.inverse(started, typical=typical))

    def log_determinant(self, features: Tensor) -> Tensor:
        """The change of volume (n,) from features to latents."""
        if isinstance(self.first, Principal):
            first = features.new_tensor(-self.first.axes.shape[1] * math.log(self.first.scale))
        else:
            first = self.first.log_determinant(features)
        constant = self.start.log_determinant() + self.whitening.log_determinant()
        return first + constant + self._flow(features)[1][0]

    def _flow(self, features: Tensor) -> tuple[Tensor, Tensor]:
        started = self.start(self.first.encode(features))[None]
        if _is_idle(self.flow):
            return started, torch.zeros_like(started[..., 0])
        return self.flow.network()(started)


def _is_idle(network: Any) -> bool:
    return isinstance(network, Blueprint) and network.weights is None


def is_perceptron(network: Any) -> bool:
    """Whether a network works on principal coordinates, and not on Y itself."""
    return isinstance(network, Blueprint) and network.kind == "perceptron"


@torch.no_grad()
def run(network: Blueprint | nn.Module, inputs: Tensor) -> Tensor:
    """A trained network's output in double precision. A user's runs in its own precision."""
    parts = inputs.split(_PLAIN_ROWS_AT_ONCE if is_perceptron(network) else _ROWS_AT_ONCE)
    if isinstance(network, Blueprint):
        built = network.network()
        return torch.cat([built(part[None])[0] for part in parts])
    example = next(network.parameters(), inputs)
    return torch.cat([joined(network(part.to(example))) for part in parts]).to(inputs)
