"""All of a study's files, opened and matched row by row."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError, suggestion
from plicca.io.arrays import ARRAY_ENDINGS, ArrayFile
from plicca.io.cells import number
from plicca.io.columns import find, select, some
from plicca.io.ids import table_roster
from plicca.io.images import is_image, open_image
from plicca.io.joining import join
from plicca.io.layout import Layout
from plicca.io.limits import ending
from plicca.io.patterns import ID, PatternSource, as_pattern
from plicca.io.settings import DataSettings, listed
from plicca.io.sources import ArraySource, Source, StackSource, TableSource
from plicca.io.spaces import Space
from plicca.io.store import take
from plicca.io.table import Table
from plicca.io.tables import open_table, read_list, split_path
from plicca.io.targets import checked, side_by_side


class Files:
    """The X `tables`, the Y `sources`, and the `match` of their rows, in that order."""

    def __init__(self, settings: DataSettings, layout: Layout | None) -> None:
        settings.check()
        self.settings, self.layout = settings, layout
        self.sources = _open_sources(settings, layout)
        self.tables = [self._open_x(path) for path in listed(settings.x)]
        if not (self.tables or self.sources):
            raise InputError("No files are named; give data.x and data.y.")
        rosters = [table_roster(t, select(settings.x_id, t.names, None, None)) for t in self.tables]
        for k, roster in enumerate(rosters):
            # Without IDs, a subject whose covariates are all missing is saved as an empty row.
            if self.sources and not (roster.named or roster.likely):
                self.tables[k] = self.tables[k].with_empty_rows(self.sources[0].roster.n_rows)
                roster.n_rows = len(self.tables[k])
        if layout is None:
            self._check_names()
        rosters += [source.roster for source in self.sources]
        large = [len(self.tables) + k for k, source in enumerate(self.sources) if source.large]
        self.match = join(rosters, settings.groups, large[0] if large else None)

    def _open_x(self, path: str) -> Table:
        file, inner = split_path(path)
        shared = [s for s in self.sources if s.roster.source == str(file)]
        if inner is None and shared and isinstance(shared[0], TableSource) and not self._has_sheets:
            return shared[0].table
        keys = tuple(source.key for source in shared if isinstance(source, ArraySource))
        return open_table(path, self.settings, without=keys)

    @property
    def _has_sheets(self) -> bool:
        return any("::" in path for path in listed(self.settings.y))

    @property
    def x_names(self) -> list[str]:
        """The columns of all X tables."""
        return list(dict.fromkeys(name for table in self.tables for name in table.names))

    @property
    def x_place(self) -> str:
        """The X tables, for a message."""
        return " or ".join(str(table.path) for table in self.tables) or "data.x, which is not given"

    def _check_names(self) -> None:
        """Refuse a setting that names a column which no file has."""
        for option in ("x_id", "x_columns", "x_exclude", "confounds") if self.tables else ():
            select(getattr(self.settings, option), self.x_names, f"data.{option}", self.x_place)
        tables = [s.table for s in self.sources if isinstance(s, TableSource)]
        names = [name for table in tables for name in table.names]
        where = " or ".join(source.roster.source for source in self.sources)
        select(self.settings.categorical, self.x_names + names, "data.categorical", self.x_place)
        if not any(isinstance(source, PatternSource) for source in self.sources):
            for option in ("y_columns", "y_exclude") if self.sources else ():
                select(getattr(self.settings, option), names, f"data.{option}", where)
            arrays = [s.file for s in self.sources if isinstance(s, ArraySource)]
            names += [name for file in arrays if file.form != ".npy" for name in file.shapes]
            # A file without columns has no ID column, so the name of X's may stand for it.
            spare = [] if names else listed(self.settings.x_id)
            ids = [e for e in listed(self.settings.y_id) if not Path(e).expanduser().is_file()]
            select(ids if self.sources else [], names + spare, "data.y_id", where)

    @property
    def notes(self) -> list[str]:
        """What was decided while reading."""
        owners: list[Any] = [*self.tables, *self.sources, self.match]
        return list(dict.fromkeys(note for owner in owners for note in owner.notes))

    def labels(self, option: str) -> np.ndarray | None:
        """For each subject, its text in the column or array that the setting `option` names."""
        if not (given := listed(getattr(self.settings, option))):
            return None
        own = [find(given[0], table.names) for table in self.tables]
        columns = [t.labels(n) if n else None for t, n in zip(self.tables, own, strict=True)]
        columns += [source.labels(given[0]) for source in self.sources]
        for cells, rows, ids in zip(columns, self.match.rows, self.match.columns, strict=True):
            if cells is not None:
                # A subject's number is not missing because it equals a code.
                named = len(ids) == 1 and find(given[0], ids)
                return self.match.ids if named and len(set(cells)) == len(cells) else cells[rows]
        if self.layout is not None:
            return None
        known = self.x_names + [name for source in self.sources for name in _beside(source)]
        hint = suggestion(given[0], known) or f" There are {some(known)}."
        raise InputError(
            f"data.{option} names {given[0]!r}, which is no column of the files.{hint}"
        )

    def drop_unlabelled(self, *options: str) -> None:
        """Drop the subjects that have no value in the columns which these settings name."""
        for option in options:
            if (cells := self.labels(option)) is not None:
                self.match.keep(cells != "", f"no value of {getattr(self.settings, option)}")

    def groups(self) -> np.ndarray | None:
        """The labels of `data.groups`, or else the subject of each row if subjects repeat."""
        groups, subjects = self.labels("groups"), self.match.subjects
        if subjects is None:
            return groups
        if groups is None:
            self.match.notes.append("Rows that share an ID stay together in every split.")
            return subjects
        homes: dict[str, str] = {}
        for subject, group in zip(subjects, groups, strict=True):
            if homes.setdefault(subject, group) != group:
                raise InputError(
                    f"Subject {subject!r} has rows in two groups of data.groups, which a split "
                    "could part; give each subject one group."
                )
        return groups

    def read_y(
        self, reserved: Sequence[Collection[str]]
    ) -> tuple[Any, list[str] | None, list[Space]]:
        """Y, its names and its spaces, without the `reserved` columns of each source."""
        settings, first = self.settings, len(self.tables)
        options = ("groups", "blocks", "labels")
        used = [entry for option in options for entry in listed(getattr(settings, option))]
        parts, spaces, gaps = [], [], np.zeros(len(self.match.ids), dtype=bool)
        for k, source in enumerate(self.sources):
            taken = {*reserved[k], *self.match.columns[first + k]}
            taken |= set(select(used, _beside(source), None, None))
            values, space = source.read(self.match.rows[first + k], taken)
            where, new = source.roster.source, self.layout is not None
            values, space, own = checked(values, space, where, self.match.ids, settings, new=new)
            parts.append(values)
            spaces.append(space)
            gaps |= own
        if listed(settings.y_columns) + listed(settings.y_exclude) and all(
            space.kind != "table" for space in spaces
        ):
            raise InputError("data.y_columns and data.y_exclude are for tables; use data.mask.")
        if gaps.any() and settings.incomplete == "drop":
            self.match.keep(~gaps, "a gap in Y")
            parts = [take(part, np.flatnonzero(~gaps), settings) for part in parts]
        sources = [source.roster.source for source in self.sources]
        return *side_by_side(parts, spaces, sources, settings), spaces

    def listing(self, option: str, count: int) -> np.ndarray | None:
        """The texts of `data.times` or `data.nodes`: given, in an array beside Y, or in a file."""
        given = listed(getattr(self.settings, option))
        if len(given) != 1:
            return np.array(given, dtype=object) if given else None
        arrays = [source.file for source in self.sources if isinstance(source, ArraySource)]
        for file in arrays:
            if name := find(given[0], list(file.shapes)):
                return file.text(name)
        if Path(given[0]).expanduser().is_file():
            return read_list(given[0], count, f"data.{option}", self.settings)
        hint = suggestion(given[0], [name for file in arrays for name in file.shapes])
        raise InputError(f"data.{option} names {given[0]!r}, which is no array and no file.{hint}")

    def times(self, count: int) -> np.ndarray | None:
        """The numbers of `data.times`, of which a file should list `count`."""
        if self.layout is not None:
            return None if self.layout.times is None else np.array(self.layout.times)
        if (cells := self.listing("times", count)) is None:
            return None
        times = np.array([number(cell, self.settings.decimal) for cell in cells], dtype=np.float64)
        if not np.isfinite(times).all():
            raise InputError(f"data.times holds {cells[~np.isfinite(times)][0]!r}, not a time.")
        return times


def _beside(source: Source) -> list[str]:
    """The names of a source's columns or arrays."""
    if isinstance(source, TableSource):
        return source.table.names
    return list(source.file.shapes) if isinstance(source, ArraySource) else []


def without_files(settings: DataSettings) -> DataSettings:
    """The settings that hold for new subjects too."""
    y_id = [entry for entry in listed(settings.y_id) if not Path(entry).expanduser().is_file()]
    return replace(settings, x=None, y=None, y_id=y_id or None, mask=None, mesh=None, scratch=None)


def _open_sources(settings: DataSettings, layout: Layout | None) -> list[Source]:
    paths, keys, masks = (listed(entry) for entry in (settings.y, settings.key, settings.mask))
    if len(paths) == 1:
        paths *= max(len(keys), 1)
    for option, given in (("key", keys), ("mask", masks)):
        if paths and len(given) not in (0, 1, len(paths)):
            raise InputError(f"data.{option} needs one entry, or one for each of {some(paths)}.")
    sources = [
        _open_source(path, keys[k % len(keys)] if keys else None, settings)
        for k, path in enumerate(paths)
    ]
    for k, source in enumerate(sources):
        source.mask = masks[k % len(masks)] if masks else None
    if layout is not None and sources:
        if len(sources) != len(layout.spaces):
            raise InputError(
                f"data.y names {len(sources)} files or patterns, "
                f"but the model was fitted on {len(layout.spaces)}."
            )
        sources = _in_order_of(sources, layout.spaces)
        for source, space in zip(sources, layout.spaces, strict=True):
            source.known = space
    return sources


def _in_order_of(sources: list[Source], spaces: list[Space]) -> list[Source]:
    """Tables, such as two hemispheres, in the order in which their columns were fitted."""
    rest, ordered = list(sources), []
    for space in spaces:
        fits = [s for s in rest if space.names and set(space.names) <= set(_beside(s))]
        ordered.append((fits or rest)[0])
        rest.remove(ordered[-1])
    return ordered


def _open_source(entry: str, key: str | None, settings: DataSettings) -> Source:
    if ID in (pattern := as_pattern(entry)):
        return PatternSource(pattern, key, settings)
    path, inner = split_path(entry)
    if ending(path) in ARRAY_ENDINGS:
        return ArraySource(ArrayFile(path, settings), inner or key)
    if is_image(path):
        return StackSource(open_image(path), settings)
    return TableSource(open_table(entry, settings))
