"""Triangle meshes: checks, spheres, and the finite-element Laplace–Beltrami operator."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy import sparse

from plicca.core.arrays import as_tensor, require_finite
from plicca.core.errors import InputError
from plicca.core.settings import check_number

_CPU = torch.device("cpu")


def icosphere(frequency: int) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (10 f² + 2, 3) and outward faces (20 f², 3) of a unit sphere, for frequency f.

    >>> [part.shape for part in icosphere(57)]
    [(32492, 3), (64980, 3)]
    """
    check_number("frequency", frequency, minimum=1, integer=True)
    golden = (1 + np.sqrt(5)) / 2
    corners = np.array(
        [np.roll([0, a, b * golden], turn) for turn in range(3) for a in (-1, 1) for b in (-1, 1)]
    )
    adjacent = corners @ corners.T > 1
    sides = np.array(
        [side for side in combinations(range(12), 3) if adjacent[np.ix_(side, side)].all()]
    )
    inward = np.linalg.det(corners[sides]) < 0
    sides[inward] = sides[inward, ::-1]

    grid = np.add.outer(np.arange(frequency + 1), np.arange(frequency + 1))
    i, j = np.nonzero(grid <= frequency)
    number = np.zeros_like(grid)
    number[i, j] = np.arange(len(i))
    a, b = np.nonzero(grid < frequency)
    c, d = np.nonzero(grid < frequency - 1)
    upward = np.c_[number[a, b], number[a + 1, b], number[a, b + 1]]
    downward = np.c_[number[c + 1, d], number[c + 1, d + 1], number[c, d + 1]]
    # Whole-number weights on the 12 corners identify the vertices that sides share.
    weights = np.c_[frequency - i - j, i, j] @ np.eye(12, dtype=np.int64)[sides]
    distinct, merged = np.unique(weights.reshape(-1, 12), axis=0, return_inverse=True)
    vertices = distinct @ corners
    faces = merged.reshape(len(sides), -1)[:, np.r_[upward, downward]].reshape(-1, 3)
    return vertices / np.linalg.norm(vertices, axis=1, keepdims=True), faces


def as_mesh(vertices: Any, faces: Any) -> tuple[np.ndarray, np.ndarray]:
    """Checked vertices (v, 3) and faces (f, 3)."""
    points, corners = as_tensor(vertices, "vertices", _CPU), as_tensor(faces, "faces", _CPU)
    for name, part in (("vertices", points), ("faces", corners)):
        if part.shape[1:] != (3,) or len(part) == 0:
            raise InputError(f"{name} has shape {tuple(part.shape)}; it needs three columns.")
        require_finite(part, name)
    bad = ((corners < 0) | (corners >= len(points)) | (corners != corners.round())).any(1).numpy()
    if bad.any():
        raise InputError(
            f"faces holds {corners[int(bad.argmax())].tolist()} at row {bad.argmax()}, but the "
            f"mesh has {len(points)} vertices; number them from 0."
        )
    return points.numpy(), corners.long().numpy()


def as_mask(mask: Any, n_vertices: int) -> np.ndarray:
    """Which of the vertices to use; all of them where `mask` is None."""
    if mask is None:
        return np.ones(n_vertices, dtype=bool)
    values = as_tensor(mask, "mask", _CPU).numpy()
    if values.shape != (n_vertices,) or not np.isin(values, (0, 1)).all() or not values.any():
        raise InputError(
            f"mask must hold True (use) or False (leave out) for each of {n_vertices} vertices, "
            f"with some True; it has shape {values.shape}."
        )
    return values.astype(bool)


def laplace_beltrami(
    vertices: np.ndarray, faces: np.ndarray, mask: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Cotangent stiffness (k, k) and lumped mass (k,) over the k vertices in `mask`.

    Triangles that leave the mask are cut away, which gives a free (Neumann) boundary.
    """
    corners = vertices[faces]
    opposite = np.roll(corners, -1, axis=1) - np.roll(corners, 1, axis=1)
    areas = np.linalg.norm(np.cross(opposite[:, 0], opposite[:, 1]), axis=1) / 2
    inside = mask[faces].all(1)
    degenerate = inside & (areas <= 1e-7 * np.square(opposite).sum(2).max(1))
    if degenerate.any():
        raise InputError(
            f"faces has a degenerate triangle, with no area, at row {degenerate.argmax()} "
            f"({degenerate.sum()} in all); repair the mesh, or mask its vertices."
        )
    # A vertex that the mask cuts off from all its triangles keeps their area, as an island.
    mass, whole = (
        np.bincount(faces.ravel(), np.repeat(part / 3, 3), len(vertices))
        for part in (areas * inside, areas)
    )
    mass = np.where(mass > 0, mass, whole)
    if (loose := mask & (mass == 0)).any():
        raise InputError(
            f"vertices has row {loose.argmax()} in no triangle ({loose.sum()} in all); mask such "
            "vertices, and check that faces numbers them from 0."
        )
    faces, opposite = faces[inside], opposite[inside]
    local = opposite @ opposite.mT / (4 * areas[inside, None, None])
    places = np.repeat(faces, 3, axis=1).ravel(), np.tile(faces, 3).ravel()
    stiffness = sparse.csr_array((local.ravel(), places), shape=(len(vertices),) * 2)
    return stiffness[mask][:, mask], mass[mask]
