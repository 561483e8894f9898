"""The completions other than the canonical one: whether there are any, and what they can be."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from plicca.completion.canonical import fill, read_partial, rounding_of, write_like
from plicca.completion.patterns import Step
from plicca.core.arrays import as_tensor, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.settings import check_number
from plicca.core.spectral import eigh, identity, matrix_power, pseudo_power

# Directions with less than this share of the largest variance count as absent.
_RANK_TOLERANCE = 1e-13


def is_unique(partial: Any, *, tolerance: float = 1e-8, device: Device = "auto") -> bool:
    """Whether a (p, p) covariance with NaN where unknown has only one completion.

    It has if, at each overlap, the points on one side are linear functions of the overlap
    (Waghmare 2023, Theorem 1.5): if it leaves at most `tolerance` of each one's variance.
    """
    check_number("tolerance", tolerance)
    matrix, pattern = read_partial(partial, device)
    matrix = fill(matrix, pattern, rounding_of(partial))
    for step in pattern.steps[1:]:
        for side in _sides(matrix, step):
            variances = matrix.diagonal()[side]
            left = variances - _loadings(matrix, step, side).square().sum(1)
            if bool((left <= tolerance * variances).all()):
                break
        else:
            return False
    return True


def contraction_shapes(partial: Any) -> list[tuple[int, int]]:
    """The shape of each contraction that `complete_with` takes: (points behind, new points)."""
    steps = read_partial(partial, "cpu")[1].steps[1:]
    return [(len(step.behind), step.stop - step.start) for step in steps]


def complete_with(partial: Any, contractions: Sequence[Any], *, device: Device = "auto") -> Any:
    """The completion that these contractions select (Waghmare 2023, Theorem 1.7).

    Each interval or clique after the first takes a matrix Ψ with singular values of at most 1, of
    the shape that `contraction_shapes` gives. Its new points and the points behind its overlap get
    the canonical covariance plus U^½ Ψ V^½, where U and V are their covariances given the overlap.
    Every completion arises in this way, and zeros give the canonical one.
    """
    given, pattern = read_partial(partial, device)
    matrix, steps = fill(given, pattern, rounding_of(partial)), pattern.steps[1:]
    if len(contractions) != len(steps):
        raise InputError(
            f"contractions has {len(contractions)} matrices, but partial has {len(steps)} "
            "overlaps; see contraction_shapes(partial)."
        )
    for number, (step, contraction) in enumerate(zip(steps, contractions, strict=True)):
        behind, new = _sides(matrix, step)
        psi = _contraction(contraction, number, (len(behind), len(new)), matrix.device)
        left, right = _loadings(matrix, step, behind), _loadings(matrix, step, new)
        u = matrix_power(matrix[behind[:, None], behind] - left @ left.T, 0.5, _RANK_TOLERANCE)
        v = matrix_power(matrix[new[:, None], new] - right @ right.T, 0.5, _RANK_TOLERANCE)
        block = left @ right.T + u @ psi @ v
        matrix[behind[:, None], new], matrix[new[:, None], behind] = block, block.T
    return write_like(matrix, pattern, partial)


def entry_range(
    partial: Any, row: int, column: int, *, device: Device = "auto"
) -> tuple[float, float]:
    """The least and the greatest value of one entry over all completions of `partial`.

    The covariances u of point `row` with all others can belong to a completion if and only if
    uᵀ K⁺ u is at most its variance on the block K of every clique. The bounds solve that convex
    problem, to about a millionth of the product of the two standard deviations.

    >>> nan = float("nan")
    >>> np.round(entry_range([[1, 0.6, nan], [0.6, 1, 0.6], [nan, 0.6, 1]], 0, 2), 6)
    array([-0.28,  1.  ])
    """
    given, pattern = read_partial(partial, device)
    for name, index in (("row", row), ("column", column)):
        check_number(name, index, minimum=-len(given), maximum=len(given) - 1, integer=True)
    i, j = sorted(pattern.original(np.arange(len(given))).argsort()[[row, column]].tolist())
    matrix = fill(given, pattern, rounding_of(partial))
    centre, scale = float(matrix[i, j]), float(matrix[i, i].sqrt() * matrix[j, j].sqrt())
    if scale == 0 or not bool(given[i, j].isnan()):
        return centre, centre
    # Cliques that come after the later point's can follow whatever the earlier ones do.
    steps = [step for step in pattern.steps if step.start <= j and step.stop > i]
    points = np.unique(np.concatenate([step.clique for step in steps]))
    kept = torch.from_numpy(points).to(matrix.device)
    values, axes = eigh(_correlations(matrix[kept[:, None], kept])[0])
    # Each point as a unit vector, whose inner products are the canonical correlations.
    vectors = (axes * values.clamp_min(0).sqrt())[:, values > _RANK_TOLERANCE * values[-1]]
    source, goal = vectors[np.searchsorted(points, [i, j]).tolist()]
    free = _span(vectors[~given[i, kept].isnan()], complement=True)
    if free.shape[1] == 0:
        return centre, centre
    cliques = [np.searchsorted(points, step.clique) for step in steps if i not in step.clique]
    spans = [_span(vectors[clique.tolist()]).T for clique in cliques]
    frames = torch.nn.utils.rnn.pad_sequence(spans, batch_first=True)
    down, up = (_farthest(sign * goal @ free, frames @ source, frames @ free) for sign in (-1, 1))
    return centre - scale * down, centre + scale * up


def _span(vectors: Tensor, complement: bool = False) -> Tensor:
    """Orthonormal columns that span the rows of `vectors`, or all that is at right angles."""
    _, sizes, axes = torch.linalg.svd(vectors, full_matrices=complement)
    rank = int((sizes**2 > _RANK_TOLERANCE * sizes[0] ** 2).sum())
    return (axes[rank:] if complement else axes[:rank]).T


def _farthest(direction: Tensor, offsets: Tensor, maps: Tensor) -> float:
    """The largest directionᵀ w with every ‖offsets[c] + maps[c] w‖ ≤ 1, by a log barrier."""
    point, gap = torch.zeros_like(direction), 1.0
    damping = 1e-6 * identity(len(direction), direction)
    # A constraint can be tight at the start, so each is given a sliver of room.
    room = offsets.square().sum(1).clamp_min(1) + 1e-13
    for _ in range(2000):
        images = offsets + maps @ point
        slack = room - images.square().sum(1)
        normals = 2 * (images[:, None] @ maps)[:, 0] / slack[:, None]
        gradient = normals.sum(0) - direction * len(maps) / gap
        # The Hessian is RᵀR. QR finds R without squaring its condition number.
        curved = (maps * (2 / slack).sqrt()[:, None, None]).flatten(0, 1)
        root = torch.linalg.qr(torch.cat([normals, curved, damping]), mode="r").R
        step = -torch.cholesky_solve(gradient[:, None], root, upper=True)[:, 0]
        decrement = float(-gradient @ step) ** 0.5
        point = point + step / (1 + decrement)
        if decrement < 0.05:
            if gap < 2e-9:
                return float(direction @ point)
            gap /= 8
    warnings.warn(
        f"entry_range stopped early; in correlation, a bound may be {8 * gap:.1g} too narrow.",
        ConvergenceWarning,
        stacklevel=4,
    )
    return float(direction @ point)


def _sides(matrix: Tensor, step: Step) -> tuple[Tensor, Tensor]:
    behind = torch.from_numpy(step.behind).to(matrix.device)
    return behind, torch.arange(step.start, step.stop, device=matrix.device)


def _correlations(block: Tensor) -> tuple[Tensor, Tensor]:
    deviations = torch.where(block.diagonal() > 0, block.diagonal(), 1.0).sqrt()
    return block / deviations.outer(deviations), deviations


def _loadings(matrix: Tensor, step: Step, points: Tensor) -> Tensor:
    """The covariances of `points` with the whitened overlap."""
    shared = torch.from_numpy(step.shared).to(matrix.device)
    if len(shared) == 0:
        return matrix.new_zeros(len(points), 0)
    correlations, deviations = _correlations(matrix[shared[:, None], shared])
    values, vectors = eigh(correlations)
    whitening = vectors * pseudo_power(values, -0.5, _RANK_TOLERANCE)
    return (matrix[points[:, None], shared] / deviations) @ whitening


def _contraction(given: Any, number: int, shape: tuple[int, int], device: torch.device) -> Tensor:
    name = f"contractions[{number}]"
    psi = as_tensor(
        np.zeros(shape) if isinstance(given, Real) and not given else given, name, device
    )
    if psi.shape != shape:
        raise InputError(f"{name} has shape {tuple(psi.shape)}; give {shape}, or 0.")
    require_finite(psi, name)
    norm = float(torch.linalg.matrix_norm(psi, 2))
    if norm > 1 + 1e-10:
        raise InputError(f"{name} has a singular value of {norm:g}; scale it to at most 1.")
    return psi
