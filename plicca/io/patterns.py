"""One file for each subject, found by a pattern with {id}."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.arrays import ARRAY_ENDINGS, ArrayFile
from plicca.io.cells import clean
from plicca.io.columns import select
from plicca.io.delimited import read_text
from plicca.io.ids import Roster, natural_order
from plicca.io.images import is_image, open_image
from plicca.io.limits import MOST_CELLS, check_count, ending, existing, reading
from plicca.io.parsing import MOST_THREADS
from plicca.io.settings import DataSettings
from plicca.io.sources import Source, measured_columns
from plicca.io.spaces import Space
from plicca.io.store import gather
from plicca.io.tables import open_table

ID = "{id}"
_TIME_COLUMNS = {"time", "t", "tr", "frame", "volume", "timepoint", "time_s"}
_UNPACKED_IN_THREADS = (".gz", ".mgz", ".gii", ".npz", ".png")
_WORTH_A_THREAD = 50_000
# A subject's space, and what reads its values once the mask is settled.
Opened = tuple[Space, Callable[[Space], np.ndarray]]


class PatternSource(Source):
    """Each subject's image, array or time series in a file of its own."""

    def __init__(self, pattern: str, key: str | None, settings: DataSettings) -> None:
        super().__init__(settings)
        pattern, _, inner = pattern.partition("::")
        self.key = inner or key
        ids, self.paths = _matches(str(Path(pattern).expanduser()))
        if not ids:
            raise InputError(f"No file matches the pattern {pattern}.")
        self.roster = Roster(pattern, len(ids), {ID: np.array(ids, dtype=object)})

    def read(self, rows: np.ndarray, reserved: Collection[str]) -> tuple[Any, Space]:
        paths = [self.paths[row] for row in rows]
        own, values = self._open(paths[0], self.notes)
        if self.known is not None and _in_other_order(own, self.known):
            own, first = replace(own, names=self.known.names), None
        else:
            first = values
        space = self.settled(own, paths[0])
        if own.details.get("header") is False:
            self.settings = replace(self.settings, header=False)
        leading = self._values(paths[0], space, paths[0]) if first is None else first(space)

        def read_like_first(path: Path) -> np.ndarray:
            values = self._values(path, space, paths[0])
            series = leading.ndim == values.ndim == 2 and leading.shape[1] == values.shape[1]
            if values.shape != leading.shape and not series:
                raise InputError(
                    f"{path} holds values of shape {values.shape}, "
                    f"but {paths[0]} holds {leading.shape}."
                )
            return values

        gathered = gather(
            chain([leading], _each(read_like_first, paths[1:])), len(paths), self.settings
        )
        if isinstance(gathered, list):
            odd = next(i for i, series in enumerate(gathered) if len(series) != len(leading))
            self.notes.append(
                f"The series differ in length: {paths[0]} has {len(leading)} rows, "
                f"and {paths[odd]} has {len(gathered[odd])}."
            )
        return gathered, space

    def _values(self, path: Path, space: Space, reference: Path) -> np.ndarray:
        own, values = self._open(path, [])
        if not _in_other_order(own, space):
            space.require_same(own, path, reference)
            return values(space)
        position = {name: j for j, name in enumerate(own.names or ())}
        return values(space)[..., [position[name] for name in space.names or ()]]

    def _open(self, path: Path, notes: list[str]) -> Opened:
        existing(path)
        if ending(path) in ARRAY_ENDINGS:
            file = ArrayFile(path, self.settings)
            array = np.array(file.numbers(file.choose(self.key)))
            series = array.ndim == 2 and 1 not in array.shape and not self._is_masked
            # The rows of a matrix may be times, whose number may differ between subjects.
            grid = array.shape[1:] if series else array.shape
            return Space(
                "array", ".npy", grid
            ), lambda space: array if series else space.pick(array)
        if is_image(path):
            image = open_image(path)

            def frames(space: Space) -> np.ndarray:
                if image.count == 1:
                    return space.pick(image.frame(0))
                check_count(path, (image.count, *space.shape), MOST_CELLS, "values")
                return np.stack([space.pick(image.frame(t)).ravel() for t in range(image.count)])

            return image.space, frames
        names, values, details = (
            (*_freesurfer_stats(path, self.key, self.settings), {})
            if ending(path) == ".stats"
            else _subject_table(path, self.settings, notes)
        )
        space = Space("table", ".csv", values.shape[-1:], names, details=details)
        return space, lambda space: values if space.mask is None else values[..., space.mask]

    @property
    def _is_masked(self) -> bool:
        return self.mask is not None or (self.known is not None and self.known.mask is not None)


def as_pattern(entry: str) -> str:
    """`entry` with {id} put in, if it is a folder of like files or has a single *."""
    path = Path(entry).expanduser()
    if ID in entry or not path.is_dir():
        return entry.replace("*", ID) if _has_one_star(entry) else entry
    forms: dict[str, list[str]] = {}
    for file in path.glob("[!.]*"):
        if file.suffix != ".json" and file.is_file():
            forms.setdefault(file.suffix, []).append(file.name)
    names = max(forms.values(), key=len, default=[])
    # What all names end with, from a separator on, such as _gm.nii.gz.
    common = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    tail = re.search(r"[._].+", common)
    return str(path / (ID + tail[0])) if tail and len(names) > 1 else entry


def _has_one_star(entry: str) -> bool:
    return ID not in entry and entry.count("*") == 1


def _in_other_order(own: Space, space: Space) -> bool:
    """Whether a table has the same columns in another order, and can be put in order."""
    movable = own.kind == "table" and space.mask is None and not own.details.get("square")
    ours, theirs = own.names or [], space.names or []
    return movable and ours != theirs and sorted(ours) == sorted(theirs)


def _matches(pattern: str) -> tuple[list[str], list[Path]]:
    """The IDs and paths of the files that match. Beside {id}, only * is special."""
    pieces = re.split(r"(\{id\}|\*+)", pattern)
    wildcard = "".join("*" if i % 2 else glob.escape(piece) for i, piece in enumerate(pieces))
    within_name = rf"[^/{re.escape(os.sep)}]"
    expression = ""
    for index, piece in enumerate(pieces):
        if piece == ID:
            expression += "(?P=id)" if ID in pieces[:index] else rf"(?P<id>{within_name}+?)"
        else:
            expression += f"{within_name}*" if index % 2 else re.escape(piece)
    paths = sorted(glob.glob(wildcard), key=natural_order)  # noqa: PTH207
    found = [match for path in paths if (match := re.fullmatch(expression, path))]
    return [clean(match["id"]) for match in found], [Path(match[0]) for match in found]


def _each(read: Callable[[Path], np.ndarray], paths: list[Path]) -> Iterator[np.ndarray]:
    """`read` of each path in turn. Unpacking frees the interpreter, so threads share it."""
    # Handing small files to threads costs more than it saves.
    packed = paths and paths[0].suffix.lower() in _UNPACKED_IN_THREADS
    if not (packed and paths[0].stat().st_size > _WORTH_A_THREAD):
        yield from map(read, paths)
        return
    with ThreadPoolExecutor(MOST_THREADS) as pool:
        for start in range(0, len(paths), 4 * MOST_THREADS):
            yield from pool.map(read, paths[start : start + 4 * MOST_THREADS])


def _subject_table(
    path: Path, settings: DataSettings, notes: list[str]
) -> tuple[list[str] | None, np.ndarray, dict[str, Any]]:
    """Names and values of a table of times by regions, or of one value for each region."""
    table = open_table(path, settings)
    times = [name for name in table.names[:2] if name.casefold() in _TIME_COLUMNS]
    columns = measured_columns(table, times, notes)
    values = table.numbers(columns)
    names = None if table.header is None else columns
    details = {"header": table.header is not None}
    if len(table) == 1:
        return names, values[0], details
    if len(columns) == 1:
        first = table.names[0]
        labelled = first not in columns and not table.holds_numbers(first)
        return table.text(first).tolist() if labelled else None, values[:, 0], details
    return names, values, details | {"square": len(table) == len(columns)}


def _freesurfer_stats(
    path: Path, measure: str | None, settings: DataSettings
) -> tuple[list[str], np.ndarray]:
    """One measure for each structure of a subject's aparc.stats or aseg.stats."""
    with reading(path, "a FreeSurfer stats file"):
        lines = [line.split() for line in read_text(path, settings).splitlines() if line.strip()]
        header = next(line[2:] for line in lines if line[:2] == ["#", "ColHeaders"])
        default = "ThickAvg" if "ThickAvg" in header else "Volume_mm3"
        column = select(measure or default, header, "data.key", path)[0]
        rows = [dict(zip(header, line, strict=True)) for line in lines if line[0][0] != "#"]
        side = path.name[:2] + "_" if path.name.startswith(("lh.", "rh.")) else ""
        names = [side + row["StructName"] for row in rows]
        return names, np.array([row[column] for row in rows], dtype=np.float64)
