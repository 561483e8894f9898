"""Training jobs: each builds its Lightning module, and reads the fitted coder back from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plicca.core.spectral import identity
from plicca.neural.anchors import Anchors
from plicca.neural.blueprint import Blueprint
from plicca.neural.bottleneck import MOST_LATENTS
from plicca.neural.coders import Autoencoder, Bijection, Picture, is_perceptron
from plicca.neural.coupling import Coupling
from plicca.neural.folddata import FoldData, stack_padded
from plicca.neural.link import Link
from plicca.neural.networks import Copies
from plicca.neural.objectives import FlowModule, VAEModule
from plicca.neural.own import released
from plicca.neural.plan import Plan
from plicca.neural.radial import RadialMap, RadialUnits
from plicca.neural.smoothers import Smoothers
from plicca.neural.starts import Start
from plicca.neural.views import NETWORK_COORDINATES, Principal, View

_WIDTH = 64
_ROWS_FOR_LINK, _VALUES_FOR_LINK = 128, 2**21


@dataclass
class VAEJob:
    """A VAE on each view. `encoder` and `decoder` are a user's, or None for plicca's own.

    With a `picture`, plicca's own networks are convolutional, unless the other is a user's.
    `values` are the whole study's features and their means, where those are Y's own values.
    """

    views: list[View]
    starts: list[Start]
    shape: tuple[int, int]
    picture: Picture | None = None
    encoder: Any = None
    decoder: Any = None
    values: tuple[Tensor, Tensor] | None = None

    def __post_init__(self) -> None:
        n_latents = self.shape[1]
        most = self.views[-1].coordinates.shape[1]
        self.n_coordinates = min(most, max(NETWORK_COORDINATES, 2 * n_latents))
        hidden = [max(_WIDTH, n_latents)] * 2
        own = (
            Blueprint("perceptron", {"sizes": [self.n_coordinates, *hidden, 2 * n_latents]}),
            Blueprint("perceptron", {"sizes": [n_latents, *hidden, self.n_coordinates]}),
        )
        if self.picture is not None and self.encoder is None and self.decoder is None:
            shape = list(self.picture.shape)
            own = (
                Blueprint("convolutional encoder", {"shape": shape, "n_latents": 2 * n_latents}),
                Blueprint("convolutional decoder", {"shape": shape, "n_latents": n_latents}),
            )
        self.encoder = own[0] if self.encoder is None else self.encoder
        self.decoder = own[1] if self.decoder is None else self.decoder

    def module(self, plan: Plan, membership: Tensor | None) -> VAEModule:
        """The untrained module."""
        device = self.views[0].x.device
        data = FoldData(self.views, self.starts, self.shape, membership, closed=not plan.started)
        inputs = self._stacked(self.encoder)
        same = is_perceptron(self.encoder) == is_perceptron(self.decoder)
        targets = (inputs if same else self._stacked(self.decoder)).flatten(2)
        if is_perceptron(self.decoder):
            unreached = stack_padded([view.energy for view in self.views]) - targets.square().sum(
                -1
            )
        else:
            unreached = torch.zeros_like(targets[..., 0])
        weighted = (data.start * data.shares).mT
        patterns = (
            torch.linalg.pinv(weighted @ data.start, 1e-4, hermitian=True) @ weighted @ targets
        )
        tensors = {
            "inputs": inputs,
            "targets": targets,
            "unreached": unreached.clamp_min(0),
            "patterns": patterns * (plan.started and isinstance(self.decoder, Blueprint)),
        }

        def create(members: int) -> dict[str, nn.Module]:
            return {
                name: network.create(members, plan.seed + place, device)
                if isinstance(network, Blueprint)
                else Copies(members, network).to(device).train()
                for place, (name, network) in enumerate(self._networks().items())
            }

        return VAEModule(data, plan, create, tensors)

    def coder(self, module: VAEModule) -> Autoencoder:
        """The whole study's encoder and decoder, the latter refitted to the frozen encoder."""
        whole, start = self.views[-1], self.starts[-1].encoder
        assert whole.principal is not None and isinstance(start, RadialMap)
        trained: dict[str, Any] = {}
        for name, network in self._networks().items():
            kept: Any = module.kept.networks[name]
            own = isinstance(network, Blueprint)
            trained[name] = network.trained(kept, -1) if own else released(kept.copies[-1])
        gains = module.gains(module.choices.new_tensor([-1]), module.choices[-1:, 1])[0, 0].double()
        coder = Autoencoder(
            whole.principal,
            self.picture,
            self.n_coordinates,
            start if module.plan.started else None,
            trained["encoder"],
            gains if module.plan.started else torch.ones_like(gains),
            module.outcome(module.kept).whitening.member(-1),
            module.patterns[-1].double(),
            trained["decoder"],
        )
        return self._polished(coder, module.plan.seed)

    def held_out_error(self, module: VAEModule) -> float:
        """The mean squared length of a held-out row's error, in the units of the features."""
        check, setting = module.choices[-1].tolist()
        scale = self.views[-1].scale
        if self.picture is not None and not is_perceptron(self.decoder):
            scale = self.picture.scale
        return float(module.history[check, setting, 2]) * scale**2

    def _polished(self, coder: Autoencoder, seed: int) -> Autoencoder:
        if not isinstance(self.decoder, Blueprint):
            return coder
        whole = self.views[-1]
        # In principal coordinates, the features of a large Y are never formed.
        if self.picture is None or whole.features is None:
            unit = identity(whole.coordinates.shape[1], whole.x)
            local, features = replace(coder, principal=Principal(unit, 1.0)), whole.coordinates
        else:
            local, features = coder, whole.features
        latents = local.encode(features)
        missed = local.principal.encode(features - local.decode(latents))[:, : self.n_coordinates]
        centre, offset = latents.mean(0), missed.mean(0)
        rng = np.random.default_rng(seed)
        anchors = None
        if 1 < latents.shape[1] <= MOST_LATENTS:
            anchors = Anchors.fit(latents, RadialUnits.among(latents, None, rng).centres, rng)
        smoothers = Smoothers(latents - centre, whole.groups, rng, precise=anchors is not None)
        polish, left_out, _ = smoothers.fit(missed - offset)
        polish = polish.shifted(centre, offset)
        link = self._link(coder, latents, left_out + offset)
        return replace(coder, polish=polish, link=link, anchors=anchors)

    def _link(self, coder: Autoencoder, latents: Tensor, polish: Tensor) -> Link | None:
        """The link for reconstructions whose `polish` (n, r) did not see their own row."""
        if self.values is None:
            return None
        (features, means), coordinates = self.values, self.views[-1].coordinates
        n_rows = min(_ROWS_FOR_LINK, max(_VALUES_FOR_LINK // features.shape[1], 8))
        rows = slice(None, None, len(latents) // n_rows + 1)
        predicted = coder.decode(latents[rows]) + coder.principal.decode(polish[rows])
        # The principal axes are sums of all rows, through which a row's own noise comes back.
        shares = coordinates[rows] / coordinates.square().sum(0)
        own = (coder.principal.encode(predicted) * shares).sum(1, keepdim=True).clamp(0, 0.5)
        return Link.fit((predicted - own * features[rows]) / (1 - own), features[rows], means)

    def _networks(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "decoder": self.decoder}

    def _stacked(self, network: Any) -> Tensor:
        if self.picture is None or is_perceptron(network):
            return stack_padded([view.coordinates[:, : self.n_coordinates] for view in self.views])
        features = [view.features for view in self.views if view.features is not None]
        return torch.stack([self.picture.encode(part).float() for part in features])


@dataclass
class FlowJob:
    """A flow on each view's coordinates, which for the whole study are `first` times `spreads`."""

    views: list[View]
    starts: list[Start]
    shape: tuple[int, int]
    first: Principal | Autoencoder
    first_error: float
    spreads: Tensor | float = 1.0

    @property
    def blueprint(self) -> Blueprint:
        """The couplings."""
        n_modes, n_latents = self.shape
        return Blueprint("realnvp", {"n_latents": n_latents, "n_modes": n_modes, "width": _WIDTH})

    def module(self, plan: Plan, membership: Tensor | None) -> FlowModule:
        """The untrained module."""
        data = FoldData(self.views, self.starts, self.shape, membership)
        return FlowModule(
            data, plan, lambda n: {"flow": self.blueprint.create(n, plan.seed, data.x.device)}
        )

    def coder(self, module: FlowModule) -> Bijection:
        """The whole study's flow."""
        start = self.starts[-1].encoder
        assert isinstance(start, Coupling)
        start = replace(start, turn=(start.turn.mT * self.spreads).mT)
        flow = self.blueprint.trained(module.kept.networks["flow"], -1)
        return Bijection(self.first, start, flow, module.outcome(module.kept).whitening.member(-1))

    def held_out_error(self, module: FlowModule) -> float:
        """That of the first stage, since the flow loses nothing."""
        return self.first_error
