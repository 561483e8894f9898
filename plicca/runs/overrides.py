"""KEY=VALUE arguments, as people type them, in the form that Hydra's grammar needs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from plicca.core.errors import InputError, suggestion

# Their keys are the arguments of a class or function, and are checked against its signature.
OPEN_SECTIONS = ("model.", "data.", "simulation.", "connectivity.", "reducer.")
# Their values stay text, also where they look like 1e3 or hold a backslash.
_TEXTS = {
    "out",
    "title",
    "axes.time",
    "axes.value",
    "data.x",
    "data.y",
    "data.mask",
    "data.mesh",
    "data.scratch",
}
_ASSIGNMENT = re.compile(r"(\+{0,2})([\w.@/]+)=(.*)", re.DOTALL)
_LIST_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+?)\s*(?:,|$)""")


def for_hydra(argument: str, sweeping: bool = False) -> str:
    """`argument` with the quotes and the `++` that Hydra would ask for.

    >>> for_hydra("data.x=Zürich, 2024/a=1.csv")
    "++data.x='Zürich, 2024/a=1.csv'"
    >>> for_hydra("data.x_columns=[âge,iq]"), for_hydra("seed=1,2", sweeping=True)
    ("++data.x_columns=['âge',iq]", 'seed=1,2')
    """
    match = _ASSIGNMENT.fullmatch(argument)
    if match is None:
        return argument
    prefix, key, value = match.groups()
    if key.startswith(OPEN_SECTIONS):
        prefix = "++"
    return f"{prefix}{key}={_quoted(value, key in _TEXTS, sweeping and key != 'out')}"


def parse(
    arguments: Sequence[str], defaults: Mapping[str, Any], command: str
) -> tuple[list[Path], dict[str, Any]]:
    """The paths among `arguments`, and `defaults` with the KEY=VALUE arguments laid over them."""
    paths, settings = [], dict(defaults)
    for argument in arguments:
        key, equals, _ = argument.partition("=")
        if equals and key in defaults:
            override = _parsed(for_hydra(argument))
            if override is None or override.is_sweep_override():
                raise InputError(f"Cannot read {argument!r}; give a list in brackets, as [1,2].")
            settings[key] = override.value()
        elif argument.startswith("-") or (
            _ASSIGNMENT.fullmatch(argument) and "/" not in key and not Path(argument).exists()
        ):
            raise InputError(
                f"plicca {command} has no setting {key!r}; see plicca {command} --help."
                f"{suggestion(key.lstrip('-') + '=', [f'{name}=' for name in defaults])}"
            )
        else:
            paths.append(Path(argument).expanduser())
    return paths, settings


def _quoted(value: str, is_path: bool, sweeping: bool) -> str:
    override = _parsed(f"key={value}")
    # Outside a sweep, commas are part of a path; in other values Hydra asks what they mean.
    is_path = is_path or _exists(value)
    readable = override is not None and (sweeping or not (is_path and override.is_sweep_override()))
    if readable and (not is_path or value == "null" or value.startswith(("'", '"'))):
        return value
    if not _exists(value):
        if value.startswith("[") and value.endswith("]") and not (sweeping and "],[" in value):
            return f"[{_each_quoted(value[1:-1], is_path)}]"
        if sweeping and "," in value:
            return value if readable else _each_quoted(value, is_path)
    return QuotedString(value, Quote.single).with_quotes()


def _each_quoted(values: str, is_path: bool) -> str:
    return ",".join(_quoted(item, is_path, sweeping=False) for item in _LIST_ITEM.findall(values))


def _exists(value: str) -> bool:
    """Whether what looks like several values is one file, or a pattern within one folder."""
    folder = Path(value).expanduser()
    while any(sign in str(folder) for sign in "*{"):
        folder = folder.parent
    return os.path.exists(folder) and ("," in str(folder) or str(folder).startswith("["))  # noqa: PTH110


def _parsed(line: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([line])[0]
    except HydraException:
        return None
