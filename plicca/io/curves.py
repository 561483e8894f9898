"""Curves without covariates."""

from dataclasses import dataclass, field

import numpy as np

from plicca.io.layout import Layout
from plicca.io.settings import DataSettings
from plicca.io.tables import read_table


@dataclass
class CurveData:
    """Curves on a grid (`values`), or seen at each subject's own times (`long`).

    Attributes:
        ids: The subjects, in the order of `values`, or of first appearance in `long`.
        layout: What is needed to read new subjects' files.
        values: (n, times) or (n, nodes, times), with NaN for gaps. None where a long table's
            times are too irregular for a grid.
        times: The grid of `values`, where the files or `data.times` give one.
        long: Subject, time and value of each measurement, where a long table of one node came in.
        labels: (n,) classes, from `data.labels`.
        groups: (n,) labels, from `data.groups`.
        node_names: The names along the axis of nodes.
        dropped: (ID, reason) for each subject that was left out.
        notes: Sentences about what was decided while reading, to be shown to the user.
    """

    ids: list[str]
    layout: Layout
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    long: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    node_names: list[str] | None = None
    dropped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_curves(settings: DataSettings, layout: Layout | None = None) -> CurveData:
    """Read `settings.y`: a wide table, a long one (`value` names its column), or arrays."""
    values = read_table(settings.y, settings).to_numpy(float)
    return CurveData([str(i + 1) for i in range(len(values))], Layout(settings), values)
