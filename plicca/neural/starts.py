"""From sparse modes to a whole set of latents, at which training starts."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from plicca.cca.heldout import correlate
from plicca.core.spectral import eigh, identity, peak_signs, pseudo_power
from plicca.neural.bottleneck import MOST_LATENTS, decodable_modes, unrolled, with_latents
from plicca.neural.coupling import Coupling
from plicca.neural.modes import SparseModes, whitening_of
from plicca.neural.radial import RadialMap
from plicca.neural.views import View

# Linear directions serve a flow if they reach this share of the modes' correlation.
_NEARLY = 0.98
# The spread that a stand-in adds to its mode, which costs about 0.1% of the correlation.
_FAINTNESS = 0.05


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
    first = modes.seen
    patterns = torch.linalg.pinv(first.mT @ first, hermitian=True) @ first.mT @ coordinates
    axes, scale = _principal(coordinates - first @ patterns, n_latents - first.shape[1])
    axes = axes * scale
    unit = identity(first.shape[1], first)
    encoder = modes.encoder.then(torch.cat([unit, -patterns @ axes], 1))
    encoder.linear[:, first.shape[1] :] += axes
    return Start(encoder, modes)


def flow_start(view: View, modes: SparseModes, rng: np.random.Generator) -> Start:
    """An invertible map whose first values predict the modes' targets.

    Each mode is a linear direction shifted by a function of the other directions. Where that
    falls short, as for a mode that rises on both sides of the mean, the faintest coordinates
    stand in as the directions, and the shift does the work.
    """
    values, targets = view.coordinates[view.train], modes.targets
    n_modes, n_latents = targets.shape[1], values.shape[1]
    unit = identity(n_latents, values)
    if not n_modes:
        return _whitened(view, modes, Coupling(unit, None, unit), targets)
    linear, left_out, _ = view.smoothers(rng, radial=False).fit(targets)
    # A little of the plain covariance keeps the directions independent, however they are shrunk.
    directions = linear.linear + 1e-4 * values.mT @ targets / values.square().sum()
    others = torch.linalg.qr(values.mT @ (values @ directions), mode="complete").Q[:, n_modes:]
    shift = None
    if n_latents > n_modes:
        others = others @ _principal(values @ others, n_latents - n_modes)[0]
        shift, more, _ = view.smoothers(rng, values @ others).fit(targets - left_out)
        left_out = left_out + more
    reached, within_reach = (correlate(targets, part).sum() for part in (left_out, modes.left_out))
    coupling = Coupling(torch.cat([directions, others], 1), shift, unit)
    if n_latents >= 4 * n_modes and reached < _NEARLY * within_reach:
        other, other_left_out = _with_stand_ins(values, modes)
        if correlate(targets, other_left_out).sum() > reached:
            coupling, left_out = other, other_left_out
    return _whitened(view, modes, coupling, left_out)


def _with_stand_ins(values: Tensor, modes: SparseModes) -> tuple[Coupling, Tensor]:
    """The modes' own encoder as a shift of the faintest coordinates, and its leave-out values."""
    unit = identity(values.shape[1], values)
    kept, faint = unit.tensor_split([-modes.targets.shape[1]], dim=1)
    shift = modes.encoder.after(kept.mT)
    left_out = modes.left_out + shift(values @ kept) - modes.seen
    faint = faint * _FAINTNESS * left_out.std(0) / (values @ faint).std(0)
    coupling = Coupling(torch.cat([faint, kept], 1), shift, unit, has_stand_ins=True)
    return coupling, left_out + values @ faint


def _whitened(view: View, modes: SparseModes, coupling: Coupling, left_out: Tensor) -> Start:
    """Finish `coupling` so that its modes are white if unseen, and the rest white beside them."""
    n_modes = left_out.shape[1]
    first, rest = coupling(view.coordinates[view.train]).tensor_split([n_modes], dim=1)
    slopes = torch.linalg.pinv(first.mT @ first, hermitian=True) @ first.mT @ rest
    axes, scale = _principal(rest - first @ slopes, rest.shape[1])
    scaling = torch.block_diag(whitening_of(left_out) if n_modes else first[:0], axes * scale)
    scaling[:n_modes, n_modes:] = -slopes @ axes * scale
    if n_modes:
        modes = with_latents(view, modes, left_out @ scaling[:n_modes, :n_modes])
    return Start(replace(coupling, scaling=scaling), modes)


def _principal(centred: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """At most `rank` leading axes, with the inverse spread along each."""
    if not rank:
        return centred.new_zeros(centred.shape[1], 0), centred.new_zeros(0)
    values, axes = eigh(centred.mT @ centred / len(centred))
    values, axes = values.flip(0)[:rank], axes.flip(1)[:, :rank]
    signs = peak_signs(centred @ axes)
    return torch.where(signs < 0, -axes, axes), pseudo_power(values, -0.5, 1e-14)
