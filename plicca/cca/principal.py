"""Leading principal axes of centred data."""

import numpy as np
import torch
from torch import Tensor

from plicca.core.random import normal
from plicca.core.spectral import eigh, peak_signs

# Up to this side, decomposing the whole Gram matrix costs little more than iterating.
_EXACT_SIDE = 800
_MOST_ITERATIONS = 7


def principal_axes(
    centred: Tensor, rank: int, rng: np.random.Generator, gram: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Descending variances (r,) and orthonormal axes (q, r) of `centred` (n, q), with r ≤ `rank`.

    Variances have divisor n, and directions whose variance is round-off are dropped. The largest
    score on each axis is positive, so scores do not change when the columns are rotated. The result
    is exact unless n and q are both large and `rank` is small. Then it comes from subspace
    iteration, and the scores are still uncorrelated, with the variances given. `gram` is the
    result of `row_gram`, if that is at hand.
    """
    n, q = centred.shape
    rank = min(rank, n, q)
    if _iterates(min(n, q), rank):
        basis = _leading_subspace(centred, rank, _block(rank), rng)
        squares, axes, scores = _exact_axes(centred @ basis, rank)
        axes = basis @ axes
    else:
        squares, axes, scores = _exact_axes(centred, rank, gram)
    return squares / n, axes * peak_signs(scores)


def row_gram(centred: Tensor, rank: int) -> Tensor | None:
    """The rows' inner products (n, n), if `principal_axes` would work from them."""
    n, q = centred.shape
    return centred @ centred.T if n < q and not _iterates(n, min(rank, n)) else None


def principal_scores(gram: Tensor, rows: Tensor, rank: int) -> Tensor:
    """All rows' scores (n, r) on the principal axes of `rows`, from their `row_gram` alone."""
    products = gram[:, rows]
    products = products - products.mean(1, keepdim=True)
    products -= products[rows].mean(0)
    squares, vectors = leading_eigenpairs(products[rows], rank)
    return products @ (vectors * peak_signs(vectors) * squares.rsqrt())


def leading_eigenpairs(gram: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """At most `rank` descending eigenvalues above round-off, and their vectors (n, r)."""
    squares, vectors = eigh(gram)
    squares, vectors = squares.flip(0)[:rank], vectors.flip(1)[:, :rank]
    round_off = 1e-13 if gram.dtype == torch.float64 else 1e-6
    kept = squares > round_off * squares[:1].clamp_min(0)
    return squares[kept], vectors[:, kept]


def _block(rank: int) -> int:
    return rank + max(rank // 2, 20)


def _iterates(side: int, rank: int) -> bool:
    return side > max(_EXACT_SIDE, 10 * _block(rank))


def _exact_axes(
    centred: Tensor, rank: int, gram: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sums of squares (r,), axes (q, r), and the scores (n, r) up to a positive scale."""
    wide = centred.shape[0] < centred.shape[1]
    if gram is None:
        gram = centred @ centred.T if wide else centred.T @ centred
    squares, vectors = leading_eigenpairs(gram, rank)
    if wide:
        axes = (vectors.T @ centred).T
        return squares, axes / axes.norm(dim=0), vectors
    return squares, vectors, centred @ vectors


def _leading_subspace(centred: Tensor, rank: int, block: int, rng: np.random.Generator) -> Tensor:
    """An orthonormal basis (q, block) that holds the first `rank` axes."""
    tolerance = 100 * torch.finfo(centred.dtype).eps
    # Starting among the rows makes the result turn with the columns.
    images = normal(rng, (block, len(centred)), centred) @ centred
    explained = centred.new_zeros(())
    for _ in range(_MOST_ITERATIONS):
        basis = torch.linalg.qr(images.T).Q
        scores = centred @ basis
        squares = torch.linalg.eigvalsh(scores.T @ scores).clamp_min(0)
        # Shifting the unwanted eigenvalues to either side of zero makes them die out sooner.
        images = scores.T @ centred - squares[0] / 2 * basis.T
        previous, explained = explained, squares[-rank:].sqrt().sum()
        if explained - previous <= tolerance * explained:
            break
    return torch.linalg.qr(images.T).Q
