"""Checks of estimators' arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from plicca.core.errors import InputError, suggestion


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a `value` that is none of `choices`."""
    if value not in list(choices):
        listed = ", ".join(repr(choice) for choice in choices)
        raise InputError(
            f"{name} must be one of {listed}, not {value!r}.{suggestion(value, choices)}"
        )


def check_number(
    name: str,
    value: object,
    *,
    minimum: float = 0,
    maximum: float = math.inf,
    integer: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Refuse a `value` that is neither a finite number within the bounds nor one of `also`."""
    if (value is None or isinstance(value, str)) and value in also:
        return
    if isinstance(value, Real) and not isinstance(value, bool):
        whole = isinstance(value, Integral) or not integer
        if whole and math.isfinite(value) and minimum <= float(value) <= maximum:
            return
    kind = "a whole number" if integer else "a number"
    span = f"of at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
    others = "".join(f" or {option!r}" for option in also)
    raise InputError(f"{name} must be {kind} {span}{others}, not {value!r}.")
