"""Eigendecompositions of very many tiny symmetric matrices."""

from itertools import combinations

import torch
from torch import Tensor

from plicca.core.spectral import eigh, identity

_LARGEST_SIDE = 4
_FEWEST_MATRICES = 2000
_MOST_SWEEPS = 12


def unordered_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues (..., m) in any order, and eigenvectors (..., m, m) of symmetric (..., m, m).

    LAPACK takes matrices one at a time. For tiny ones, Jacobi rotations of all at once are faster.
    """
    m, count = matrices.shape[-1], matrices.shape[:-2].numel()
    if not 1 < m <= _LARGEST_SIDE or count < _FEWEST_MATRICES:
        return eigh(matrices)
    entries = matrices.reshape(count, m, m).permute(1, 2, 0).contiguous()
    diagonal = [entries[i, i] for i in range(m)]
    off = {frozenset(pair): entries[pair] for pair in combinations(range(m), 2)}
    vectors = list(identity(m, matrices).unsqueeze(-1).expand(m, m, count))
    limits = torch.finfo(matrices.dtype)
    negligible = limits.eps * torch.stack(diagonal).abs().amax(0)
    for _ in range(_MOST_SWEEPS):
        for p, q in combinations(range(m), 2):
            pivot, gap = off[frozenset((p, q))], (diagonal[q] - diagonal[p]).div_(2)
            tangent = pivot / gap.hypot(pivot).add_(limits.tiny).copysign_(gap).add_(gap)
            cosine = tangent.square().add_(1).rsqrt_()
            sine = tangent * cosine
            diagonal[p] = diagonal[p].addcmul(tangent, pivot, value=-1)
            diagonal[q] = diagonal[q].addcmul(tangent, pivot)
            off[frozenset((p, q))] = torch.zeros_like(pivot)
            for r in set(range(m)) - {p, q}:
                first, second = frozenset((r, p)), frozenset((r, q))
                off[first], off[second] = _rotate(off[first], off[second], cosine, sine)
            vectors[p], vectors[q] = _rotate(vectors[p], vectors[q], cosine, sine)
        if bool((torch.stack(list(off.values())).abs_() <= negligible).all()):
            break
    rows = torch.stack(vectors).permute(2, 0, 1).contiguous().view(matrices.shape)
    return torch.stack(diagonal, 1).view(matrices.shape[:-1]), rows.mT


def _rotate(first: Tensor, second: Tensor, cosine: Tensor, sine: Tensor) -> tuple[Tensor, Tensor]:
    turned = (cosine * first).addcmul_(sine, second, value=-1)
    return turned, (cosine * second).addcmul_(sine, first)
