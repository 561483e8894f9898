"""What a report is written from."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from plicca.plots import View


@dataclass
class Study:
    """What the models do not know about a run.

    `dropped` maps each reason, such as "not in thickness.csv", to the IDs left out for it.
    `settings` is the run's config as plain, possibly nested, data. `notes` are sentences on what
    was done to the data before the fit, and join the methods paragraph. `warnings` are shown first.
    """

    title: str = "plicca report"
    _: KW_ONLY
    n_subjects: int | None = None
    dropped: Mapping[str, Sequence[str]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass
class CanonicalResults:
    """A fitted canonical `model`, with the `X`, `y`, `groups` and `confounds` of its fit.

    The rest is optional, and the report says what was not computed. `view` draws Y (see
    `plicca.plots.choose_view`). `linear` is a linear model fitted to the same rows, for comparison.
    `test`, `bootstrap` and `learning_curve` are what the functions of those names returned, and
    `blocks` is what `permutation_test` was given.
    """

    model: Any
    X: Any
    y: Any
    _: KW_ONLY
    groups: Any = None
    confounds: Any = None
    blocks: Any = None
    view: View | None = None
    linear: Any = None
    test: Any = None
    bootstrap: Any = None
    learning_curve: Any = None


@dataclass
class CompletionResults:
    """A fitted `CovarianceCompletion`, and the `curves` that it was fitted to."""

    model: Any
    curves: Any
    _: KW_ONLY
    time_label: str = "Time"
    value_label: str = "Value"


@dataclass
class GraphResults:
    """One fitted graph model, or a mapping from each group's name to its model.

    `names` are those of the nodes, and `sizes` maps each group's name to its number of subjects;
    both default to what the models hold. `axis_label` names the domain of a continuous model.
    """

    models: Any
    _: KW_ONLY
    names: Sequence[str] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    axis_label: str = "Time"


Results = CanonicalResults | CompletionResults | GraphResults
