"""Tables in text files."""

import csv
import gzip
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.cells import clean, clean_all, number, proofs
from plicca.io.columns import is_id_name, select
from plicca.io.heads import SAMPLE_ROWS, edges, find_head
from plicca.io.limits import MOST_CELLS, MOST_TEXT_BYTES, check_count, check_unpacked, most_unpacked
from plicca.io.parsing import SPACES, Dialect, parse, parse_block
from plicca.io.settings import DataSettings, listed
from plicca.io.table import Table, make_table

# In order of precedence: a comma is often part of a number or a sentence, and a tab seldom is.
_SEPARATORS = "\t;|,"
_SAMPLE_BYTES = 10_000
_PADDED = re.compile(r"0\d+|\d{16,}")


def read_delimited(path: Path, settings: DataSettings) -> Table:
    """Read a text table, whatever parts its cells."""
    lines = read_text(path, settings).encode().splitlines()
    comments = next((i for i, line in enumerate(lines) if line.strip()[:1] not in b"#"), len(lines))
    sample = _sample(lines, comments)
    separator = _separator(sample)
    rows, ends = _split(sample, separator, comments)
    _add_commented_header(rows, ends, lines[:comments], separator)
    if _lacks_name_of_rows(rows, separator, sample):
        rows[0].insert(0, "")
    head = find_head(rows, path, settings.header)
    data = rows[head.start :]
    if not data:
        raise InputError(f"{path} has a header but no rows of data; export it again.")
    start = ends[head.start - 1] if head.start else comments
    while not lines[-1].strip():
        lines.pop()
    del lines[:start]
    least = Counter(map(len, data)).most_common(1)[0][0]
    if head.names is not None:
        least = max(j for j, name in enumerate(head.names) if name) + 1
    check_count(path, (len(lines), least), MOST_CELLS, "cells")

    proven = proofs(cell for row in data[:12] for cell in edges(row))
    mark = next(iter(proven)) if len(proven) == 1 else None
    dialect = Dialect(separator, mark if mark and separator != "," else ".", set())
    dialect.as_text = _text_columns(head.names, data, settings)
    # Until the decimal mark is known, 1.234 must not pass for a number.
    unsure = mark is None and (separator == ";" or bool(proven) or settings.decimal == ",")
    regular = not unsure and len(data[0]) == least
    cells = parse_block(lines, data[0], dialect) if regular else None
    if cells is None:
        body = b"\n".join(lines)
        n_rows, width = _size(body, separator, least, path, start, exact=head.names is None)
        check_count(path, (n_rows, width), MOST_CELLS, "cells")
        dialect.as_text |= set(range(width if unsure else 0))
        cells = parse(body, width, dialect)
    values, texts = cells
    if len(values) < len(lines) and least > 1:
        _check_quotes(texts, separator, least, path, start)
    if not proven:
        proven = proofs(cell for column in texts.values() for cell in column)
        mark = next(iter(proven)) if len(proven) == 1 else None
    rows_in_file = start + 1 + np.arange(len(values))
    # A row of NA is a subject or a time without values, unlike a row with nothing in it.
    written = np.zeros(len(values), dtype=bool)
    for row in np.flatnonzero(np.isnan(values[:, -1])) if len(values) == len(lines) else ():
        written[row] = bool(lines[row].strip(b' \t,;|"'))
    table = make_table(path, settings, head.names, values, texts, rows_in_file, written)
    table.mark, table.semicolons = mark, separator == ";"
    return table


def read_text(path: Path, settings: DataSettings) -> str:
    """The text in a file, which may be gzipped."""
    check_count(path, [path.stat().st_size], MOST_TEXT_BYTES, "bytes of text")
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as packed:
            stored = packed.read(min(most_unpacked(path), MOST_TEXT_BYTES) + 1)
        check_unpacked(path, len(stored))
        check_count(path, [len(stored)], MOST_TEXT_BYTES, "bytes of text")
    else:
        stored = path.read_bytes()
    try:
        return stored.decode(settings.encoding).removeprefix("\ufeff").replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {settings.encoding} text ({error}); save it as UTF-8, "
            "or set data.encoding, as to cp1252 or utf-16."
        ) from None


def _sample(lines: list[bytes], start: int) -> list[str]:
    sample, size, filled = [], 0, 0
    for line in islice(lines, start, None):
        sample.append(line.decode() + "\n")
        size, filled = size + len(line), filled + bool(line.strip(b' \t,;"'))
        if filled >= SAMPLE_ROWS or (filled >= 12 and size > _SAMPLE_BYTES):
            break
    return sample


def _reader(lines: list[str], separator: str) -> Any:
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _separator(sample: list[str]) -> str:
    """The separator that splits the most rows into equally many cells."""
    sample = [line for line in sample if line.strip()]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in sample[-8:])]
    if len(present) == 1 and all(present[0] in line for line in sample):
        return present[0]
    scores = {}
    for separator in present:
        widths = [len(row) for row in _reader(sample, separator)]
        usual = Counter(widths[len(widths) // 2 :]).most_common(1)[0][0]
        if usual > 1:
            scores[separator] = widths.count(usual)
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    # Words with spaces between them are one label, unless there are numbers among them.
    last = list(_reader(sample[1:][-3:] or sample, SPACES))
    spaced = all(len(row) > 1 and any(number(c) is not None for c in row) for row in last)
    return SPACES if spaced and len(sample[0].split()) > 1 else ","


def _split(sample: list[str], separator: str, offset: int) -> tuple[list[list[str]], list[int]]:
    """The rows that are not empty, and how many lines of the file lie up to the end of each."""
    rows, ends = [], []
    reader = _reader(sample, separator)
    for row in reader:
        if any(cells := clean_all(row)):
            rows.append(cells)
            ends.append(offset + reader.line_num)
    return rows, ends


def _add_commented_header(
    rows: list[list[str]], ends: list[int], comments: list[bytes], separator: str
) -> None:
    """NumPy and AFNI write the header as the last comment."""
    written = [i for i, line in enumerate(comments) if line.strip()]
    if not (written and rows):
        return
    line = comments[written[-1]].decode().strip().removeprefix("#")
    names = [clean(cell).removeprefix("#") for cell in next(_reader([line], separator))]
    if len(names) == len(rows[0]) and any(number(cell) is not None for cell in rows[0]):
        rows.insert(0, names)
        ends.insert(0, written[-1] + 1)


def _lacks_name_of_rows(rows: list[list[str]], separator: str, sample: list[str]) -> bool:
    """R's write.table leaves the column of row names out of the header."""
    if len(rows) < 2 or any(len(row) != len(rows[0]) + 1 for row in rows[1:]):
        return False
    quoted = sample[-1].startswith('"')
    return (quoted or (separator != "," and len(rows[0]) > 1)) and any(r[-1] for r in rows[1:])


def _size(
    body: bytes, separator: str, least: int, path: Path, start: int, *, exact: bool
) -> tuple[int, int]:
    """The rows, and their most cells. A short row is refused: its values may be misplaced."""
    mark = separator.encode()
    if b'"' in body:
        body = re.sub(rb'"(?<![^\n\t %b]")[^"]*(?:""[^"]*)*"' % mark, b"q", body)
    if separator == SPACES:
        widths = np.array([len(record.split()) for record in body.split(b"\n")])
    else:
        letters = np.frombuffer(body + b"\n", np.uint8)
        ends = letters[(letters == mark[0]) | (letters == ord("\n"))] == ord("\n")
        widths = np.diff(np.flatnonzero(ends), prepend=-1)
    odd = np.flatnonzero((widths != least) if exact else (widths < least)).tolist()
    records = body.split(b"\n") if odd else []
    for index in odd:
        width, bare = widths[index], records[index].rstrip(b" \t" + mark)
        if bare.strip() and (width < least or separator == SPACES or bare.count(mark) >= least):
            raise InputError(
                f"{path}, row {start + index + 1} ({bare[:30].decode(errors='replace')!r}) has "
                f"{width} cells where the table has {least}; complete the row or delete it."
            )
    return len(widths), int(widths.max())


def _check_quotes(
    texts: dict[int, np.ndarray], separator: str, width: int, path: Path, start: int
) -> None:
    """Refuse a cell of several lines that is really whole rows between two stray quotes."""
    for column in texts.values():
        for row, cell in enumerate(column):
            whole_rows = "\n" in cell and cell.count(separator) == cell.count("\n") * (width - 1)
            if whole_rows and any(number(part) is not None for part in cell.split(separator)):
                raise InputError(
                    f"{path}, row {start + row + 1}: a quote is left open, and swallows the rows "
                    "below it; close or remove it."
                )


def _text_columns(
    header: list[str] | None, data: list[list[str]], settings: DataSettings
) -> set[int]:
    """The columns that may be IDs or labels, whose leading zeros must survive."""
    first = data[0]
    padded = {j for row in data[:8] for j, cell in enumerate(row[:24]) if _PADDED.fullmatch(cell)}
    if header is None:
        return padded
    options = ("x_id", "y_id", "groups", "blocks", "labels", "nodes", "categorical")
    wanted = [entry for option in options for entry in listed(getattr(settings, option))]
    named = set(select(wanted, header, None, None)) if wanted else set()
    # IDs are whole numbers, which spares the search among the many names of a wide table.
    whole = [j for j, cell in enumerate(first[: len(header)]) if j < 24 or "." not in cell]
    return (
        padded
        | {j for j, name in enumerate(header) if name in named}
        | {j for j in whole if is_id_name(header[j]) or (j == 0 and first[0].isdigit())}
    )
