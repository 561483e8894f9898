"""Numbers and lists as a reader expects them."""

from collections.abc import Iterable

ABSENT = "–"


def decimal(value: float) -> str:
    """Two decimals, with a true minus sign, and none on zero.

    >>> decimal(-0.256), decimal(-0.001)
    ('−0.26', '0.00')
    """
    return f"{value:z.2f}".replace("-", "−")


def interval(ends: Iterable[float]) -> str:
    return " to ".join(decimal(end) for end in ends)


def p_value(value: float) -> str:
    """Three decimals, or two significant digits where those would show zero.

    >>> p_value(0.0412), p_value(0.0001)
    ('0.041', '0.0001')
    """
    return f"{value:.3f}" if value >= 0.001 else f"{value:.2g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Names as part of a sentence.

    >>> listed("abc"), listed("abcde", limit=2)
    ('a, b and c', 'a, b and 3 more')
    """
    words = [str(name) for name in names]
    if len(words) > limit:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def sentence(text: str) -> str:
    """`text` with a full stop, unless it has its own ending."""
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."
