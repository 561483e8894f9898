"""A learned curve on the decoder's output, which lets it keep to the values that Y really takes.

For masks it becomes a sigmoid and for counts a floor at zero, without the user saying so.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from plicca.core.state import Saved

_N_KNOTS = 24
_LEAST_GAIN = 0.03
_VALUES_PER_KNOT = 200
_VALUES_AT_ONCE = 2**18


@dataclass
class Link(Saved):
    """Adds to each value a correction, linear between knots at `low` + i · `step` in Y's units."""

    means: Tensor
    low: float
    step: float
    corrections: Tensor

    @classmethod
    def fit(cls, predicted: Tensor, actual: Tensor, means: Tensor) -> "Link | None":
        """From held-out predictions of centred features (n, q). None unless clearly better."""
        low, high = (float(end) for end in (predicted + means).aminmax())
        if predicted.numel() < _N_KNOTS * _VALUES_PER_KNOT or not high > low:
            return None
        link = cls(means, low, (high - low) / (_N_KNOTS - 1), predicted.new_zeros(_N_KNOTS))
        knots, above = (part.flatten() for part in link._places(predicted))
        errors, below = (actual - predicted).flatten(), 1 - above

        def total(at: Tensor, values: Tensor) -> Tensor:
            return torch.zeros_like(link.corrections).index_add_(0, at, values)

        # The 10 pulls knots that few values reach towards no correction.
        gram = torch.diag(total(knots, below**2) + total(knots + 1, above**2) + 10)
        beside = torch.diag(total(knots, below * above)[:-1], 1)
        cross = total(knots, below * errors) + total(knots + 1, above * errors)
        link.corrections = torch.linalg.solve(gram + beside + beside.mT, cross)
        return link if link.corrections @ cross > _LEAST_GAIN * errors @ errors else None

    def __call__(self, features: Tensor) -> Tensor:
        """Correct `features` (n, q) in place."""
        slopes = self.corrections.diff()
        for part in features.split(_VALUES_AT_ONCE // features.shape[1] + 1):
            knots, above = self._places(part)
            part.add_(self.corrections.take(knots)).addcmul_(slopes.take(knots), above)
        return features

    def _places(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The knot below each value, and the share of the way to the next."""
        last = len(self.corrections) - 1
        places = (features + (self.means - self.low)).div_(self.step).clamp_(0, last)
        knots = places.long().clamp_max_(last - 1)
        return knots, places.sub_(knots)
