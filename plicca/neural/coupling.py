"""The closed-form first layer of a flow."""

from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.core.state import Saved
from plicca.neural.radial import RadialMap


@dataclass
class Coupling(Saved):
    """A bijection: `turn`, then a shift of the first k values by the others, then `scaling`.

    With `has_stand_ins`, those k values are faint coordinates that only keep the map invertible.
    """

    turn: Tensor
    shift: RadialMap | None
    scaling: Tensor
    has_stand_ins: bool = False

    def __call__(self, values: Tensor) -> Tensor:
        turned = values @ self.turn
        if self.shift is not None:
            n_modes = len(self.shift.bias)
            turned[:, :n_modes] += self.shift(turned[:, n_modes:])
        return turned @ self.scaling

    def inverse(self, latents: Tensor, *, typical: bool = False) -> Tensor:
        """The values (n, d) that map to `latents`.

        Latents that no subject has would drive stand-ins far out; `typical` leaves them at zero.
        """
        turned = torch.linalg.solve(self.scaling, latents, left=False)
        if self.shift is not None:
            n_modes = len(self.shift.bias)
            turned[:, :n_modes] -= self.shift(turned[:, n_modes:])
            turned[:, :n_modes] *= not (typical and self.has_stand_ins)
        return torch.linalg.solve(self.turn, turned, left=False)

    def log_determinant(self) -> Tensor:
        """It is the same everywhere, since a shift keeps volumes."""
        return torch.linalg.slogdet(self.turn @ self.scaling).logabsdet
