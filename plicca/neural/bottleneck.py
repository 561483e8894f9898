"""Starts for very few latents, where it takes care to keep unlike rows apart."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from plicca.cca.heldout import correlate
from plicca.core.spectral import eigh, identity, peak_signs
from plicca.neural.modes import SparseModes, regress, whitening_of
from plicca.neural.plan import WORTH_OF_ERROR
from plicca.neural.radial import RadialMap
from plicca.neural.smoothers import Smoothers
from plicca.neural.views import View

# Neighbours say little in more dimensions than this.
MOST_LATENTS = 4
_MOST_ROWS = 400
_NEIGHBOURS = 12
# Enough that a chance gap in the sample does not cut Isomap's graph.
_GRAPH_NEIGHBOURS = 20
_STEPS = 60
# The price of moving the modes, against the logarithm of the error in Y.
_STIFFNESS = 30
# Isomap is used if it keeps this share of the variance of distances along the data.
_FAITHFUL = 0.95


def decodable_modes(view: View, modes: SparseModes, rng: np.random.Generator) -> SparseModes:
    """`modes`, or a linear map near them from which Y is much better recovered.

    Wiggles that hardly affect a correlation can make unlike rows share their latents. The map is
    fitted to stay near the modes while each row is well predicted by its neighbours in the latents.
    """
    coordinates = view.coordinates[view.train]
    fitted = modes.seen
    leading = _leading(coordinates, fitted.shape[1])
    spreads = leading.std(0)
    rows = _some_rows(view, rng)
    inputs, goal = (leading / spreads)[rows].float(), fitted[rows].float()
    values = coordinates[rows, :64].float()
    weights = ((leading / spreads).mT @ fitted / len(fitted)).float()
    # Starting from the smoothest part lets the curve straighten before it gains detail.
    weights[(len(weights) + 1) // 2 :] = 0
    optimizer = torch.optim.Adam([weights.requires_grad_()], fused=True)
    for step in range(_STEPS):
        with torch.enable_grad():
            latents = inputs @ weights
            loss = _log_error(latents, values) + _STIFFNESS * (latents - goal).square().mean()
            optimizer.zero_grad()
            loss.backward()
        optimizer.param_groups[0]["lr"] = 0.012 * (1 - step / _STEPS)
        optimizer.step()

    linear = coordinates.new_zeros(coordinates.shape[1], fitted.shape[1])
    linear[: len(spreads)] = weights.detach() / spreads[:, None]
    # A row's own pull on the modes reaches the linear map at most as it would in least squares.
    pull = (leading / spreads).square().sum(1, keepdim=True) / len(leading)
    recall = fitted - modes.left_out
    limit = (
        pull * (modes.targets - correlate(modes.targets, modes.left_out) * modes.left_out)
    ).abs()
    left_out = coordinates @ linear - recall.clamp(-2 * limit, 2 * limit)

    # Taking the modes as the truth bounds the loss, and varies far less than scoring both anew.
    lost = correlate(modes.targets, modes.left_out) * (1 - correlate(left_out, modes.left_out))
    gained = _log_error(goal, values) - _log_error(inputs @ weights.detach(), values)
    if not 2 * WORTH_OF_ERROR * gained > lost.mean():
        return modes
    whitening = whitening_of(left_out)
    encoder = RadialMap(linear.new_zeros(linear.shape[1]), linear @ whitening, [], [])
    smoothed = replace(modes, encoder=encoder, seen=encoder(coordinates))
    return with_latents(view, smoothed, left_out @ whitening)


def unrolled(view: View, n_latents: int, rng: np.random.Generator) -> RadialMap | None:
    """A map to Isomap's coordinates (Tenenbaum et al. 2000), if Y lies on so few dimensions."""
    coordinates = view.coordinates[view.train][_some_rows(view, rng)]
    leading = _leading(coordinates, n_latents)
    if len(leading) <= 3 * _GRAPH_NEIGHBOURS:
        return None
    distances = torch.cdist(leading, leading)
    near = distances <= distances.kthvalue(_GRAPH_NEIGHBOURS + 1, keepdim=True).values
    # Long jumps are dear but possible, so that separate clusters still get a distance.
    paths = torch.where(near | near.mT, distances, 10 * distances).float()
    for via in range(len(paths)):
        paths = paths.minimum(paths[:, via, None] + paths[via])
    squares = paths.double().square()
    squares = squares - squares.mean(0) - squares.mean(1, keepdim=True) + squares.mean()
    values, axes = eigh(-squares / 2)
    embedding = (axes * values.clamp_min(0).sqrt())[:, -n_latents:].flip(1)
    kept = correlate(torch.cdist(embedding, embedding).view(-1, 1), paths.double().view(-1, 1))
    if kept**2 < _FAITHFUL or values[-n_latents] < 1e-3 * values[-1]:
        return None
    centre = leading.mean(0)
    embedding = embedding * peak_signs(embedding)
    smoothers = Smoothers(leading - centre, None, rng, precise=True)
    encoder = smoothers.fit(embedding / embedding.std(0)).map
    first = identity(coordinates.shape[1], centre)[:, : len(centre)]
    return encoder.shifted(centre, centre.new_zeros(n_latents)).after(first)


def with_latents(view: View, modes: SparseModes, left_out: Tensor) -> SparseModes:
    """`modes` with other latents on the same support."""
    weights, ridge = regress(left_out, view.x[view.train], modes.weights.any(1))
    return replace(modes, left_out=left_out, weights=weights, ridge=ridge)


def _leading(coordinates: Tensor, n_latents: int) -> Tensor:
    """Enough coordinates to hold a bent manifold, and few enough to be smooth along it."""
    return coordinates[:, : 4 * n_latents + 4]


def _some_rows(view: View, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.permutation(len(view.train))[:_MOST_ROWS]).to(view.train)


def _log_error(latents: Tensor, values: Tensor) -> Tensor:
    """The logarithm of the error in `values` when each row is averaged from those near it."""
    lengths = latents.square().sum(1)
    squares = (lengths[:, None] + lengths - 2 * latents @ latents.mT).fill_diagonal_(1e9)
    reach = squares.detach().kthvalue(min(_NEIGHBOURS, len(latents) - 1)).values.median()
    # The reach grows with the latents, so that stretching them all gains nothing.
    reach = (reach + 1e-6) * lengths.mean() / lengths.mean().detach()
    shares = torch.softmax(-(squares / reach).clamp_max(60), 1)
    return (values - shares @ values).square().mean().log()
