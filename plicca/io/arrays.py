"""Arrays in .npy, .npz and .mat files. Nothing is ever unpickled."""

import math
import shutil
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from plicca.core.errors import InputError, suggestion
from plicca.io.cells import spelled
from plicca.io.columns import find, some
from plicca.io.limits import check_stored, check_unpacked, ending, reading
from plicca.io.settings import DataSettings
from plicca.io.store import is_large, scratch_file
from plicca.io.table import clean_cells

ARRAY_ENDINGS = (".npy", ".npz", ".mat")
_MATLAB_BYTES = {"double": 8, "int64": 8, "uint64": 8, "single": 4, "int32": 4, "uint32": 4}
_MATLAB_BYTES |= {"int16": 2, "uint16": 2, "int8": 1, "uint8": 1, "logical": 1}


class ArrayFile:
    """The named arrays of a file, each read when it is asked for."""

    def __init__(self, path: Path, settings: DataSettings) -> None:
        self.path, self.settings, self.form = path, settings, ending(path)
        self.shapes: dict[str, tuple[int, ...]] = {}
        # The bytes of one entry, and the arrays that hold real numbers.
        self._itemsize: dict[str, int] = {}
        self.numeric: list[str] = []
        self.pickled: list[str] = []
        with reading(path, f"a {self.form} file"):
            if self.form == ".mat":
                self._list_matlab()
            elif self.form == ".npz":
                with zipfile.ZipFile(path) as archive:
                    for member in archive.namelist():
                        if member.endswith(".npy"):
                            with archive.open(member) as stored:
                                self._list_numpy(member.removesuffix(".npy"), stored)
            else:
                with path.open("rb") as stored:
                    self._list_numpy("x", stored)

    def _list_numpy(self, name: str, stored: IO[bytes]) -> None:
        form = np.lib.format
        first = form.read_magic(stored) == (1, 0)
        shape, _, dtype = (form.read_array_header_1_0 if first else form.read_array_header_2_0)(
            stored
        )
        self.shapes[name], self._itemsize[name] = shape, max(dtype.itemsize, 1)
        if dtype.kind in "biuf":
            self.numeric.append(name)
        if dtype.hasobject:
            self.pickled.append(name)

    def _list_matlab(self) -> None:
        from scipy.io import matlab

        if matlab.matfile_version(self.path)[0] == 2:
            raise InputError(f"{self.path} is in MATLAB's format 7.3; save it again with '-v7'.")
        for name, shape, kind in matlab.whosmat(self.path):
            vector = len(shape) == 2 and 1 in shape
            self.shapes[name] = (math.prod(shape),) if vector else tuple(shape)
            self._itemsize[name] = _MATLAB_BYTES.get(kind, 8)
            if kind in _MATLAB_BYTES:
                self.numeric.append(name)

    def choose(self, key: str | None, option: str = "data.key") -> str:
        """The array that `key` names; without one, the only array that can be the data."""
        names = list(self.shapes)
        if key is not None and self.form != ".npy":
            if name := find(key, names):
                return name
            hint = suggestion(key, names) or f" It holds {some(names)}."
            raise InputError(f"{option} names {key!r}, which is no array in {self.path}.{hint}")
        wide = [name for name in self.numeric if len(self.shapes[name]) > 1]
        for options in (names, wide, self.numeric, [name for name in wide if name in "yY"]):
            if len(options) == 1:
                return options[0]
        raise InputError(f"{self.path} holds the arrays {some(names)}; name one with {option}.")

    def load(self, name: str) -> np.ndarray:
        """One array; memory-mapped if it is large."""
        if name in self.pickled:
            raise InputError(
                f"{self.path} holds pickled objects ({name!r}), which could run code; "
                "save plain numbers, and text with astype(str)."
            )
        size = math.prod(self.shapes[name]) * self._itemsize[name]
        with reading(self.path, f"a {self.form} file"):
            check_stored(self.path, size, compressed=self.form != ".npy")
            if self.form == ".npy":
                return np.load(self.path, mmap_mode="r" if is_large(size) else None)
            check_unpacked(self.path, size)
            if self.form == ".mat":
                from scipy.io import loadmat

                array = loadmat(self.path, variable_names=[name])[name]
                return array.ravel() if len(self.shapes[name]) == 1 else array
            with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as stored:
                return self._unpack(stored) if is_large(size) else np.lib.format.read_array(stored)

    def _unpack(self, stored: IO[bytes]) -> np.ndarray:
        first = np.lib.format.read_magic(stored) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(stored)
        with scratch_file(self.settings, math.prod(shape) * dtype.itemsize) as spill:
            shutil.copyfileobj(stored, spill, 2**22)
            spill.flush()
            return np.memmap(spill, dtype, "r", shape=shape, order="F" if fortran else "C")

    def numbers(self, name: str) -> Any:
        """One array of real numbers, or the list of matrices in a MATLAB cell array."""
        array = self.load(name)
        parts = list(array) if array.dtype == object and array.ndim == 1 else [array]
        for part in parts:
            if not isinstance(part, np.ndarray) or part.dtype.kind not in "biuf":
                raise InputError(f"{self.path} must hold real numbers, but {name!r} does not.")
            if not (part.size and part.ndim):
                raise InputError(f"{self.path} holds an array of shape {part.shape}, not data.")
        return parts if array.dtype == object else array

    def text(self, name: str) -> np.ndarray:
        """One vector as text, with "" for gaps."""
        # MATLAB wraps each entry of a cell array in an array of its own.
        entries = [next(iter(np.ravel(entry)), "") for entry in self.load(name).ravel()]
        with reading(self.path, "text"):
            return clean_cells([spelled(e) if isinstance(e, np.floating) else e for e in entries])
