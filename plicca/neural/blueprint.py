"""Networks as plain data, from which they are built for training and for use."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plicca.core.state import Saved
from plicca.neural.networks import ConvolutionalDecoder, ConvolutionalEncoder, Layer, Perceptron


@dataclass
class Blueprint(Saved):
    """One of plicca's networks by name and size, and the weights of one member.

    It has none while its last layers are still zero, so that it does nothing and can be skipped.
    """

    kind: str
    settings: dict[str, Any]
    weights: dict[str, Tensor] | None = None

    def create(self, members: int, seed: int, device: torch.device) -> nn.Module:
        """A new network of `members` equal members."""
        network = self._outline(members).to_empty(device=device).float()
        rng = np.random.default_rng(seed)
        for part in network.modules():
            if hasattr(part, "initialise"):
                part.initialise(rng)  # type: ignore[operator]
        return network

    def trained(self, network: nn.Module, member: int) -> "Blueprint":
        """This blueprint with the weights of one member of `network`."""
        last = [part for part in network.modules() if isinstance(part, Layer) and not part.gain]
        if not any(bool(part.weight[member].any() | part.bias[member].any()) for part in last):
            return self
        stacked = dict(network.named_parameters())
        weights = {
            name: (tensor[[member]] if name in stacked else tensor).clone()
            for name, tensor in network.state_dict().items()
        }
        return replace(self, weights=weights)

    def network(self, dtype: torch.dtype = torch.float64) -> Any:
        """The trained network, with one member."""
        network = self._outline(1)
        weights = {name: tensor.to(dtype) for name, tensor in (self.weights or {}).items()}
        network.load_state_dict(weights, assign=True)
        return network.requires_grad_(False)

    def _outline(self, members: int) -> nn.Module:
        kinds: dict[str, Any] = {
            "perceptron": Perceptron,
            "convolutional encoder": ConvolutionalEncoder,
            "convolutional decoder": ConvolutionalDecoder,
        }
        if self.kind == "realnvp":
            from plicca.neural.realnvp import RealNVP

            kinds["realnvp"] = RealNVP
        # On the meta device nothing is allocated and no global generator is drawn from.
        with torch.device("meta"):
            return kinds[self.kind](members, **self.settings)
