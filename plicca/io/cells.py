"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Iterable
from typing import SupportsFloat

GAPS = frozenset({"", ".", "n/a", "na", "n.a.", "nan", "-nan", "null", "#n/a", "#na", "<na>"})
# These are gaps among numbers, but may be labels among words.
GAPS_AMONG_NUMBERS = frozenset({"-", "--", "–", "—", "?"})

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u200b\ufeff]")
_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–\xa0\u202f\u2009’", "0123456789.,+---   '")


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"([1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?", re.ASCII)


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")


def runs_as_formula(text: str) -> bool:
    """Whether a spreadsheet would run `text` rather than show it."""
    return text.lstrip(" ").startswith(_FORMULA_START) and not _PLAIN_NUMBER.fullmatch(text)


def clean(cell: str) -> str:
    """A cell without stray spaces, invisible characters or the apostrophe of `write_table`."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell))
    cell = cell.strip()
    return cell[1:].strip() if cell.startswith("'") and runs_as_formula(cell[1:]) else cell


def clean_all(cells: list[str]) -> list[str]:
    """`clean` of each cell, at a glance where all are clean already."""
    joined = "".join(cells)
    if joined.isascii() and joined.isprintable() and " " not in joined and "'" not in joined:
        return cells
    return [clean(cell) for cell in cells]


def is_gap(cell: str) -> bool:
    """Whether a clean cell says that there is no value."""
    return cell.lower() in GAPS


def readings(cell: str) -> tuple[float | None, float | None]:
    """The number in a clean cell if the decimal mark is a point, and if it is a comma.

    >>> readings("1,5"), readings("1,500"), readings("1 200.5"), readings("two")
    ((None, 1.5), (1500.0, 1.5), (1200.5, None), (None, None))
    """
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    if _INFINITY.fullmatch(cell):
        return float(cell), float(cell)
    return (
        float(cell.translate(_FROM_POINT)) if _WITH_POINT.fullmatch(cell) else None,
        float(cell.translate(_FROM_COMMA)) if _WITH_COMMA.fullmatch(cell) else None,
    )


def number(cell: str, mark: str | None = None) -> float | None:
    """The number in a clean cell. `mark` decides where the cell itself does not."""
    if mark != "," and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)
    point, comma = readings(cell)
    return comma if point is None or (mark == "," and comma is not None) else point


def proofs(cells: Iterable[str]) -> dict[str, str]:
    """For each decimal mark, a cell that is a number with that mark and not with the other."""
    found: dict[str, str] = {}
    for cell in cells:
        if "," in cell or ("." in cell and ("." not in found or cell.count(".") > 1)):
            point, comma = readings(cell)
            if (point is None) != (comma is None):
                found.setdefault("," if point is None else ".", cell)
    return found


def spelled(value: SupportsFloat) -> str:
    """A number as a label: 3.0 is "3"."""
    exact = float(value)
    return str(int(exact)) if exact.is_integer() else repr(exact)
