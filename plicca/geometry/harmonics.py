"""The lowest eigenpairs of a surface's Laplace–Beltrami operator, by slicing its spectrum.

One Lanczos run for k eigenvectors costs k² for each vertex. Runs around several shifts, each for a
slice of the spectrum, cost k, and working on blocks turns them into matrix products.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu
from threadpoolctl import ThreadpoolController

_SLICE = 100
_BLOCK = 8
_TOLERANCE = 1e-6


def lowest_eigenpairs(
    stiffness: sparse.csr_array, mass: np.ndarray, count: int, advance: Callable[[int], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending λ (count,) and orthonormal rows M^(1/2) φ (count, v), for K φ = λ M φ.

    The rows are in single precision. `advance` hears how many more have been found.
    """
    # In these units, Weyl's law puts the k-th eigenvalue near k.
    unit = 4 * np.pi / mass.sum()
    scale = sparse.diags_array((mass * unit) ** -0.5)
    operator = sparse.csc_array(scale @ stiffness @ scale)
    if len(mass) <= max(1000, 6 * count):
        return _dense(operator, count, unit)

    # The basis depends on the mesh alone, so its start is fixed.
    rng = np.random.default_rng(0)
    values, rows = np.empty(count), np.empty((count, len(mass)), dtype=np.float32)
    found, low, block = 0, -0.5, _BLOCK
    while found < count:
        # The offset keeps the shift away from the round eigenvalues of simple shapes.
        width = (count - found) / np.ceil((count - found) / _SLICE) + np.pi
        new_values, new_rows, high = _slice(operator, low, width, block, rng)
        # A block of b vectors finds at most b copies of an eigenvalue, so there may be more.
        if (new_values[block - 1 :] - new_values[: 1 - block] < 1e-3).any():
            block *= 2
            if 30 * block > len(mass):
                return _dense(operator, count, unit)
            continue
        taken = min(len(new_values), count - found)
        values[found : found + taken] = new_values[:taken]
        rows[found : found + taken] = new_rows[:taken]
        found, low, block = found + taken, high, _BLOCK
        advance(taken)
    return values.clip(0) * unit, rows


def _dense(operator: sparse.csc_array, count: int, unit: float) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = linalg.eigh(operator.toarray(), driver="evd")
    return values[:count].clip(0) * unit, vectors.T[:count].astype(np.float32, order="C")


def _slice(
    operator: sparse.csc_array, low: float, width: float, block: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """All eigenpairs from `low` to about `width` above it, and the end, which lies in a gap."""
    v, shift = operator.shape[0], low + width / 2
    solve = splu(
        operator - shift * sparse.eye_array(v, format="csc"),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=1e-3,
        options={"SymmetricMode": True},
    ).solve
    basis = np.empty((int(4 * width) + 16 * block, v))
    basis[:block] = _orthonormal(rng.standard_normal((block, v)))[0]
    projected, size, pools = np.zeros((0, 0)), block, ThreadpoolController()
    while True:
        # NumPy and SciPy each bring their own threads, which hold each other up if both wake.
        with pools.limit(limits=1, user_api="blas"):
            images = solve(basis[size - block : size].T).T
        projected = np.pad(projected, (0, block))
        # The recurrence involves the last two blocks. The second pass removes round-off.
        for first in (max(0, size - 2 * block), 0):
            overlap = images @ basis[first:size].T
            images -= overlap @ basis[first:size]
            projected[-block:, first:] += overlap
        fresh, coupling = _orthonormal(images)
        if size >= 2.2 * width:
            inverses, mixtures = np.linalg.eigh(projected)
            residuals = np.linalg.norm(coupling.T @ mixtures[-block:], axis=0)
            unsettled = np.abs(inverses[residuals > _TOLERANCE * np.abs(inverses)]).max(initial=0)
            settled = np.abs(inverses[np.abs(inverses) > unsettled])
            if len(settled) and (reach := 1 / settled.min()) >= width / 2:
                break
        if size + block > len(basis):
            basis = np.concatenate([basis, np.empty_like(basis)])
        basis[size : size + block] = fresh
        size += block

    values = shift + 1 / inverses
    order = np.argsort(values)
    values, mixtures = values[order], mixtures[:, order]
    edges = np.unique(np.r_[-np.inf, values, np.inf].clip(shift + 0.9 * reach, shift + reach))
    widest = np.diff(edges).argmax()
    high = edges[widest : widest + 2].mean()
    kept = (low < values) & (values < high)
    return values[kept], mixtures[:, kept].T @ basis[:size], high


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows Q and a square C with `rows` = C Q."""
    columns, triangle = np.linalg.qr(rows.T)
    return columns.T, triangle.T
