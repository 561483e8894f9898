"""How a study's files were laid out, to check new files and to write maps back."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plicca.core.errors import InputError
from plicca.core.files import PathLike, atomic
from plicca.io.arrays import ArrayFile
from plicca.io.limits import reading
from plicca.io.maps import write_in_space, write_npy
from plicca.io.settings import DataSettings
from plicca.io.spaces import Space
from plicca.io.writing import write_table

LAYOUT_FILE = "layout.npz"
_FORMAT_VERSION = 1
_ARRAYS = ("affine", "mask", "blank")
_SIDES = {"CortexLeft": "lh", "CortexRight": "rh"}


@dataclass
class Layout:
    """What a study's files looked like. It holds no subject's ID or values.

    Attributes:
        settings: The study's settings without its files, to be completed with new ones.
        y_shape: The shape of one subject's Y; -1 stands for a length that varies.
        y_names: The names along the last axis of Y.
        spaces: One for each Y file or pattern.
        x_columns, confounds: For each column in order, whether it is categorical.
        times: The grid of curves.
    """

    settings: DataSettings
    y_shape: tuple[int, ...] = ()
    y_names: list[str] | None = None
    spaces: list[Space] = field(default_factory=list)
    x_columns: dict[str, bool] = field(default_factory=dict)
    confounds: dict[str, bool] = field(default_factory=dict)
    times: list[float] | None = None

    def save(self, folder: PathLike) -> None:
        """Write the layout into a run's folder, atomically."""
        arrays: dict[str, Any] = {
            f"{name}_{index}": getattr(space, name)
            for index, space in enumerate(self.spaces)
            for name in _ARRAYS
            if getattr(space, name) is not None
        }
        spaces = [{k: v for k, v in vars(s).items() if k not in _ARRAYS} for s in self.spaces]
        tree = vars(self) | {"settings": vars(self.settings), "spaces": spaces}
        text = json.dumps({"format_version": _FORMAT_VERSION, "layout": tree}, default=_plain)
        with atomic(Path(folder) / LAYOUT_FILE) as partial:
            np.savez_compressed(partial, json=np.frombuffer(text.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, folder: PathLike) -> "Layout":
        """The layout that `save` wrote into `folder`."""
        path = Path(folder) / LAYOUT_FILE
        if not path.is_file():
            raise InputError(f"{folder} holds no {LAYOUT_FILE}; name the folder of a run on files.")
        file = ArrayFile(path, DataSettings())
        with reading(path, "a run's layout"):
            saved = json.loads(file.load("json").tobytes())
            if saved["format_version"] != _FORMAT_VERSION:
                raise InputError(f"{path} has format {saved['format_version']!r}; upgrade plicca.")
            layout = cls(**saved["layout"])
            known = {setting.name for setting in fields(DataSettings)}
            settings = saved["layout"]["settings"]
            layout.settings = DataSettings(**{k: v for k, v in settings.items() if k in known})
            layout.y_shape, layout.spaces = tuple(layout.y_shape), []
            for index, plain in enumerate(saved["layout"]["spaces"]):
                stored = [name for name in _ARRAYS if f"{name}_{index}" in file.shapes]
                arrays = {name: file.load(f"{name}_{index}") for name in stored}
                layout.spaces.append(Space(**plain | arrays | {"grid": tuple(plain["grid"])}))
        return layout

    def on_grids(self, maps: np.ndarray) -> list[np.ndarray] | None:
        """`maps` (k, ...) as one (k, *grid) for each Y file, with zeros outside its mask.

        None where the maps have another size than one frame of the files.
        """
        sizes = [math.prod(space.shape) for space in self.spaces]
        flat = maps.reshape(len(maps), -1)
        if flat.shape[1] != sum(sizes):
            return None
        parts = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
        return [space.spread(part) for space, part in zip(self.spaces, parts, strict=True)]

    def write_maps(
        self,
        maps: np.ndarray,
        stem: PathLike,
        names: Sequence[str] | None = None,
        *,
        signed: bool | None = None,
    ) -> list[Path]:
        """Write `maps` (k, *y_shape) as `stem` plus the ending of the format that came in.

        Maps of another shape, such as connectivity made from series, are written as .npy. In
        PNG, `signed` maps such as loadings are scaled about mid-grey, and others keep the pixels'
        units; by default the values decide.
        """
        maps = np.asarray(maps)
        if not len(maps):
            return []
        names = [f"map_{k + 1}" for k in range(len(maps))] if names is None else list(names)
        if len(names) != len(maps):
            raise InputError(f"There are {len(maps)} maps but {len(names)} names.")
        parts = self.on_grids(maps)
        if parts is None or all(
            space.kind == "array" and space.mask is None for space in self.spaces
        ):
            return write_npy(maps, str(stem))
        if all(space.kind == "table" and len(space.grid) == 1 for space in self.spaces):
            flat = maps.reshape(len(maps), -1)
            labels = [name for space in self.spaces for name in space.names or ()]
            rows = pd.Index(self.y_names or labels or range(flat.shape[1]), name="name")
            table = pd.DataFrame(flat.T, index=rows, columns=names)
            return [write_table(table, f"{stem}{self.spaces[0].suffix}", index=True)]
        return [
            path
            for space, part, tag in zip(self.spaces, parts, self._tags(), strict=True)
            for path in write_in_space(space, part, f"{stem}{tag}", names, signed)
        ]

    def _tags(self) -> list[str]:
        """What tells the files of several spaces apart."""
        if len(self.spaces) == 1:
            return [""]
        sides = [_SIDES.get(space.structure or "") for space in self.spaces]
        distinct = None not in sides and len(set(sides)) == len(sides)
        return [f"_{side if distinct else index + 1}" for index, side in enumerate(sides)]


def _plain(value: Any) -> Any:
    """A setting of any kind, such as a path or a config's list, as JSON can hold it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, Sequence) else str(value)
