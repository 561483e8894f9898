"""Masks of voxels or vertices."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from plicca.core.errors import InputError
from plicca.io.arrays import ARRAY_ENDINGS, ArrayFile
from plicca.io.images import is_image, open_image
from plicca.io.limits import ending, reading
from plicca.io.settings import DataSettings
from plicca.io.spaces import Space
from plicca.io.tables import open_table, split_path


def masked(space: Space, mask: str | None, data: object, settings: DataSettings) -> Space:
    """`space`, which is that of the file `data`, with the non-zero entries of the file `mask`."""
    if mask is None:
        return space
    path, key = split_path(mask)
    if ending(path) == ".label":
        values, own = _label(path, space), space
    elif is_image(path):
        image = open_image(path)
        if image.count > 1:
            raise InputError(f"The mask {path} has {image.count} frames; it must have one.")
        values, own = image.frame(0), image.space
    else:
        if ending(path) in ARRAY_ENDINGS:
            file = ArrayFile(path, settings)
            values = np.asarray(file.numbers(file.choose(key, f"{path.name}::NAME")))
        else:
            table = open_table(path, replace(settings, header=False, missing=[]))
            values = table.numbers(table.names)
        own = Space("array", "", values.shape)
    space.require_same(own, f"The mask {path}", data)
    used = (np.nan_to_num(values) != 0).reshape(space.grid)
    if not used.any():
        raise InputError(f"The mask {path} is zero everywhere.")
    return replace(space, mask=used)


def _label(path: Path, space: Space) -> np.ndarray:
    from nibabel.freesurfer import read_label

    with reading(path, f"a FreeSurfer label on the grid {space.grid}"):
        used = np.zeros(space.grid).ravel()
        used[read_label(path)] = 1
    return used
