"""Leading principal axes of centred data."""

import numpy as np
import torch
from torch import Tensor

from plicca.core.arrays import allocate
from plicca.core.random import normal
from plicca.core.spectral import eigh, peak_signs

# Up to this side, decomposing the whole Gram matrix costs little more than iterating.
_EXACT_SIDE = 800
_MOST_ROWS_FOR_GRAM = 2048
_MOST_ITERATIONS = 7
_VALUES_AT_ONCE = 2**20


def principal_axes(
    centred: Tensor, rank: int, rng: np.random.Generator, gram: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Descending variances (r,) and orthonormal axes (q, r) of `centred` (n, q), with r ≤ `rank`.

    Variances have divisor n, and directions whose variance is round-off are dropped. The largest
    score on each axis is positive, so scores do not change when the columns are rotated. The result
    is exact unless n and q are both large and `rank` is small. Then it comes from subspace
    iteration, and the scores are still uncorrelated, with the variances given. `gram` holds the
    rows' inner products, if those are at hand.
    """
    n, q = centred.shape
    rank = min(rank, n, q)
    if gram is None and _iterates(min(n, q), rank):
        basis = _leading_subspace(centred, rank, _block(rank), rng)
        squares, axes, scores = _exact_axes(centred @ basis, rank)
        axes = basis @ axes
    else:
        squares, axes, scores = _exact_axes(centred, rank, gram)
    return squares / n, axes.mul_(peak_signs(scores))


def gram_pays(n_rows: int, n_columns: int) -> bool:
    """Whether the folds of a study find their components sooner from one shared `row_gram`."""
    enough_columns = n_rows if n_rows <= _EXACT_SIDE else 8 * n_rows
    return n_rows <= _MOST_ROWS_FOR_GRAM and n_columns > enough_columns


def row_gram(y: Tensor) -> Tensor:
    """The inner products (n, n) of the centred rows of `y` (n, ...), which is not copied whole."""
    gram = y.new_zeros(len(y), len(y), dtype=torch.float64)
    for columns in column_blocks(y):
        block = columns.to(torch.float64, copy=True)
        block -= block.mean(0)
        gram.addmm_(block, block.mT)
    return gram


def column_blocks(y: Tensor) -> tuple[Tensor, ...]:
    """Views (n, some) of the flat columns of `y` (n, ...)."""
    return y.reshape(len(y), -1).split(_VALUES_AT_ONCE // len(y) + 1, 1)


def principal_scores(gram: Tensor, rows: Tensor, rank: int) -> Tensor:
    """All rows' scores (n, r) on the principal axes of `rows`, on which `gram` is centred."""
    products = gram[:, rows]
    squares, vectors = leading_eigenpairs(products[rows], rank)
    return products @ (vectors * peak_signs(vectors) * squares.rsqrt())


def leading_eigenpairs(gram: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """At most `rank` descending eigenvalues above round-off, and their vectors (n, r)."""
    squares, vectors = eigh(gram)
    squares, vectors = squares.flip(0)[:rank], vectors.flip(1)[:, :rank]
    round_off = 1e-13 if gram.dtype == torch.float64 else 1e-6
    kept = squares > round_off * squares[:1].clamp_min(0)
    return squares[kept], vectors[:, kept]


def at_least_one_column(scores: Tensor) -> Tensor:
    """`scores` (n, r), or a column of zeros where constant rows gave no component."""
    return scores if scores.shape[1] else scores.new_zeros(len(scores), 1)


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
        axes = torch.mm(centred.T, vectors, out=allocate((centred.shape[1], len(squares)), centred))
        return squares, axes.div_(torch.linalg.vector_norm(axes, dim=0)), vectors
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
