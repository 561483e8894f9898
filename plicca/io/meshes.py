"""Triangle meshes."""

from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.arrays import ArrayFile
from plicca.io.columns import find
from plicca.io.images import load_gifti
from plicca.io.limits import check_stored, ending, existing, reading
from plicca.io.settings import DataSettings, listed

_FREESURFER_MAGIC = b"\xff\xff\xfe"
Mesh = tuple[np.ndarray, np.ndarray]


def read_mesh(path: Any) -> Mesh:
    """Vertices (v, 3) and faces (f, 3) of a surface, or of several in turn.

    Reads GIFTI, FreeSurfer surfaces, and .npz or .mat files with `vertices` and `faces`.
    """
    meshes = [_read_one(existing(file)) for file in listed(path)]
    if not meshes:
        raise InputError("data.mesh names no file.")
    offsets = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    faces = [own + offset for (_, own), offset in zip(meshes, offsets, strict=False)]
    return np.concatenate([vertices for vertices, _ in meshes]), np.concatenate(faces)


def within_mask(mesh: Mesh, used: np.ndarray) -> Mesh:
    """The mesh of the vertices at which `used` is true."""
    vertices, faces = mesh
    return vertices[used], (np.cumsum(used) - 1)[faces[used[faces].all(axis=1)]]


def _read_one(path: Path) -> Mesh:
    with reading(path, "a mesh"):
        if ending(path) == ".gii":
            vertices, faces = load_gifti(path).agg_data(("pointset", "triangle"))
        elif ending(path) in (".npz", ".mat"):
            vertices, faces = _from_arrays(ArrayFile(path, DataSettings()))
        else:
            vertices, faces = _from_freesurfer(path)
        vertices, faces = np.asarray(vertices, dtype=np.float64), np.asarray(faces)
        if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,) or not faces.size:
            raise InputError(
                f"{path} holds no mesh: it needs vertices (v, 3) and triangles (f, 3)."
            )
        if not np.isfinite(vertices).all():
            raise InputError(f"{path} has a vertex whose position is not finite.")
        if faces.min() < 0 or faces.max() >= len(vertices) or (faces != np.round(faces)).any():
            raise InputError(
                f"{path} has triangles with corners other than 0 to {len(vertices) - 1}."
            )
    return vertices, faces.astype(np.int64)


def _from_arrays(file: ArrayFile) -> Mesh:
    def array(*names: str) -> np.ndarray:
        found = (find(name, list(file.shapes)) for name in names)
        return np.asarray(
            file.numbers(file.choose(next(filter(None, found), names[0]), "data.mesh"))
        )

    faces = array("faces", "triangles", "tri")
    from_one = file.form == ".mat" and faces.min() >= 1
    return array("vertices", "coords", "points"), faces - 1 if from_one else faces


def _from_freesurfer(path: Path) -> Mesh:
    from nibabel.freesurfer import read_geometry

    with path.open("rb") as stored:
        if stored.read(3) != _FREESURFER_MAGIC:
            raise InputError(f"{path} is no GIFTI, FreeSurfer, .npz or .mat mesh; convert it.")
        stored.readline(), stored.readline()
        counts = np.frombuffer(stored.read(8), ">u4")
    check_stored(path, 12 * int(counts.sum(dtype=np.int64)), compressed=False)
    vertices, faces = read_geometry(path)
    return vertices, faces
