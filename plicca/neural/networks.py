"""Networks that hold many members along a leading axis, so that folds and settings train at once.

Each maps (members, rows, ...) to (members, rows, ...), and starts as the zero map.
"""

import copy
import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from plicca.core.random import normal

_CHANNELS = (1, 8, 16, 32)
_SMALLEST_SIDE = 4


class Layer(nn.Module):
    """One affine layer for each member: dense, or a convolution over `n_axes` axes."""

    def __init__(
        self, members: int, n_in: int, n_out: int, *, n_axes: int = 0, last: bool = False
    ) -> None:
        super().__init__()
        self.gain = 0.0 if last else (n_in * 3**n_axes) ** -0.5
        shape = (n_out, n_in, *[3] * n_axes) if n_axes else (n_in, n_out)
        self.weight = nn.Parameter(torch.empty(members, *shape))
        self.bias = nn.Parameter(torch.empty(members, 1, n_out))

    @torch.no_grad()
    def initialise(self, rng: np.random.Generator) -> None:
        """Give all members the same start, so that they differ only by rows and settings."""
        self.weight.copy_(self.gain * normal(rng, self.weight.shape[1:], self.weight))
        self.bias.copy_(0.3 * bool(self.gain) * normal(rng, self.bias.shape[1:], self.bias))

    def forward(self, inputs: Tensor, stride: int = 1) -> Tensor:
        """Dense on (members, rows, n_in); a convolution on (rows, members · n_in, ...)."""
        if self.weight.ndim == 3:
            return torch.baddbmm(self.bias, inputs, self.weight)
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[inputs.ndim - 3]
        kernels, bias = self.weight.flatten(0, 1), self.bias.flatten()
        return convolve(inputs, kernels, bias, stride, padding=1, groups=len(self.weight))


class Perceptron(nn.Module):
    """Dense layers of the given `sizes`, with SiLU between them."""

    def __init__(self, members: int, sizes: list[int]) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(Layer(members, *pair) for pair in pairwise(sizes[:-1]))
        self.output = Layer(members, *sizes[-2:], last=True)

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self.hidden:
            inputs = functional.silu(layer(inputs))
        return self.output(inputs)


class ConvolutionalEncoder(nn.Module):
    """Strided convolutions from curves, images or volumes of any `shape` to `n_latents`."""

    def __init__(self, members: int, shape: list[int], n_latents: int) -> None:
        super().__init__()
        shapes, channels = _pyramid(shape)
        self.layers = nn.ModuleList(
            Layer(members, *pair, n_axes=len(shape)) for pair in pairwise(channels)
        )
        self.head = Perceptron(members, [channels[-1] * math.prod(shapes[-1]), 64, n_latents])

    def forward(self, images: Tensor) -> Tensor:
        maps = images.transpose(0, 1)
        for layer in self.layers:
            maps = functional.silu(layer(maps, stride=2))
        return self.head(maps.reshape(len(maps), len(images), -1).transpose(0, 1))


class ConvolutionalDecoder(nn.Module):
    """The mirror of `ConvolutionalEncoder`, which enlarges by interpolation."""

    def __init__(self, members: int, shape: list[int], n_latents: int) -> None:
        super().__init__()
        shapes, channels = _pyramid(shape)
        self.shapes = shapes[::-1]
        self.stem = Layer(members, n_latents, channels[-1] * math.prod(shapes[-1]))
        self.layers = nn.ModuleList(
            Layer(members, n_in, n_out, n_axes=len(shape), last=n_out == 1)
            for n_in, n_out in pairwise(channels[::-1])
        )

    def forward(self, latents: Tensor) -> Tensor:
        maps = self.stem(latents).transpose(0, 1).reshape(latents.shape[1], -1, *self.shapes[0])
        for layer, shape in zip(self.layers, self.shapes[1:], strict=True):
            maps = layer(functional.interpolate(functional.silu(maps), shape))
        return maps.transpose(0, 1)


class Copies(nn.Module):
    """A user's own network, copied for each member and run in turn."""

    def __init__(self, members: int, network: nn.Module) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copy.deepcopy(network).float() for _ in range(members))

    def forward(self, inputs: Tensor) -> Tensor:
        pairs = zip(self.copies, inputs, strict=True)
        return torch.stack([joined(network(rows)) for network, rows in pairs])


def joined(output: Any) -> Tensor:
    """A network's output, with a pair of means and log-variances put side by side."""
    return torch.cat(list(output), -1) if isinstance(output, tuple | list) else output


@torch.no_grad()
def copy_member(source: nn.Module, member: int, target: nn.Module, place: int) -> None:
    """Overwrite one member of `target` with one of `source`, which has the same layers."""
    if isinstance(source, Copies) and isinstance(target, Copies):
        target.copies[place].load_state_dict(source.copies[member].state_dict())
        return
    for own, other in zip(source.parameters(False), target.parameters(False), strict=True):
        other[place] = own[member]
    for child, other_child in zip(source.children(), target.children(), strict=True):
        copy_member(child, member, other_child, place)


def _pyramid(shape: list[int]) -> tuple[list[list[int]], list[int]]:
    """The shapes and channel counts from the input down to a few points a side."""
    shapes = [list(shape)]
    while len(shapes) == 1 or max(shapes[-1]) > _SMALLEST_SIDE:
        shapes.append([(side + 1) // 2 for side in shapes[-1]])
    return shapes, [_CHANNELS[min(level, len(_CHANNELS) - 1)] for level in range(len(shapes))]
