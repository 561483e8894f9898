"""RealNVP (Dinh et al. 2017) on normflows' coupling layers, for many members at once."""

import numpy as np
import torch
from normflows.flows import MaskedAffineFlow
from torch import Tensor, nn

from plicca.neural.networks import Perceptron

_N_COUPLINGS = 4
_LARGEST_LOG_SCALE = 1.5


class _Conditioner(Perceptron):
    """normflows passes plain rows, so members are unfolded from them here."""

    def __init__(self, members: int, sizes: list[int], bound: float | None = None) -> None:
        super().__init__(members, sizes)
        self.members, self.bound = members, bound

    def forward(self, rows: Tensor) -> Tensor:
        outputs = super().forward(rows.unflatten(0, (self.members, -1))).flatten(0, 1)
        return outputs if self.bound is None else self.bound * (outputs / self.bound).tanh()


class RealNVP(nn.Module):
    """A bijection of (members, rows, d) that starts as the identity. At d = 1 it is affine."""

    def __init__(self, members: int, n_latents: int, n_modes: int, width: int) -> None:
        super().__init__()
        self.n_modes = n_modes
        sizes = [n_latents, width, n_latents]
        self.couplings = nn.ModuleList(
            MaskedAffineFlow(
                torch.empty(n_latents),
                t=_Conditioner(members, sizes),
                s=_Conditioner(members, sizes, _LARGEST_LOG_SCALE),
            )
            for _ in range(_N_COUPLINGS)
        )

    def initialise(self, rng: np.random.Generator) -> None:
        """Set which latents each coupling holds fixed."""
        for layer, coupling in enumerate(self.couplings):
            mask = coupling.get_buffer("b")
            place = torch.arange(mask.shape[1], device=mask.device)
            # The last pair lets the modes see all other latents at once, and those the modes.
            by_role = layer >= 2 and self.n_modes < len(place)
            half = place >= self.n_modes if by_role else place % 2 == 1
            mask.copy_(half ^ (layer % 2 == 1))

    def forward(self, data: Tensor) -> tuple[Tensor, Tensor]:
        """The latents of `data`, and the log-determinant (members, rows) of that map."""
        rows, log_determinant = data.flatten(0, 1), data.new_zeros(data.shape[:2].numel())
        for coupling in self.couplings:
            rows, change = coupling.inverse(rows)  # type: ignore[operator]
            log_determinant = log_determinant + change
        return rows.view(data.shape), log_determinant.view(data.shape[:2])

    def generate(self, latents: Tensor) -> Tensor:
        """The inverse of `forward`."""
        rows = latents.flatten(0, 1)
        for coupling in reversed(self.couplings):
            rows, _ = coupling(rows)
        return rows.view(latents.shape)
