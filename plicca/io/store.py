"""Gathering subjects' arrays in memory or, beyond a size, on disk."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.limits import GIB
from plicca.io.settings import DataSettings

MOST_BYTES_IN_MEMORY = GIB // 2


def is_large(n_bytes: int) -> bool:
    """Whether an array of this size is kept on disk."""
    return n_bytes > MOST_BYTES_IN_MEMORY


@contextmanager
def scratch_as_default(folder: str | None) -> Iterator[None]:
    """Put all temporary files in `folder` for a while, if one is given."""
    usual, tempfile.tempdir = tempfile.tempdir, folder or tempfile.tempdir
    try:
        yield
    finally:
        tempfile.tempdir = usual


@contextmanager
def scratch_file(settings: DataSettings, n_bytes: int) -> Iterator[IO[bytes]]:
    """A file without a name, which lasts as long as an array maps it, even after a crash."""
    folder = settings.scratch or tempfile.gettempdir()
    remedy = "set data.scratch or TMPDIR to a folder with more room, or use data.mask"
    try:
        if n_bytes > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"Y needs {n_bytes / GIB:.1f} GiB, beyond the limit of the {free / GIB:.1f} GiB "
                f"that are free in {folder}; {remedy}."
            )
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot keep Y in {folder} ({error.strerror}); {remedy}.") from None


def gather(arrays: Iterable[np.ndarray], count: int, settings: DataSettings) -> Any:
    """`count` arrays as one (count, ...) of floats, or as a list if their lengths differ."""
    rest = iter(arrays)
    first = next(rest)
    dtype = np.result_type(first.dtype, np.float32)
    expected = count * first.size * dtype.itemsize
    if not is_large(expected):
        stack = np.empty((count, *first.shape), dtype)
        for row, part in enumerate(chain([first], rest)):
            if part.shape != first.shape:
                return [*stack[:row], *(np.array(later, dtype) for later in chain([part], rest))]
            stack[row] = part
        return stack
    shapes = []
    with scratch_file(settings, expected) as file:
        for part in chain([first], rest):
            file.write(np.ascontiguousarray(part, dtype=dtype).data)
            shapes.append(part.shape)
        file.flush()
        flat = np.memmap(file, dtype, "r+")
    if len(set(shapes)) == 1:
        return flat.reshape(count, *first.shape)
    pieces = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def take(values: Any, rows: np.ndarray, settings: DataSettings) -> Any:
    """These rows of an array or list. A run of neighbouring rows is not copied."""
    if isinstance(values, list):
        return [values[row] for row in rows]
    if (np.diff(rows) == 1).all():
        return values[rows[0] : rows[-1] + 1]
    if is_large(len(rows) * values[0].nbytes):
        return gather((values[row] for row in rows), len(rows), settings)
    return np.asarray(values[rows])
