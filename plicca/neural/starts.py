"""From sparse modes to a whole set of latents, at which training starts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.spectral import eigh, pseudo_power
from plicca.core.state import Saved
from plicca.neural.bottleneck import MOST_LATENTS, decodable_modes, unrolled, with_latents
from plicca.neural.modes import SparseModes, whitening_of
from plicca.neural.radial import RadialMap
from plicca.neural.views import View


@dataclass
class Coupling(Saved):
    """A bijection: `turn`, then a shift of the first k values by the others, then `scaling`."""

    turn: Tensor
    shift: RadialMap | None
    scaling: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return self._shifted(values @ self.turn, 1) @ self.scaling

    def inverse(self, latents: Tensor) -> Tensor:
        """The values (n, d) that map to `latents`."""
        turned = self._shifted(torch.linalg.solve(self.scaling, latents, left=False), -1)
        return torch.linalg.solve(self.turn, turned, left=False)

    def log_determinant(self) -> Tensor:
        """It is the same everywhere, since a shift keeps volumes."""
        return torch.linalg.slogdet(self.turn @ self.scaling).logabsdet

    def _shifted(self, values: Tensor, sign: int) -> Tensor:
        if self.shift is None:
            return values
        first, rest = values.tensor_split([len(self.shift.bias)], dim=1)
        return torch.cat([first + sign * self.shift(rest), rest], 1)


@dataclass
class Start:
    """A map from a view's coordinates to latents that begin with `modes`."""

    encoder: RadialMap | Coupling
    modes: SparseModes


def encoder_start(
    view: View, modes: SparseModes, n_latents: int, rng: np.random.Generator
) -> Start:
    """The modes, followed by the principal components of what they leave of Y."""
    coordinates = view.coordinates[view.train]
    if n_latents <= MOST_LATENTS and n_latents < coordinates.shape[1]:
        if modes.targets.shape[1] == n_latents:
            modes = decodable_modes(view, modes, rng)
        elif not modes.targets.shape[1] and (embedding := unrolled(view, n_latents, rng)):
            return Start(embedding, modes)
    first = modes.encoder(coordinates)
    patterns = torch.linalg.pinv(first.mT @ first, hermitian=True) @ first.mT @ coordinates
    axes, scale = _principal(coordinates - first @ patterns, n_latents - first.shape[1])
    axes = axes * scale
    identity = torch.eye(first.shape[1], dtype=first.dtype, device=first.device)
    encoder = modes.encoder.then(torch.cat([identity, -patterns @ axes], 1))
    encoder.linear[:, first.shape[1] :] += axes
    return Start(encoder, modes)


def flow_start(view: View, modes: SparseModes, rng: np.random.Generator) -> Start:
    """An invertible map whose first values predict the modes' targets."""
    values, targets = view.coordinates[view.train], modes.targets
    n_modes, n_latents = targets.shape[1], values.shape[1]
    if not n_modes:
        axes, scale = _principal(values, n_latents)
        return Start(Coupling(axes, None, scale.diag()), modes)
    linear, left_out = view.smoothers(rng, radial=False).fit(targets)
    # A little of the plain covariance keeps the directions independent, however they are shrunk.
    directions = linear.linear + 1e-4 * values.mT @ targets / values.square().sum()
    others = torch.linalg.qr(values.mT @ (values @ directions), mode="complete").Q[:, n_modes:]
    axes, scale = _principal(values @ others, n_latents - n_modes)
    others, shift = others @ axes, None
    if n_latents > n_modes:
        shift, more = view.smoothers(rng, values @ others).fit(targets - left_out)
        left_out = left_out + more
    whitening = whitening_of(left_out)
    scaling = torch.block_diag(whitening, scale.diag())
    encoder = Coupling(torch.cat([directions, others], 1), shift, scaling)
    return Start(encoder, with_latents(view, modes, left_out @ whitening))


def _principal(centred: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """At most `rank` leading axes, with the inverse spread along each."""
    values, axes = eigh(centred.mT @ centred / len(centred))
    values, axes = values.flip(0)[:rank], axes.flip(1)[:, :rank]
    if not len(values):
        return axes, values
    scores = centred @ axes
    signs = scores.gather(0, scores.abs().argmax(0, keepdim=True)).sign()
    return axes * signs, pseudo_power(values, -0.5, 1e-14)
