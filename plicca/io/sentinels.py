"""Codes for missing values, such as -9999, that would enter a fit as measurements."""

import re
from collections.abc import Callable

import numpy as np

from plicca.core.errors import InputError
from plicca.io.cells import number, spelled
from plicca.io.settings import DataSettings, listed

# 99, 999.9, 998, 888 and their like, and the ends of the integer types.
_CODE = re.compile(r"9+[6-9](\.9+)?|8{2,}|7{2,}|6{3,}|9\.9{2,}|3276[78]|65535|214748364[78]")
_HUGE = 1e19
# A code lies this many times the range of the other values beyond them.
_FAR = 3
_FAR_FOR_ANY_NUMBER = 100
_WIDE = 100
_SHORT_CODES = (-1, -7, -8, -9, 9)


def looks_like_code(value: float) -> bool:
    """Whether people use this number to say that a value is missing."""
    return abs(value) >= _HUGE or bool(_CODE.fullmatch(spelled(float(f"{abs(value):.10g}"))))


def check_codes(
    block: np.ndarray,
    place: Callable[[int], str],
    settings: DataSettings,
    *,
    covariates: bool,
    extremes: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """Refuse a code far outside the range of its column of `block` (rows, columns).

    Questionnaires also use -1 or 9, so `covariates` are held to a stricter test. `extremes` are
    the columns' least and greatest values, and `place` names a column.
    """
    low, high = extremes or (np.fmin.reduce(block), np.fmax.reduce(block))
    ends = np.stack([low, high]).astype(np.float64)
    # A float32 holds 999.9 only roughly.
    rounded = np.round(ends, 2)
    possible = (np.abs(rounded - ends) < 1e-7 * np.abs(ends)) & (np.abs(ends) >= 1)
    allowed = {number(entry) for entry in listed(settings.not_missing)}
    for value in np.unique(rounded[possible]):
        anywhere = covariates or _is_long_code(value)
        if value in allowed or not (anywhere or value in _SHORT_CODES or abs(value) == 99):
            continue
        # Among many columns, some end at such a number by chance, and others near it.
        near = (np.abs(ends - value) < 0.1 * abs(value)) & (rounded != value)
        if block.shape[1] > _WIDE and near.sum() >= 5:
            continue
        for side, column in np.argwhere(possible & (rounded == value))[:50]:
            values = np.asarray(block[:, column], dtype=np.float64)
            rest = _rest_if_code(values[np.isfinite(values)], ends[side, column], value)
            # Counts in Y may well reach a short code; among fractions, it is no measurement.
            if rest is not None and (anywhere or _are_fractions(rest)):
                span = f"from {rest.min():g} to {rest.max():g}" if len(rest) else "missing"
                code = f"{value:.10g}" if abs(value) < _HUGE else repr(float(value))
                raise InputError(
                    f"{place(int(column))} holds {code} ({(values == ends[side, column]).sum()} of "
                    f"{len(values)} rows), while its other values are {span}; if that marks a "
                    f"missing value, set data.missing=[{code}], and if not, data.not_missing."
                )


def _is_long_code(value: float) -> bool:
    round_and_negative = value <= -1000 and value % 1000 == 0
    return round_and_negative or (looks_like_code(value) and (value <= -77 or value > 100))


def _are_fractions(values: np.ndarray) -> bool:
    return len(values) >= 20 and np.mean(values != np.round(values)) > 0.8


def _rest_if_code(values: np.ndarray, stored: float, value: float) -> np.ndarray | None:
    """The column's other values, if `value` stands apart from them as a code does."""
    rest = values[values != stored]
    repeated = len(values) - len(rest) > 1
    known = looks_like_code(value)
    # A column may hold several codes, such as -9999 and -8888, or -1 and -3.
    if known or -9 <= value < 0:
        distinct = np.unique(rest)
        ends = np.r_[distinct[:3], distinct[-3:]]
        others = [end for end in ends if _is_long_code(end) or (known and _is_beside(end, value))]
        rest = rest[~np.isin(rest, others)]
    if not len(rest):
        return rest if known and (value <= -999 or value >= 9999) else None
    low, high = rest.min(), rest.max()
    gap, span = max(low - value, value - high), high - low
    if len(rest) < 20 or span == 0:
        span = max(span, abs(low) / 2, abs(high) / 2, 1)
    if known:
        # A negative code among values that are never negative need not be far from them.
        found = gap > _FAR * span or (value <= -77 and low >= 0)
        found = found and (len(rest) >= 10 or abs(value) > 100 or value < 0)
    elif value in _SHORT_CODES and (repeated or _is_lone_negative(value, rest)):
        varied = value < 0 <= low and len(np.unique(rest)) >= 5 and gap > max(span / 4, 2)
        found = gap > _FAR * max(span, 1) or varied
    else:
        varied = len(np.unique(rest)) >= 5 and value.is_integer()
        found = varied and gap > (_FAR if _is_long_code(value) else _FAR_FOR_ANY_NUMBER) * span
    return rest if found else None


def _is_lone_negative(value: float, rest: np.ndarray) -> bool:
    """Whether many other values are all positive, and farther from `value` than they spread."""
    return len(rest) >= 20 and value < 0 < rest.min() and rest.min() - value > np.ptp(rest)


def _is_beside(other: float, code: float) -> bool:
    return looks_like_code(other) and other * code > 0


def check_labels(levels: list[str], place: str, settings: DataSettings) -> None:
    """Refuse a code such as -9999 among the levels of a categorical column."""
    allowed = {number(entry) for entry in listed(settings.not_missing)}
    for level in levels:
        value = number(level)
        if value is not None and value not in allowed and value < 0 and looks_like_code(value):
            raise InputError(
                f"{place} holds {level} among its labels; if that marks a missing value, "
                f"set data.missing=[{level}], and if not, data.not_missing."
            )
