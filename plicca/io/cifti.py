"""CIFTI-2 files. Their list of vertices is slow to parse and the same in all, so it is cached."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.limits import check_stored
from plicca.io.spaces import Space

_NIFTI2_BYTES = 540
_INTENT_OFFSET = 504
_XML_EXTENSION = 32
_AXIS_MAP = re.compile(rb"<MatrixIndicesMap\b([^>]*?)(/>|>.*?</MatrixIndicesMap>)", re.DOTALL)
_OF_COLUMNS = re.compile(rb"""AppliesToMatrixDimension\s*=\s*["'](0,\s*)?1["']""")


def is_cifti(path: Path) -> bool:
    """Whether a file is NIfTI-2 with one of CIFTI's intent codes."""
    with path.open("rb") as stored:
        top = stored.read(_NIFTI2_BYTES)
    intent = top[_INTENT_OFFSET : _INTENT_OFFSET + 4]
    codes = (int.from_bytes(intent, "little"), int.from_bytes(intent, "big"))
    return top[4:7] == b"n+2" and any(3000 <= code < 3100 for code in codes)


def open_cifti(path: Path) -> tuple[Space, int, Callable[[int], np.ndarray]]:
    """A file's space, its number of rows, and what reads a row."""
    from nibabel import Nifti2Header

    with path.open("rb") as stored:
        header: Any = Nifti2Header.from_fileobj(stored, check=False)
    shape, dtype = header.get_data_shape()[4:], header.get_data_dtype()
    check_stored(path, math.prod(shape) * dtype.itemsize, compressed=False)
    xml = next(part.content for part in header.extensions if part.code == _XML_EXTENSION)
    columns = next(found[0] for found in _AXIS_MAP.finditer(xml) if _OF_COLUMNS.search(found[1]))
    described = _describe(_OF_COLUMNS.sub(b'AppliesToMatrixDimension="0"', columns))
    if described is None or len(shape) != 2 or described[1] != shape[1]:
        raise InputError(f"{path} has neither vertices nor parcels along its columns.")
    structure, size, names = described
    suffix = ".dscalar.nii" if names is None else ".pscalar.nii"
    rows = np.memmap(path, dtype, "r", header.get_data_offset(), shape, "F")
    slope, intercept = header.get_slope_inter()

    def read(row: int) -> np.ndarray:
        values = np.array(rows[row])
        return (
            values if (slope, intercept) in ((None, None), (1, 0)) else values * slope + intercept
        )

    return Space("cifti", suffix, (size,), names, structure=structure), shape[0], read


@lru_cache(maxsize=4)
def _describe(axis_map: bytes) -> tuple[str, int, list[str] | None] | None:
    """An axis's XML in one spelling whatever wrote it, its length, and its parcels' names."""
    from nibabel import cifti2

    axis = _axis(b'<CIFTI Version="2.0"><Matrix>%b</Matrix></CIFTI>' % axis_map)
    if not isinstance(axis, cifti2.BrainModelAxis | cifti2.ParcelsAxis):
        return None
    names = [str(name) for name in axis.name] if isinstance(axis, cifti2.ParcelsAxis) else None
    return cifti2.Cifti2Header.from_axes((axis,)).to_xml().decode(), len(axis), names


def _axis(xml: bytes) -> Any:
    from nibabel.cifti2.parse_cifti2 import Cifti2Parser

    parser: Any = Cifti2Parser()
    parser.parse(string=xml)
    return parser.header.get_axis(0)


def cifti_axis(space: Space) -> Any:
    """The vertices, voxels or parcels of a CIFTI file."""
    return _axis(str(space.structure).encode())


def cortical_vertices(space: Space) -> np.ndarray:
    """Which vertices of a CIFTI file's surfaces, in turn, hold its values."""
    axis = cifti_axis(space)
    kept = np.ones(space.grid, dtype=bool) if space.mask is None else space.mask
    if space.names is not None or (axis.volume_mask & kept).any():
        raise InputError(
            "data.mesh needs values at vertices alone, but the CIFTI files hold parcels or voxels; "
            "leave those out with data.mask."
        )
    surfaces = []
    for name, span, part in axis.iter_structures():
        if name in axis.nvertices:
            surfaces.append(np.zeros(axis.nvertices[name], dtype=bool))
            surfaces[-1][part.vertex[kept[span]]] = True
    return np.concatenate(surfaces)
