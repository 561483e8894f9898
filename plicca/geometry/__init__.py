"""Manifolds and meshes as plain functions on tensors, batched over leading axes."""

from plicca.geometry.manifold import Euclidean, Manifold
from plicca.geometry.meshes import icosphere
from plicca.geometry.spd import SPD
from plicca.geometry.sphere import Sphere

MANIFOLDS: dict[str, Manifold] = {"spd": SPD(), "sphere": Sphere(), "euclidean": Euclidean()}

__all__ = ["MANIFOLDS", "SPD", "Euclidean", "Manifold", "Sphere", "icosphere"]
