"""Keeping a decoder to the part of the latent space that the data fill."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.core.random import normal
from plicca.core.state import Saved


@dataclass
class Anchors(Saved):
    """Moves latents (n, d) that lie beyond `reach` of all `centres` to the nearest one.

    Where subjects lie along thin curves, a straight traversal leaves them, and a decoder that
    was never trained there would draw what no subject looks like.
    """

    centres: Tensor
    reach: float

    @classmethod
    def fit(cls, latents: Tensor, centres: Tensor, rng: np.random.Generator) -> "Anchors | None":
        """For white `latents` (n, d). None where they fill most of the space around them."""
        reach = float(torch.cdist(latents, centres).amin(1).quantile(0.99))
        anywhere = normal(rng, (500, latents.shape[1]), latents)
        return (
            cls(centres, reach) if torch.cdist(anywhere, centres).amin(1).median() > reach else None
        )

    def __call__(self, latents: Tensor) -> Tensor:
        distances, nearest = torch.cdist(latents, self.centres).min(1)
        pull = (distances / max(self.reach, 1e-12) - 1).clamp(0, 1)
        return latents.lerp(self.centres[nearest], pull[:, None])
