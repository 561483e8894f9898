"""The error for input that cannot be used, and help with mistyped names."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name nearest to `name`, or nothing.

    >>> suggestion("agee", ["Age", "iq"])
    " Did you mean 'Age'?"
    """
    by_lower_case = {str(option).lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
