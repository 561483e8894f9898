"""All folds' tensors, stacked for training as one batch."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from plicca.core.arrays import as_numpy
from plicca.core.spectral import identity
from plicca.core.state import Saved
from plicca.neural.starts import Start
from plicca.neural.views import View
from plicca.solvers.shrinkage import group_norms

# With more columns than this, training may drop selected ones but does not add any.
_MOST_OPEN_COLUMNS = 256
# The penalty falls to zero for rows of B this many times longer than it, as in the MCP.
_CONCAVITY = 1.5


@dataclass
class Whitening(Saved):
    """Centres latents (..., n, d), whitens the first k together and scales the others one by one.

    Without it, training would shrink the latents, or make every mode a copy of the strongest.
    """

    mean: Tensor
    first: Tensor
    rest: Tensor

    @classmethod
    def of(cls, latents: Tensor, n_modes: int, shares: Tensor | float) -> "Whitening":
        """For rows weighted by `shares` (..., n, 1), which sum to one."""
        mean = (latents * shares).sum(-2, keepdim=True)
        first, rest = (latents - mean).tensor_split([n_modes], dim=-1)
        unit = identity(n_modes, latents)
        covariance = (first * shares).mT @ first
        floor = 1e-5 * covariance.detach().diagonal(dim1=-2, dim2=-1)[..., None] + 1e-12
        root = torch.linalg.cholesky_ex(covariance + floor * unit).L
        inverse = torch.linalg.solve_triangular(root.mT, unit, upper=True)
        return cls(mean, inverse, ((rest.square() * shares).sum(-2, keepdim=True) + 1e-8).rsqrt())

    def __call__(self, latents: Tensor) -> Tensor:
        first, rest = (latents - self.mean).tensor_split([self.first.shape[-1]], dim=-1)
        return torch.cat([first @ self.first, rest * self.rest], -1)

    def inverse(self, white: Tensor) -> Tensor:
        """The latents that map to `white`."""
        first, rest = white.tensor_split([self.first.shape[-1]], dim=-1)
        first = torch.linalg.solve_triangular(self.first, first, upper=True, left=False)
        return torch.cat([first, rest / self.rest], -1) + self.mean

    def log_determinant(self) -> Tensor:
        """One number for each of the leading axes."""
        return self.first.diagonal(dim1=-2, dim2=-1).log().sum(-1) + self.rest.log().sum((-2, -1))

    def member(self, index: int) -> "Whitening":
        """One member's whitening, in double precision."""
        return Whitening(*(part[index].double() for part in (self.mean, self.first, self.rest)))


class FoldData(nn.Module):
    """Single-precision tensors with a leading axis of views: the folds, and last the whole study.

    They are buffers, so that Lightning moves them, and stay out of checkpoints. `start` holds the
    starting latents, of training rows as if unseen; `recall` is what seeing adds to the first k.
    """

    x: Tensor  # (views, n, c): the columns of X that may be selected
    columns: Tensor  # (c,)
    membership: Tensor | None  # (c,)
    start: Tensor  # (views, n, d)
    recall: Tensor  # (views, n, k)
    shares: Tensor  # (views, n, 1): 1 / training rows on those, else 0
    found: Tensor  # (views, 1, k): 1 for the modes that a view has
    weights: Tensor  # (views, c, k): the start of B
    gram: Tensor  # (views, c, c), with the ridge
    cross: Tensor  # (views, c, k)
    penalties: Tensor  # (views, c, 1)

    def __init__(
        self,
        views: list[View],
        starts: list[Start],
        shape: tuple[int, int],
        membership: Tensor | None,
        *,
        closed: bool = False,
    ) -> None:
        """`shape` is (k, d). If `closed`, columns outside a start's support cannot enter."""
        super().__init__()
        self.train_rows = [as_numpy(view.train) for view in views]
        self.test_rows = [view.test for view in views[:-1]]
        supports = torch.stack([start.modes.weights.any(1) for start in starts])
        closed = closed or supports.shape[1] > _MOST_OPEN_COLUMNS
        usable = supports.any(0) if closed else torch.ones_like(supports[0])
        usable[0] = True
        columns = usable.nonzero()[:, 0]
        if membership is not None:
            membership = membership[columns].unique(return_inverse=True)[1]
        self.keep(columns=columns, membership=membership)
        parts = [self._one(*pair, shape, closed) for pair in zip(views, starts, strict=True)]
        self.keep(**{name: stack_padded([part[name] for part in parts]) for name in parts[0]})

    def keep(self, **tensors: Tensor | None) -> None:
        """Hold more tensors."""
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def _one(
        self, view: View, start: Start, shape: tuple[int, int], closed: bool
    ) -> dict[str, Tensor]:
        modes, (n_modes, n_latents) = start.modes, shape
        n_found, train = modes.weights.shape[1], view.train
        seen = start.encoder(view.coordinates)
        seen = pad(seen, (0, n_latents - seen.shape[1]))
        unseen = seen.clone()
        unseen[train, :n_found] = modes.left_out
        x = view.x[:, self.columns]
        found = (torch.arange(n_modes, device=x.device) < n_found).to(x)[None]
        weights = pad(modes.weights[self.columns], (0, n_modes - n_found))
        gram = x[train].mT @ x[train] / len(train)
        gram.diagonal().add_(modes.ridge)
        lengths = group_norms(weights, self.membership)
        penalties = modes.penalty * group_norms(torch.ones_like(lengths), self.membership)
        penalties = (penalties - lengths / _CONCAVITY).clamp_min(0)
        return {
            "x": x,
            "start": unseen,
            "recall": (seen - unseen)[:, :n_modes],
            "shares": x.new_zeros(len(x), 1).index_fill(0, train, 1 / len(train)),
            "found": found,
            "weights": weights,
            "gram": gram,
            "cross": x[train].mT @ unseen[train, :n_modes] / len(train) * found,
            "penalties": penalties.masked_fill((lengths == 0) & closed, torch.inf),
        }


def stack_padded(tensors: list[Tensor]) -> Tensor:
    """Stack in single precision, with zeros after the narrower ones' last axis."""
    width = max(tensor.shape[-1] for tensor in tensors)
    return torch.stack([pad(tensor.float(), (0, width - tensor.shape[-1])) for tensor in tensors])
