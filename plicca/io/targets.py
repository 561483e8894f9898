"""Y from its sources: checked for gaps and codes, and put side by side."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from plicca.core.errors import InputError
from plicca.io.cells import number
from plicca.io.sentinels import check_codes
from plicca.io.settings import DataSettings, listed
from plicca.io.spaces import BRAIN_KINDS, Space
from plicca.io.store import gather

_VALUES_AT_ONCE = 2**20


def checked(
    values: Any, space: Space, source: str, ids: np.ndarray, settings: DataSettings, *, new: bool
) -> tuple[Any, Space, np.ndarray]:
    """One source's values and space, and for each subject whether it has gaps.

    In brain images, entries that are NaN in every subject lie outside the brain, and become 0.
    For `new` subjects, those are the entries that were so in the earlier study.
    """
    ragged = isinstance(values, list)
    parts = values if ragged else [values]
    if space.kind in BRAIN_KINDS:
        frames = [part.reshape(-1, math.prod(space.shape)) for part in parts]
        if not new and np.isnan(frames[0][0]).any():
            blank = np.isnan(np.fmax.reduce([np.fmax.reduce(part) for part in frames]))
            space = replace(space, blank=blank if blank.any() and not blank.all() else None)
        for part in frames if space.blank is not None else ():
            part[:, space.blank] = 0
    results = [_without_codes(part, space, source, settings) for part in parts]
    values = [part for part, _ in results] if ragged else results[0][0]
    gaps = np.zeros(len(values), dtype=bool)
    for row in () if all(finite for _, finite in results) else range(len(values)):
        subject = np.asarray(values[row])
        gaps[row] = not np.isfinite(subject).all()
        infinite = gaps[row] and np.isinf(subject).any()
        if (infinite and settings.incomplete != "drop") or (
            gaps[row] and settings.incomplete == "error"
        ):
            position = np.argwhere(np.isinf(subject) if infinite else np.isnan(subject))[0]
            kept = "" if infinite else ", or keep where the model takes gaps"
            raise InputError(
                f"{source} has {'infinity' if infinite else 'NaN (a missing value)'} for subject "
                f"{ids[row]!r} in {_place(space, position)}; fill it in, or set "
                f"data.incomplete=drop to leave such subjects out{kept}."
            )
    return values, space, gaps


def _place(space: Space, position: Any) -> str:
    if space.names and space.mask is None:
        return f"column {space.names[position[-1]]!r}"
    return f"position {', '.join(map(str, position))}"


def _without_codes(
    values: np.ndarray, space: Space, source: str, settings: DataSettings
) -> tuple[np.ndarray, bool]:
    """`values` with NaN for the codes of `data.missing`, and whether all are finite."""
    block = values.reshape(-1, values.shape[-1])
    if block.dtype.kind == "b":
        return values, True
    low, high = block[0].copy(), block[0].copy()
    # A piece at a time, so that a mapped file is read from the disk only once.
    n_pieces = min(len(block), block.size // _VALUES_AT_ONCE + 1) if block.flags.c_contiguous else 1
    for piece in np.array_split(block, n_pieces):
        np.minimum(low, piece.min(axis=0), out=low)
        np.maximum(high, piece.max(axis=0), out=high)
    finite = bool(np.isfinite(low).all() and np.isfinite(high).all())
    if not finite:
        low, high = np.fmin.reduce(block), np.fmax.reduce(block)
    if space.kind == "picture":
        return values, finite
    # Codes are given for tables. In an image, 99 is a code only if nothing lies beyond it.
    ends = np.array([np.fmin.reduce(low), np.fmax.reduce(high)])
    codes = [c for c in map(number, settings.codes()) if c is not None and (ends == c).any()]
    if codes:
        stored = np.array(codes).astype(values.dtype)
        blanked = (np.where(np.isin(row, stored), np.nan, row) for row in values)
        return _without_codes(gather(blanked, len(values), settings), space, source, settings)
    check_codes(
        block,
        lambda column: f"{source}, {_place(space, [column])}",
        settings,
        covariates=False,
        extremes=(low, high),
    )
    return values, finite


def side_by_side(
    parts: list[Any], spaces: list[Space], sources: list[str], settings: DataSettings
) -> tuple[Any, list[str] | None]:
    """The sources' values as one Y in the shape of `data.shape`, and its last axis's names."""
    values, names = parts[0], _names(spaces)
    if len(parts) > 1:
        series = all(
            np.ndim(part[0]) == 2 and len(space.shape) == 1
            for part, space in zip(parts, spaces, strict=True)
        )

        def joined(row: int) -> np.ndarray:
            own = [part[row] if series else part[row].ravel() for part in parts]
            if series and len({len(piece) for piece in own}) > 1:
                raise InputError(f"One subject's series differ in length between {sources}.")
            return np.concatenate(own, axis=-1)

        values = gather(map(joined, range(len(values))), len(values), settings)
    if names is not None and len(names) != values[0].shape[-1]:
        names = None
    if settings.shape is None:
        return values, names
    shape = [int(size) for size in listed(settings.shape)]
    if isinstance(values, list) or math.prod(shape) != values[0].size:
        last = f", of which the last is {names[-1]!r}" if names else ""
        raise InputError(
            f"data.shape={shape} needs {math.prod(shape)} values for each subject, "
            f"but Y has {values[0].size}{last}; see data.y_exclude."
        )
    return values.reshape(len(values), *shape), None


def _names(spaces: list[Space]) -> list[str] | None:
    """The names of all columns. Those that several files share get the file's number."""
    if any(space.names is None for space in spaces):
        return None
    named = [
        (name, index + 1)
        for index, space in enumerate(spaces)
        for j, name in enumerate(space.names or ())
        if space.mask is None or space.mask[j]
    ]
    counts = Counter(name for name, _ in named)
    return [f"{name}_{index}" if counts[name] > 1 else name for name, index in named]
