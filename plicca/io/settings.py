"""What the `data.*` settings say about a study's files."""

import os
from dataclasses import dataclass, field
from typing import Any

from plicca.core.errors import InputError
from plicca.core.settings import check_choice, check_number

# A setting that takes several values also takes one, or None.
Names = Any


@dataclass
class DataSettings:
    """Where a study's files are, and how to read them. docs/config.md lists each setting.

    Attributes:
        x: A table of covariates, or several to be joined by ID.
        y: A table, a stacked file or a pattern with `{id}`; or several, put side by side.
        x_id: The ID column of `x`, or several that together name a row.
        y_id: The same for `y`: a column, an array in a .npz or .mat file, or a file of IDs.
        x_columns, y_columns: Names or patterns such as `lh_*` to use; by default all.
        x_exclude, y_exclude: Names or patterns to leave out.
        categorical: Columns whose values are labels, even where they look like numbers.
        confounds: Columns of `x` to adjust for.
        groups: The column whose equal values keep rows together in every split.
        blocks: The column within whose values rows are permuted.
        missing: Codes that mean a missing value, such as -9999, or `iq:99` for one column.
        not_missing: Numbers that look like such codes, but are measurements.
        incomplete: For subjects with gaps in Y: "error", "drop" them, or "keep" them with NaN.
        mask: An image whose non-zero voxels or vertices are used.
        mesh: The surface on which Y lives, or one for each hemisphere.
        key: The array to read from a .npz or .mat file.
        subject_axis: The axis of a stacked array along which subjects run.
        shape: The shape of one subject's Y, where the file holds it flat.
        times: The times of curves: numbers, an array's name, a file, or a long table's column.
        value: The column of a long table that holds the measurements.
        labels: The column or array that gives each curve's class.
        nodes: The names of nodes: a list, an array's name, a file, or a long table's column.
        time_axis: The axis of a stacked array along which time runs.
        sheet: The sheet of a workbook.
        header: Whether tables have a header row; by default this is found out.
        decimal: "." or ",", where a table leaves it open.
        encoding: The encoding of text files.
        scratch: The folder for arrays too large for memory; by default the temporary folder.
    """

    x: Names = None
    y: Names = None
    x_id: Names = None
    y_id: Names = None
    x_columns: Names = None
    y_columns: Names = None
    x_exclude: Names = field(default_factory=list)
    y_exclude: Names = field(default_factory=list)
    categorical: Names = field(default_factory=list)
    confounds: Names = field(default_factory=list)
    groups: str | None = None
    blocks: str | None = None
    missing: Names = field(default_factory=list)
    not_missing: Names = field(default_factory=list)
    incomplete: str = "error"
    mask: Names = None
    mesh: Names = None
    key: Names = None
    subject_axis: int = 0
    shape: list[int] | None = None
    times: Any = None
    value: str | None = None
    labels: str | None = None
    nodes: Any = None
    time_axis: int | None = None
    sheet: str | int | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    scratch: str | None = None

    def check(self) -> None:
        """Refuse a setting of the wrong kind, before any file is read."""
        check_choice("data.incomplete", self.incomplete, ["error", "drop", "keep"])
        check_choice("data.decimal", self.decimal, [None, ".", ","])
        check_choice("data.header", self.header, [None, True, False])
        for name, axis in (("subject_axis", self.subject_axis), ("time_axis", self.time_axis or 0)):
            check_number(f"data.{name}", axis, minimum=-8, maximum=8, integer=True)
        for name in ("groups", "blocks", "labels", "value"):
            if len(listed(getattr(self, name))) > 1:
                raise InputError(f"data.{name} takes one column, not {getattr(self, name)}.")
        if not all(size.isdecimal() for size in listed(self.shape)):
            raise InputError(f"data.shape must be like [16,15], not {self.shape!r}.")

    def codes(self, column: str | None = None) -> list[str]:
        """The entries of `missing` that hold for `column`.

        >>> DataSettings(missing=[-9999, "iq:99", "sex:9"]).codes("iq")
        ['-9999', '99']
        """
        entries = [entry.rpartition(":") for entry in listed(self.missing)]
        own = (column or "").casefold()
        return [code for name, _, code in entries if name.casefold() in ("", own)]


def listed(setting: Any) -> list[str]:
    """A setting that may be None, one value or several, as a list of texts.

    >>> listed(None), listed("age"), listed([0, "iq"])
    ([], ['age'], ['0', 'iq'])
    """
    if setting is None:
        return []
    if isinstance(setting, str | int | float | os.PathLike):
        return [str(setting)]
    return [str(item) for item in setting]
