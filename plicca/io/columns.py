"""What the names of columns say, and choosing columns by name or pattern."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from plicca.core.errors import InputError, suggestion
from plicca.io.cells import clean
from plicca.io.settings import listed

_FREESURFER_ID = re.compile(r"[lr]h\.(aparc|BA)[\w.]*|Measure:\w+")
_FREESURFER_TOTAL = re.compile(
    r"[lr]h_(MeanThickness_thickness|WhiteSurfArea_area)|eTIV|EstimatedTotalIntraCranialVol"
    r"|(BrainSeg|SupraTentorial|Mask|SubCortGray|TotalGray)Vol[\w-]*"
    r"|([lr]h)?(CortexVol|(Cerebral|Cortical)WhiteMatterVol|SurfaceHoles)"
)
_SUBJECT_ID = re.compile(
    r"id|eid|f\.eid|iid|rid|ptid|pid|guid|idnum|(src_)?(sub|subj|subject|participant|patient|person)"
    r"[ _.-]?(id|no|nr|num|number|code|key|name|label)?",
    re.IGNORECASE,
)
_OTHER_ID = re.compile(
    r"(?i:.*[ _.-]id|id[ _.-].*|(sample|scan|file|case|record)(id)?)|.*[a-z]I[Dd]"
)
_INDEX = re.compile(
    r"column_0|Unnamed: \d+(\.\d+)?|\.\.\.\d+|level_0|index|row|#|__index_level_0__"
)
_INDEX_OF_R = re.compile(r"X(\.\d+)?")


def is_subject_name(name: str) -> bool:
    """Whether a column of this name would tell subjects apart."""
    return bool(_SUBJECT_ID.fullmatch(name) or _FREESURFER_ID.fullmatch(name))


def is_id_name(name: str) -> bool:
    """Whether a column of this name would hold identifiers of any kind."""
    return is_subject_name(name) or bool(_OTHER_ID.fullmatch(name))


def is_index_name(name: str) -> bool:
    """Whether pandas or R gives this name to row numbers."""
    return bool(_INDEX.fullmatch(name) or _INDEX_OF_R.fullmatch(name))


def freesurfer_totals(names: Sequence[str]) -> list[str]:
    """The columns of a FreeSurfer table of regions that are no region."""
    if not any(name.startswith(("lh.", "rh.", "Measure:")) for name in names[:3]):
        return []
    return [name for name in names if _FREESURFER_TOTAL.fullmatch(name)]


def distinct_names(header: Sequence[str]) -> list[str]:
    """Names for blank header cells, and for repeats as pandas gives them.

    >>> distinct_names(["", "0", "1", "0"])
    ['column_0', '0', '1', '0.1']
    """
    names: dict[str, None] = {}
    taken, repeats = set(header), dict.fromkeys(header, 0)
    for position, cell in enumerate(header):
        name = base = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            repeats[cell] += 1
            name = f"{base}.{repeats[cell]}"
        names[name] = None
    return list(names)


def find(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is `name`, or else the only one that differs in letter case."""
    name = clean(name)
    if name in names:
        return name
    alike = [other for other in names if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def select(setting: Any, names: Sequence[str], option: str | None, where: object) -> list[str]:
    """The `names` that a setting's names and patterns stand for, in the setting's order.

    An entry that stands for none is an error about `option`, unless that is None.
    """
    chosen: dict[str, None] = {}
    known = set(names)
    for entry in listed(setting):
        exact = entry if entry in known else find(entry, names)
        matches = [exact] if exact else [name for name in names if fnmatchcase(name, entry)]
        if option and not matches:
            hint = suggestion(entry, names) or f" Its columns are {some(names)}."
            raise InputError(f"{option} names {entry!r}, which is no column of {where}.{hint}")
        chosen.update(dict.fromkeys(matches))
    return list(chosen)


def some(items: Sequence[Any], most: int = 5) -> str:
    """The first few of `items`, for a message.

    >>> some("abc", 2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(repr(str(item)[:60]) for item in items[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")
