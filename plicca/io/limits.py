"""Limits of size, and one-line errors for files that cannot be opened."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from plicca.core.errors import InputError, suggestion
from plicca.core.files import PathLike

GIB = 2**30
MOST_TEXT_BYTES = 4 * GIB
MOST_CELLS = 2**30
MOST_VALUES_PER_SUBJECT = 2**29
MOST_UNPACKED_BYTES = 64 * GIB
# Deflate cannot shrink anything further than this, so a file that claims more is damaged.
_MOST_DEFLATION = 1032
# Measurements do not shrink this much; long runs of one value do.
_MOST_PLAUSIBLE_DEFLATION = 200
_ALWAYS_UNPACKED_BYTES = GIB // 2


def existing(path: PathLike) -> Path:
    """`path`, if it is a file with something in it."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(
            f"{path} is a folder; name a file, or each subject's file as in {path}/{{id}}.nii.gz."
        )
    if not path.is_file():
        if "*" in str(path):
            raise InputError(f"{path} names no file; write {{id}} where the subject's ID stands.")
        nearby = [other.name for other in path.parent.glob("*")]
        raise InputError(f"There is no file at {path}.{suggestion(path.name, nearby)}")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty; export it again.")
    return path


def ending(path: PathLike) -> str:
    """The file's ending in lower case, without the .gz of a compressed file.

    >>> ending("a.b.NII.gz")
    '.nii'
    """
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextmanager
def reading(path: PathLike, form: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a line that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"Cannot read {path} as {form} ({reason}); it may be truncated or of another format."
        ) from None


def check_count(path: PathLike, shape: Sequence[int], most: int, what: str) -> None:
    """Refuse a `shape` of more than `most` entries."""
    if math.prod(int(size) for size in shape) > most:
        claimed = " × ".join(f"{int(size):,}" for size in shape)
        raise InputError(f"{path} claims {claimed} {what}, which is beyond the limit of {most:,}.")


def check_stored(path: Path, claimed_bytes: int, *, compressed: bool) -> None:
    """Refuse a file that is too small to hold what its header claims."""
    size = path.stat().st_size
    if claimed_bytes > size * (_MOST_DEFLATION if compressed else 1):
        raise InputError(
            f"{path} claims {claimed_bytes:,} bytes of data, beyond the limit of what its "
            f"{size:,} bytes can hold; it is truncated or damaged."
        )


def most_unpacked(path: Path) -> int:
    """The bytes to which a compressed file may grow when it is unpacked at once."""
    plausible = _MOST_PLAUSIBLE_DEFLATION * path.stat().st_size
    return min(MOST_UNPACKED_BYTES, max(_ALWAYS_UNPACKED_BYTES, plausible))


def check_unpacked(path: Path, claimed_bytes: int) -> None:
    """Refuse a compressed file that would unpack to too much."""
    if claimed_bytes > most_unpacked(path):
        raise InputError(
            f"{path} would unpack to {claimed_bytes:,} bytes or more, beyond the limit of "
            f"{most_unpacked(path):,} for a file of its size; if it is sound, save it uncompressed."
        )
