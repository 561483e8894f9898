"""The Y files that hold all subjects at once: tables, arrays and stacked images."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.arrays import ArrayFile
from plicca.io.columns import find, freesurfer_totals, is_id_name, select, some
from plicca.io.ids import Roster, id_columns, index_columns, is_id, serial_numbers, table_roster
from plicca.io.images import Image
from plicca.io.limits import ending
from plicca.io.masks import masked
from plicca.io.settings import DataSettings, listed
from plicca.io.spaces import Space
from plicca.io.store import gather, is_large, take
from plicca.io.table import Table
from plicca.io.tables import read_list


class Source:
    """One entry of `data.y`. Its roster is known at once; its values are read after the join.

    `known` is its space in an earlier study, if new subjects are read, and `mask` its mask's file.
    """

    roster: Roster
    known: Space | None = None
    mask: str | None = None
    large = False

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.notes: list[str] = []

    def read(self, rows: np.ndarray, reserved: Collection[str]) -> tuple[Any, Space]:
        """The values of `rows` and their space. `reserved` columns serve another purpose."""
        raise NotImplementedError

    def labels(self, name: str) -> np.ndarray | None:
        """The column or array `name` beside the values, if there is one."""
        return None

    def settled(self, space: Space, path: object) -> Space:
        """`space` with its mask, or the earlier study's if the two agree."""
        if self.known is None:
            return masked(space, self.mask, path, self.settings)
        # Rows may be times, whose number is for the model to judge.
        plain = self.known.kind == space.kind == "array" and self.known.mask is None
        if plain and self.known.grid[-1] == space.grid[-1] and len(space.grid) <= 2:
            return space
        self.known.require_same(space, path, "the files that the model was fitted on")
        return self.known

    def _listed_ids(self, source: str, count: int) -> Roster:
        """The roster of a file without IDs of its own, which `data.y_id` may list in another."""
        roster = Roster(source, count)
        for entry in listed(self.settings.y_id):
            if Path(entry).expanduser().is_file() or ending(entry) in (".txt", ".csv", ".tsv"):
                roster.named[Path(entry).name] = read_list(entry, count, "data.y_id", self.settings)
        return roster


class TableSource(Source):
    """A table with a row for each subject."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.settings)
        self.table, self.notes = table, table.notes
        named = select(self.settings.y_id, table.names, None, None)
        self.roster = table_roster(table, named) if named else self._own_or_listed_ids()

    def _own_or_listed_ids(self) -> Roster:
        roster = self._listed_ids(str(self.table.path), len(self.table))
        same = select(self.settings.x_id, self.table.names, None, None)
        return roster if roster.named else table_roster(self.table, same)

    def labels(self, name: str) -> np.ndarray | None:
        column = find(name, self.table.names)
        return None if column is None else self.table.labels(column)

    def read(self, rows: np.ndarray, reserved: Collection[str]) -> tuple[Any, Space]:
        table = self.table.take(rows)
        if self.known is not None and self.known.names and table.header is not None:
            names = select_exactly(table, self.known.names)
        else:
            names = measured_columns(table, reserved, self.notes, whole=self.table)
        values = table.numbers(names)
        empty = np.isnan(values[0])
        empty[empty] = np.isnan(values[:, empty]).all(axis=0)
        if empty.any() and not empty.all() and self.known is None and table.header is not None:
            self.notes.append(f"Y leaves out empty columns: {some(np.array(names)[empty])}.")
            values, names = values[:, ~empty], np.array(names)[~empty].tolist()
        suffix = ".tsv" if ending(table.path) == ".tsv" else ".csv"
        named = (self.known.names if self.known else names) if table.header is not None else None
        space = self.settled(Space("table", suffix, (len(names),), named), table.path)
        return (values if space.mask is None else values[:, space.mask]), space


def select_exactly(table: Table, names: list[str]) -> list[str]:
    """The table's spelling of the columns that a model was fitted on."""
    found = [name if name in table.position else find(name, table.names) for name in names]
    if absent := [name for name, own in zip(names, found, strict=True) if own is None]:
        raise InputError(f"{table.path} lacks columns that the model needs: {some(absent)}.")
    return [own for own in found if own is not None]


def measured_columns(
    table: Table, reserved: Collection[str], notes: list[str], whole: Table | None = None
) -> list[str]:
    """The columns of Y: those of `data.y_columns`, or else all that hold measurements."""
    settings, whole = table.settings, whole or table
    chosen = select(settings.y_columns, table.names, None, None)
    left_out = {*select(settings.y_exclude, table.names, None, None), *reserved}
    if settings.y_columns is None:
        left_out |= {*index_columns(whole)}
        others = [*id_columns(whole), *serial_numbers(whole), *freesurfer_totals(table.names)]
        worded = [name for j in table.texts if (name := table.names[j]) not in left_out]
        others += [name for name in worded if not table.holds_numbers(name)]
        if others := [name for name in dict.fromkeys(others) if name not in left_out]:
            notes.append(f"Y leaves out IDs, text and totals in {table.path.name}: {some(others)}.")
        chosen, left_out = table.names, {*left_out, *others}
    if not (names := [name for name in chosen if name not in left_out]):
        raise InputError(f"{table.path} has no column of numbers left for Y; see data.y_columns.")
    return names


class ArraySource(Source):
    """An array with subjects along one axis, and perhaps arrays of IDs and labels beside it."""

    def __init__(self, file: ArrayFile, key: str | None) -> None:
        super().__init__(file.settings)
        self.file, self.key = file, file.choose(key)
        self.values = file.numbers(self.key)
        if not isinstance(self.values, list):
            axis, shape = self.settings.subject_axis, self.values.shape
            if not -len(shape) <= axis < len(shape):
                raise InputError(f"data.subject_axis is {axis}, but {file.path} has shape {shape}.")
            self.values = np.moveaxis(self.values, axis, 0) if axis else self.values
            self.large = is_large(self.values.nbytes)
        self.roster = self._listed_ids(str(file.path), len(self.values))
        for name in select(self.settings.y_id, list(file.shapes), None, None):
            if (ids := self.labels(name)) is None:
                raise InputError(
                    f"data.y_id names {name!r} of shape {file.shapes[name]}, but {file.path} has "
                    f"{len(self.values)} subjects along data.subject_axis."
                )
            self.roster.named[name] = ids
        if not self.roster.named:
            self._find_ids()

    def _find_ids(self) -> None:
        for name in self.file.shapes:
            by_name = is_id_name(name.removesuffix("s")) and name != self.key
            worded = name not in self.file.numeric and name not in self.file.pickled
            if (by_name or worded) and name != self.key and (ids := self.labels(name)) is not None:
                if by_name and is_id(name.removesuffix("s"), ids):
                    self.roster.likely[name] = ids
                elif len(set(ids)) == len(ids):
                    self.roster.possible[name] = ids

    def labels(self, name: str) -> np.ndarray | None:
        own = find(name, list(self.file.shapes))
        if own is None or self.file.shapes[own] not in ((len(self.values),), (len(self.values), 1)):
            return None
        return self.file.text(own)

    def read(self, rows: np.ndarray, reserved: Collection[str]) -> tuple[Any, Space]:
        path, values = self.file.path, self.values
        if isinstance(values, list):
            if any(part.shape[1:] != values[0].shape[1:] for part in values):
                raise InputError(f"The matrices in {path} differ in their number of columns.")
            space = self.settled(Space("array", ".npy", values[0].shape[1:]), path)
            return gather((values[row] for row in rows), len(rows), self.settings), space
        grid = values.shape[1:] or (1,)
        space = self.settled(Space("array", ".npy", grid), path)
        if space.mask is not None:
            picked = (space.pick(values[row]) for row in rows)
            return gather(picked, len(rows), self.settings), space
        if self.large and not values.flags.c_contiguous:
            return gather((values[row] for row in rows), len(rows), self.settings), space
        values = take(values, rows, self.settings).reshape(len(rows), *grid)
        if self.large:
            return values, space
        return values.astype(np.result_type(values.dtype, np.float32), copy=False), space


class StackSource(Source):
    """An imaging file with one frame for each subject."""

    def __init__(self, image: Image, settings: DataSettings) -> None:
        super().__init__(settings)
        self.image = image
        self.large = is_large(4 * image.count * int(np.prod(image.space.grid)))
        self.roster = self._listed_ids(str(image.path), image.count)

    def read(self, rows: np.ndarray, reserved: Collection[str]) -> tuple[Any, Space]:
        space = self.settled(replace(self.image.space), self.image.path)
        # A compressed file is read quickly only from front to back.
        frames = (space.pick(self.image.frame(int(row))) for row in np.sort(rows))
        values = gather(frames, len(rows), self.settings)
        return take(values, np.argsort(np.argsort(rows)), self.settings), space
