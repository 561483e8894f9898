"""Cortical thickness with planted nonlinear modes, on any mesh."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_number
from plicca.geometry.meshes import as_mesh, icosphere

_CORRELATIONS = np.array([0.9, 0.8, 0.7])
_COVARIATES_PER_MODE = 4
# Distances are in units of the mesh's radius.
_FOCUS_WIDTH = 0.3
_N_WAVES = 300


@dataclass(frozen=True)
class Cortex:
    """Independent subjects, so that any of the rows make a test set."""

    X: np.ndarray  #: (n, p) covariates
    y: np.ndarray  #: (n, v) thickness in millimetres, float32
    vertices: np.ndarray  #: (v, 3)
    faces: np.ndarray  #: (f, 3)
    factors: np.ndarray  #: (n, 3) standard normal; all that thickness knows of X
    support: np.ndarray  #: (p,) whether a covariate drives a factor
    x_weights: np.ndarray  #: (p, 3): X @ x_weights are the canonical variables of X
    correlations: np.ndarray  #: (3,) between those and the factors


def make_cortex(
    vertices: Any = None,
    faces: Any = None,
    n: int = 1000,
    n_covariates: int = 150,
    *,
    frequency: int = 57,
    noise: float = 0.15,
    random_state: RandomState = None,
) -> Cortex:
    """Thickness maps in which three factors, each driven by four covariates, act nonlinearly.

    1. A patch of thinning travels with the first factor. Its depth differs between subjects.
    2. A patch thins at an accelerating rate with the second.
    3. Two patches differ by an amount that grows with the third. In four subjects of five, the
       first patch is the thinner one.

    These lie among differences in overall thickness, smooth variation at many scales, and white
    `noise` (in millimetres). Covariates are correlated in blocks, so every true one has decoys.
    Without a mesh, a folded ellipsoid with 10 `frequency`² + 2 vertices is used.

    >>> make_cortex(n=20, frequency=8, random_state=0).y.shape
    (20, 642)
    """
    check_number("n", n, minimum=1, integer=True)
    check_number("n_covariates", n_covariates, minimum=3 * _COVARIATES_PER_MODE, integer=True)
    check_number("noise", noise)
    if vertices is None and faces is None:
        vertices, faces = _folded_ellipsoid(frequency)
    vertices, faces = as_mesh(vertices, faces)
    rng = make_rng(random_state)
    X, x_weights = _covariates(n, n_covariates, rng)
    unexplained = rng.standard_normal((n, 3)) * np.sqrt(1 - _CORRELATIONS**2)
    factors = X @ x_weights * _CORRELATIONS + unexplained

    points = vertices - vertices.mean(0)
    points = (points / np.sqrt(np.square(points).sum(1).mean())).astype(np.float32)
    thickness = _background(points, n, rng)
    thickness -= _thinning(points, factors, rng)
    thickness += np.float32(noise) * rng.standard_normal(thickness.shape, dtype=np.float32)
    np.maximum(thickness, 0.3, out=thickness)
    support = np.abs(x_weights).sum(1) > 0
    return Cortex(X, thickness, vertices, faces, factors, support, x_weights, _CORRELATIONS.copy())


def _folded_ellipsoid(frequency: int) -> tuple[np.ndarray, np.ndarray]:
    unit, faces = icosphere(frequency)
    x, y, z = unit.T
    folds = np.sin(9 * y + 2 * np.sin(5 * z)) * np.cos(7 * z + 2 * np.sin(4 * x + 3 * y))
    return unit * (1 + 0.035 * folds[:, None]) * [45, 80, 55], faces


def _covariates(n: int, p: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Blocks with correlation 0.3, and weights that give each mode a block of its own."""
    within = 0.3
    blocks = np.arange(p) % max(3, p // 10)
    shared = rng.standard_normal((n, blocks.max() + 1))[:, blocks]
    X = np.sqrt(within) * shared + np.sqrt(1 - within) * rng.standard_normal((n, p))
    weights = np.zeros((p, 3))
    for mode in range(3):
        chosen = np.flatnonzero(blocks == mode)[:_COVARIATES_PER_MODE]
        weights[chosen, mode] = rng.uniform(0.7, 1, len(chosen)) * [1, 1, -1, 1]
    variances = within * weights.sum(0) ** 2 + (1 - within) * np.square(weights).sum(0)
    return X, weights / np.sqrt(variances)


def _background(points: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """A template, an offset for each subject, and smooth random fields made of plane waves."""
    directions = rng.standard_normal((3, _N_WAVES))
    wavenumbers = 30 * np.sqrt(np.arange(1, _N_WAVES + 1) / _N_WAVES)
    directions *= wavenumbers / np.linalg.norm(directions, axis=0)
    phases = rng.uniform(0, 2 * np.pi, _N_WAVES).astype(np.float32)
    waves = np.cos(points @ directions.astype(np.float32) + phases).T * np.float32(_N_WAVES**-0.5)
    template = 2.8 + 0.4 * rng.standard_normal(_N_WAVES, dtype=np.float32) @ waves
    amplitudes = 0.22 / np.sqrt(1 + (wavenumbers / 15) ** 2)
    thickness = (amplitudes * rng.standard_normal((n, _N_WAVES))).astype(np.float32) @ waves
    thickness += template
    thickness += 0.1 * rng.standard_normal((n, 1), dtype=np.float32)
    return thickness


def _thinning(points: np.ndarray, factors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n = len(factors)
    sites = [points[rng.integers(len(points))]]
    for _ in range(3):
        distances = np.square(points - np.array(sites)[:, None]).sum(2)
        sites.append(points[distances.min(0).argmax()])
    exponents = -np.square(points - np.array(sites)[:, None]).sum(2) / (2 * _FOCUS_WIDTH**2)
    patches = np.exp(exponents)

    accelerating = 1.6 / (1 + np.exp(3.6 - 2.6 * factors[:, 1])) + 0.16 * factors[:, 1]
    asymmetry = np.where(rng.random(n) < 0.8, 1, -1) * (0.65 + 0.26 * factors[:, 2]).clip(0)
    thinning = np.c_[accelerating, asymmetry, -asymmetry].astype(np.float32) @ patches[1:]

    # The travelling patch moves along the direction in which the surface around it is longest.
    near = np.flatnonzero(exponents[0] > -16)
    offsets = points[near] - sites[0]
    along = (
        offsets @ np.linalg.eigh(offsets.T * patches[0, near] @ offsets)[1][:, -1] / _FOCUS_WIDTH
    )
    shifts, depths = 0.5 * factors[:, :1], 0.9 * np.exp(0.35 * rng.standard_normal((n, 1)))
    thinning[:, near] += depths * np.exp(exponents[0, near] + shifts * along - shifts**2 / 2)
    return thinning
