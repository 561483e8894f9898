"""Matching the rows of several files by ID."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, permutations, product

import numpy as np

from plicca.core.errors import InputError
from plicca.io.columns import is_subject_name, some
from plicca.io.ids import ENOUGH_ROWS, Roster, natural_order

_PARTS = "|"
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")


def _without_prefix(text: str) -> str:
    return text.casefold().removeprefix("sub-")


def _without_zeros(text: str) -> str:
    return _LEADING_ZEROS.sub("", _without_prefix(text))


# From strict to loose. A looser spelling is used only where it confuses no two IDs of a file.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "letter case and 'sub-'": _without_prefix,
    "letter case, 'sub-' and leading zeros": _without_zeros,
}


@dataclass
class Match:
    """Subject i is `ids[i]`, and row `rows[f][i]` of file f, whose ID columns are `columns[f]`.

    `subjects` says whose each row is, where a subject has several.
    """

    ids: np.ndarray
    rows: list[np.ndarray]
    columns: list[list[str]]
    subjects: np.ndarray | None = None
    dropped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def keep(self, kept: np.ndarray, reason: str) -> None:
        """Drop the subjects at which `kept` is false."""
        if not kept.any():
            raise InputError(f"No subject is left, for each has {reason}.")
        self.dropped += [(name, reason) for name in self.ids[~kept]]
        self.ids, self.rows = self.ids[kept], [rows[kept] for rows in self.rows]
        self.subjects = None if self.subjects is None else self.subjects[kept]


def join(rosters: Sequence[Roster], groups: str | None, lead: int | None) -> Match:
    """The subjects that all files share, sorted by ID or in the order of file `lead`.

    An ID may be repeated only if it is the column of `groups` and all files list the same rows.
    """
    chosen = _choose_columns(rosters)
    notes = _add_shuffled_numbers(rosters, chosen)
    columns = [list(parts) for parts in chosen]
    ids = [_compose(list(parts.values())) if parts else None for parts in chosen]
    known = [cells for cells in ids if cells is not None]
    grouped = str(groups).casefold() in {name.casefold() for parts in chosen for name in parts}
    spelling, keys = _spell(known)
    aligned = all(np.array_equal(keys[0], other) for other in keys[1:])
    if (
        len(known) < len(rosters)
        or len(rosters) == 1
        or (aligned and grouped and _repeats(keys[0]))
    ):
        match = _by_position(rosters, ids, columns, aligned, grouped)
    else:
        match = _by_id(rosters, known, keys, columns, lead)
    match.notes += notes
    if spelling:
        match.notes.append(f"IDs were matched without regard to {spelling}.")
    for parts, rows in zip(chosen, match.rows, strict=True):
        if len(parts) > 1:
            subjects = max(parts.values(), key=lambda cells: len(set(cells)))[rows]
            match.subjects = subjects if _repeats(subjects) else None
    return match


def _compose(parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    joined = [_PARTS.join(cells) if all(cells) else "" for cells in zip(*parts, strict=True)]
    return np.array(joined, dtype=object)


def _repeats(ids: np.ndarray) -> list[str]:
    return [name for name, count in Counter(ids).items() if count > 1 and name]


@dataclass
class _Option:
    """One way to identify the rows of file `file`; `sure` if it holds IDs whatever they match."""

    file: int
    columns: dict[str, np.ndarray]
    sure: bool

    @cached_property
    def keys(self) -> set[str]:
        return set(map(_without_zeros, _compose([*self.columns.values()]))) - {""}

    def shared(self, other: "_Option") -> int:
        """The IDs in both; 0 where two columns of measurements may share them by chance."""
        count = len(self.keys & other.keys)
        if self.sure and other.sure:
            return count
        related = self.sure or other.sure or self.columns.keys() == other.columns.keys()
        fewest = min(len(self.keys), len(other.keys))
        return (
            count if related and count >= (0.25 if fewest >= ENOUGH_ROWS else 0.8) * fewest else 0
        )


def _choose_columns(rosters: Sequence[Roster]) -> list[dict[str, np.ndarray]]:
    """Each file's ID columns: those named, or else the one that best matches the other files."""
    options = [_Option(f, roster.named, True) for f, roster in enumerate(rosters) if roster.named]
    # Distinct values under one name in two files are IDs, even if none of them match.
    files_with = Counter(name for roster in rosters for name in roster.possible)
    options += [
        _Option(
            f,
            {name: ids},
            name in roster.likely or (files_with[name] > 1 and len(ids) >= ENOUGH_ROWS),
        )
        for f, roster in enumerate(rosters)
        for name, ids in (roster.likely | roster.possible).items()
    ]
    chosen: dict[int, _Option] = {}
    if len({option.file for option in options if option.sure}) < len(options):
        pairs = [(a.shared(b), a, b) for a, b in combinations(options, 2) if a.file != b.file]
        for shared, *pair in sorted(pairs, key=lambda entry: -entry[0]):
            if shared and all(chosen.get(option.file, option) is option for option in pair):
                chosen |= {option.file: option for option in pair}
    for option in options:
        if option.sure:
            chosen.setdefault(option.file, option)
    return [chosen[f].columns if f in chosen else {} for f in range(len(rosters))]


def _add_shuffled_numbers(
    rosters: Sequence[Roster], chosen: list[dict[str, np.ndarray]]
) -> list[str]:
    """Give a file without IDs the column that holds another file's numbers in another order.

    Measurements do not do that, and a match by position would pair the wrong subjects.
    """
    notes = []
    for f, g in permutations(range(len(rosters)), 2):
        if chosen[f] or len(chosen[g]) > 1:
            continue
        others = chosen[g] or rosters[g].numbers
        for (a, left), (b, right) in product(rosters[f].numbers.items(), others.items()):
            keys = [_without_zeros(cell) for cell in right]
            shared = len({*left} & {*keys})
            if shared >= 0.8 * max(len(left), len(keys)) and left.tolist() != keys:
                chosen[f], chosen[g] = {a: left}, {b: right}
                notes.append(
                    f"Subjects were joined by {a!r} of {rosters[f].source} and {b!r} of "
                    f"{rosters[g].source}, which hold the same numbers."
                )
                break
    return notes


def _spell(ids: list[np.ndarray]) -> tuple[str, list[np.ndarray]]:
    """The strictest spelling under which the files share the most IDs."""
    best, most = ("", ids), -1
    sizes = [len(set(cells)) for cells in ids]
    for name, spell in _SPELLINGS.items() if len(ids) > 1 else ():
        keys = [np.array([spell(cell) for cell in cells], dtype=object) for cells in ids]
        sets = [set(cells) for cells in keys]
        shared = len(set.intersection(*sets))
        if shared > most and list(map(len, sets)) == sizes:
            best, most = (name, keys), shared
        if most == min(sizes):
            break
    return best


def _duplicate(roster: Roster, ids: np.ndarray, name: str, columns: list[str]) -> InputError:
    return InputError(
        f"{roster.source} has the duplicated ID {name!r} ({(ids == name).sum()} times); keep one. "
        f"For repeated visits, name both columns, as in data.x_id=[{columns[0]},visit], or set "
        f"data.groups={columns[0]} if all files list the same rows in the same order."
    )


def _by_id(
    rosters: Sequence[Roster],
    ids: list[np.ndarray],
    keys: list[np.ndarray],
    columns: list[list[str]],
    lead: int | None,
) -> Match:
    positions = [{key: row for row, key in enumerate(cells) if key} for cells in keys]
    shared = set(positions[0]).intersection(*positions[1:])
    if not shared:
        shown = "; ".join(
            f"{roster.source} has {some(list(cells), 2)} in {'+'.join(names)!r}"
            for roster, cells, names in zip(rosters, ids, columns, strict=True)
        )
        raise InputError(
            f"No IDs match between the files ({shown}); check data.x_id and data.y_id."
        )
    dropped, seen = [], set[str]()
    for f, roster in enumerate(rosters):
        if twice := [key for key in _repeats(keys[f]) if key in shared]:
            raise _duplicate(roster, ids[f], ids[f][positions[f][twice[0]]], columns[f])
        for row, key in enumerate(keys[f]):
            if not key:
                dropped.append((f"data row {row + 1}", f"no ID in {roster.source}"))
            elif key not in shared and key not in seen:
                lacking = next(
                    r for r, has in zip(rosters, positions, strict=True) if key not in has
                )
                dropped.append((ids[f][row], f"not in {lacking.source}"))
        seen.update(keys[f])
    # Sorting makes the result the same for every order of the files' rows.
    order = sorted(shared, key=natural_order if lead is None else positions[lead].__getitem__)
    rows = [np.array([own[key] for key in order]) for own in positions]
    # The longest spelling is the one that kept its zeros and its prefix.
    spelled = max(zip(ids, rows, strict=True), key=lambda own: len("".join(own[0][own[1]])))
    return Match(spelled[0][spelled[1]], rows, columns, dropped=dropped)


def _by_position(
    rosters: Sequence[Roster],
    ids: list[np.ndarray | None],
    columns: list[list[str]],
    aligned: bool,
    grouped: bool,
) -> Match:
    lacking = [roster.source for roster, cells in zip(rosters, ids, strict=True) if cells is None]
    count = rosters[0].n_rows
    for other in rosters:
        if other.n_rows != count:
            raise InputError(
                f"{rosters[0].source} has {count} rows and {other.source} has {other.n_rows}, but "
                f"{lacking[0]} has no IDs to match them by; give equal rows, or name the IDs with "
                "data.x_id and data.y_id."
            )
    if not aligned:
        raise InputError(
            f"{lacking[0]} has no IDs, and the other files list theirs in different orders; "
            "give it IDs with data.y_id."
        )
    _check_row_numbers(rosters, ids, columns)
    names = np.array([str(row + 1) for row in range(count)], dtype=object)
    subjects = None
    for roster, cells, own in reversed(list(zip(rosters, ids, columns, strict=True))):
        if cells is None:
            continue
        if (twice := _repeats(cells)) and not grouped:
            if roster.named or (is_subject_name(own[0]) and len(rosters) > 1):
                long = " For a long table of curves, give data.times and data.value."
                error = _duplicate(roster, cells, twice[0], own)
                raise InputError(f"{error}{long}") if len(rosters) == 1 else error
            # Rows that share an ID of any kind are not independent.
            subjects = np.where(cells == "", "row " + names, cells)
            continue
        names = np.where(cells == "", "row " + names, cells)
    notes = []
    if lacking and len(rosters) > 1:
        notes.append(f"Rows were matched by position, since {lacking[-1]} has no IDs.")
    return Match(names, [np.arange(count) for _ in rosters], columns, subjects, notes=notes)


def _check_row_numbers(
    rosters: Sequence[Roster], ids: list[np.ndarray | None], columns: list[list[str]]
) -> None:
    """Refuse a match by position that the files' leftover row numbers contradict."""
    marks = [
        (roster, name, cells)
        for roster, own, names in zip(rosters, ids, columns, strict=True)
        for name, cells in (roster.indexes if own is None else {names[0]: own}).items()
    ]
    for (first, a, left), (second, b, right) in product(marks, marks):
        if first is second or a not in first.indexes or np.array_equal(left, right):
            continue
        values = left.astype(np.float64)
        counts_rows = values[0] <= 1 and (np.diff(values) == 1).all()
        ordered = (np.diff(values) > 0).all() and values[-1] < 2 * len(values)
        same = set(left) == set(right)
        if not counts_rows and (same or (not ordered and 2 * len({*left} & {*right}) > len(left))):
            raise InputError(
                f"Column {a!r} of {first.source} and column {b!r} of {second.source} number the "
                "rows in different orders; name them in data.x_id and data.y_id, or delete one."
            )
