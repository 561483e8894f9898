"""Finding the header, and where the data start, among the first rows of a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plicca.core.errors import InputError
from plicca.io.cells import GAPS_AMONG_NUMBERS, is_gap, number
from plicca.io.columns import is_id_name, is_subject_name

SAMPLE_ROWS = 40
# Wide tables are judged by this many columns at each end.
_EDGE = 12


@dataclass
class Head:
    """The header's cells, or None, and the index of the first row of data."""

    names: list[str] | None
    start: int


def edges(row: list[str]) -> list[str]:
    """The cells at both ends of a long row."""
    return row if len(row) <= 2 * _EDGE else row[:_EDGE] + row[-_EDGE:]


def find_head(rows: list[list[str]], path: Path, header: bool | None) -> Head:
    """Tell titles, the header and data apart. `rows` are the first rows that are not empty."""
    if not rows:
        raise InputError(f"{path} holds no table; export it again.")
    width = max(map(len, rows[len(rows) // 2 :]))
    grid = [edges((row + [""] * width)[:width]) for row in rows]
    lower = list(zip(*grid[len(grid) // 2 :], strict=True))
    used = [j for j, cells in enumerate(lower) if 2 * sum(map(bool, cells)) > len(cells)]
    numeric = [j for j, cells in enumerate(lower) if _mostly_numbers(cells[-8:])]

    def words(index: int) -> int:
        return sum(_is_word(grid[index][j]) for j in numeric)

    def like_data(index: int) -> bool:
        named = words(index) or any(map(is_id_name, grid[index]))
        return len(rows[index]) == width and bool(numeric) and not named

    # A header names every column in use, but perhaps the first. A title does not.
    first = next((i for i, row in enumerate(grid) if all(row[j] for j in used[1:] or used)), 0)
    if header is None and numeric and not words(first):
        header = _numbers_are_names(grid[first:], numeric, path) or None
    if header is False or (header is None and like_data(first)):
        while first and like_data(first - 1):
            first -= 1
        if header is False or first == 0:
            return Head(None, first)
        first -= 1
        if 2 * sum(map(bool, grid[first])) <= len(used):
            raise InputError(
                f"{path} starts with {' '.join(rows[first]).strip()[:40]!r}, which does not name "
                f"its {width} columns; add a header row, or set data.header=false."
            )
    below = first + 1
    if below + 1 < len(grid) and numeric and words(below) == len(numeric):
        # A title may happen to have as many commas as the header.
        if all(grid[below][1:]) and any(map(is_subject_name, grid[below])):
            return Head(rows[below], below + 1)
        if len(numeric) == 1:
            return Head(rows[first], below)
        raise InputError(
            f"{path} has a second header or a row of units ({grid[below][numeric[0]]!r} under "
            f"{grid[first][numeric[0]]!r}); keep one header row."
        )
    return Head(rows[first], below)


def _is_word(cell: str) -> bool:
    return number(cell) is None and not is_gap(cell) and cell not in GAPS_AMONG_NUMBERS


def _mostly_numbers(cells: tuple[str, ...]) -> bool:
    numbers = sum(number(cell) is not None for cell in cells)
    return numbers > 0 and (2 * numbers > len(cells) or numbers >= sum(map(_is_word, cells)))


def _numbers_are_names(grid: list[list[str]], numeric: list[int], path: Path) -> bool:
    """Whether a first row of numbers is a header: column numbers, times or wavelengths."""
    if any(is_id_name(cell) for cell in grid[0]):
        return True
    if len(grid) < 2:
        return False
    values = np.array([[number(row[j]) for j in numeric] for row in grid[:16]], dtype=float)
    # A header may start with the blank above an index, and end with the name of a label.
    named = np.isfinite(values[0])
    values = values[:, named][:, : min(_EDGE - 1, max(named.sum() - 1, 3))]
    top, rest = values[0], values[1:]
    if not top.size:
        return False
    ordered = _is_ordered(values)
    whole = values == np.round(values)
    counts = top[0] in (0, 1) and bool((np.diff(top) == 1).all())
    if len(set(top)) == len(top) and whole[0].all() and whole[1:].mean() < 0.2:
        return counts or len(top) >= 3
    if len(top) < 2 or not ordered[0]:
        return False
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    apart = len(rest) >= 4 and ((top < 2 * low - high) | (top > 2 * high - low)).mean() > 0.5
    even = np.ptp(np.diff(values), axis=1) <= 0.02 * np.abs(np.diff(values)).min(axis=1)
    alone = ordered[1:].mean() < 0.2
    digits = [sum(len(row[j]) for j in numeric) for row in grid[:16]]
    rounder = len(top) >= 3 and digits[0] < 0.7 * min(digits[1:])
    if (
        apart
        or (len(top) >= 4 and even[0] and not even[1])
        or (alone and (rounder or len(top) > 7))
    ):
        return True
    if counts or (len(top) >= 6 and alone):
        raise InputError(
            f"The first row of {path} ({', '.join(grid[0][:4])}, ...) may be a header or data; "
            "set data.header=true or data.header=false."
        )
    return False


def _is_ordered(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    return np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
