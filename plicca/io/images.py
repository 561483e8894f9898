"""Imaging files as a space and its frames, which are read one at a time."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.cifti import is_cifti, open_cifti
from plicca.io.limits import (
    MOST_VALUES_PER_SUBJECT,
    check_count,
    check_stored,
    check_unpacked,
    ending,
    reading,
)
from plicca.io.spaces import Space

_CURV_MAGIC = b"\xff\xff\xff"
_MOST_PIXELS = 2**26
_HEMISPHERE = re.compile(r"(?:^|[._-])(?:([lr])h|hemi-([LR]))(?:[._-]|$)")


@dataclass
class Image:
    """`count` frames in one space: subjects in a stacked file, times in a subject's file."""

    path: Path
    space: Space
    count: int
    read: Callable[[int], Any]

    def frame(self, index: int) -> np.ndarray:
        """One frame, in the shape of the grid."""
        with reading(self.path, "an image"):
            frame = np.asarray(self.read(index)).reshape(self.space.grid)
        if frame.dtype.kind not in "biuf":
            raise InputError(f"{self.path} holds values of type {frame.dtype}, not real numbers.")
        return frame


def is_image(path: Path) -> bool:
    """Whether `open_image` is the reader of this file."""
    if ending(path) in _OPENERS:
        return True
    with reading(path, "a file"), path.open("rb") as stored:
        return stored.read(3) == _CURV_MAGIC


def open_image(path: Path) -> Image:
    """Read an image's header, and check what it claims."""
    with reading(path, "an image"):
        image = _OPENERS.get(ending(path), _open_curv)(path)
    if image.count < 1 or min(image.space.grid, default=0) < 1:
        raise InputError(f"{path} holds no values.")
    check_count(path, image.space.grid, MOST_VALUES_PER_SUBJECT, "values in one image")
    return image


def _hemisphere(path: Path) -> str | None:
    """The structure that a file's name gives."""
    found = _HEMISPHERE.search(path.name)
    return found and {"l": "CortexLeft", "r": "CortexRight"}[(found[1] or found[2]).lower()]


def _open_volume(path: Path) -> Image:
    import nibabel

    if is_cifti(path):
        return Image(path, *open_cifti(path))
    image: Any = nibabel.load(path, mmap=False)
    shape = tuple(int(size) for size in image.shape)
    compressed = path.suffix.lower() in (".gz", ".mgz")
    stored = Path(image.file_map["image"].filename)
    check_stored(stored, math.prod(shape) * image.get_data_dtype().itemsize, compressed=compressed)
    grid, later = (*shape, 1, 1)[:3], shape[3:]
    if sum(size > 1 for size in later) > 1:
        raise InputError(f"{path} has the shape {shape}; at most four axes are read.")
    if isinstance(image, nibabel.MGHImage):
        space = Space("mgh", path.suffix.lower(), grid, affine=image.affine)
    else:
        space = Space("nifti", ".nii.gz" if compressed else ".nii", grid, affine=image.affine)
        codes = [int(image.header.get(f"{form}_code", 0)) for form in ("sform", "qform")]
        space.details = {"code": codes[0] or codes[1] or 2}
    if len(space.shape) == 1:
        space.structure = _hemisphere(path)
    count, dtype = math.prod(later), np.result_type(image.get_data_dtype(), np.float32)
    if count == 1:
        return Image(path, space, 1, lambda _: np.asarray(image.dataobj, dtype))
    # With the file kept open, frames read in turn unpack it only once.
    stack: Any = nibabel.load(path, mmap=False, keep_file_open=True)

    def read(index: int) -> np.ndarray:
        return np.asarray(stack.dataobj[(..., *np.unravel_index(index, later))], dtype)

    return Image(path, space, count, read)


def load_gifti(path: Path) -> Any:
    """A GIFTI image, once the sizes that it claims are found to be within the limits."""
    import nibabel

    claimed = 0
    for tag in re.findall(rb"<DataArray\b[^>]*>", path.read_bytes()):
        claimed += 4 * math.prod(map(int, re.findall(rb"Dim\d\s*=\s*[\"'](\d+)", tag)))
    check_unpacked(path, claimed)
    return nibabel.GiftiImage.from_filename(path)


def _open_gifti(path: Path) -> Image:
    image = load_gifti(path)
    if image.get_arrays_from_intent("triangle"):
        raise InputError(f"{path} holds a mesh and no data on it; give it as data.mesh.")
    frames = [frame for array in image.darrays for frame in np.atleast_2d(array.data.T)]
    metas = [image.meta, *(array.meta for array in image.darrays)]
    named = [meta[key] for meta in metas if (key := "AnatomicalStructurePrimary") in meta]
    suffix = ".shape.gii" if path.name.lower().endswith(".shape.gii") else ".func.gii"
    space = Space("gifti", suffix, (len(frames[0]),))
    space.structure = named[0] if named else _hemisphere(path)
    return Image(path, space, len(frames), frames.__getitem__)


def _open_curv(path: Path) -> Image:
    from nibabel.freesurfer import read_morph_data

    vertices, faces = (int(count) for count in np.fromfile(path, ">u4", count=2, offset=3))
    check_stored(path, 15 + 4 * vertices, compressed=False)
    space = Space("curv", ".curv", (vertices,), structure=_hemisphere(path))
    space.details = {"faces": faces}
    return Image(path, space, 1, lambda _: read_morph_data(path))


def _open_picture(path: Path) -> Image:
    from PIL import Image as Pillow

    picture: Any = Pillow.open(
        io.BytesIO(path.read_bytes()), formats=["PNG", "TIFF", "JPEG", "BMP"]
    )
    count = getattr(picture, "n_frames", 1)
    check_count(path, picture.size, _MOST_PIXELS, "pixels")
    check_unpacked(path, count * math.prod(picture.size))
    plainer = {"1": "L", "LA": "L", "P": "RGB", "RGBA": "RGB", "CMYK": "RGB", "YCbCr": "RGB"}
    mode = plainer.get(picture.mode, picture.mode)
    grid = (picture.height, picture.width, *([3] if mode == "RGB" else []))
    suffix = path.suffix.lower() if ending(path) in (".tif", ".tiff") else ".png"
    space = Space("picture", suffix, grid, details={"top": 255 if mode in ("L", "RGB") else 65535})

    def read(index: int) -> np.ndarray:
        picture.seek(index)
        return np.asarray(picture if picture.mode == mode else picture.convert(mode))

    return Image(path, space, count, read)


_OPENERS: dict[str, Callable[[Path], Image]] = {
    **dict.fromkeys([".nii", ".hdr", ".img", ".mgh", ".mgz"], _open_volume),
    **dict.fromkeys([".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp"], _open_picture),
    ".gii": _open_gifti,
}
