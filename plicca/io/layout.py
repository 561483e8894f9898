"""How a study's files were laid out, to check new files and to write maps back."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from plicca.core.files import PathLike
from plicca.io.settings import DataSettings
from plicca.io.writing import write_table


@dataclass
class Layout:
    """`settings` are the study's, without its files; `y_shape` is the shape of one subject's Y."""

    settings: DataSettings
    y_shape: tuple[int, ...] = ()
    y_names: list[str] | None = None

    def save(self, folder: PathLike) -> None:
        """Write the layout into a run's folder."""
        (Path(folder) / "layout.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: PathLike) -> "Layout":
        """The layout that `save` wrote into `folder`."""
        saved = json.loads((Path(folder) / "layout.json").read_text())
        return cls(DataSettings(**saved["settings"]), tuple(saved["y_shape"]), saved["y_names"])

    def write_maps(
        self, maps: np.ndarray, stem: PathLike, names: Sequence[str] | None = None
    ) -> list[Path]:
        """Write `maps` (k, *y_shape) as `stem` plus the ending of the format that came in.

        Maps of another shape, such as connectivity made from series, are written as .npy.
        """
        table = pd.DataFrame(maps.reshape(len(maps), -1).T, index=self.y_names, columns=names)
        return [write_table(table, f"{stem}.csv", index=True)]
