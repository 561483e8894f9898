"""The report of a canonical model."""

from dataclasses import replace
from typing import Any

import numpy as np

from plicca import plots
from plicca.cca.tables import align_columns
from plicca.inference.subjects import rows_of
from plicca.plots.choice import mean_target
from plicca.plots.performance import tuned_settings
from plicca.plots.style import as_array
from plicca.plots.targets import is_wide, reconstruction_layout
from plicca.plots.variables import column_names, column_of_weights
from plicca.plots.views import strongest
from plicca.report import methods
from plicca.report.blocks import (
    Block,
    Content,
    Picture,
    Section,
    Table,
    Text,
    new_figure,
    new_panels,
)
from plicca.report.modes import mode_section, verdict
from plicca.report.results import CanonicalResults
from plicca.report.wording import ABSENT, counted, decimal, interval, listed, p_value

_VALUES_FOR_SPREAD = 2**23
_MODES_DRAWN = 12
_STABLE_DRAWN = 25


def canonical_content(results: CanonicalResults) -> Content:
    model = results.model
    # This comes first, so that data which the model cannot take are refused before any drawing.
    scores = model.transform(results.X, results.y, results.confounds)
    view = _with_spread(results.view or plots.choose_view(model), results)
    drawn = range(min(model.n_components_, _MODES_DRAWN))
    sections = [
        _modes(results),
        _covariates(results),
        *(mode_section(results, mode, view, scores) for mode in drawn),
        _reconstructions(results, view),
        _tuning(results),
    ]
    facts = [
        (f"{model.n_components_} of {model.n_components}", "modes found"),
        (f"{model.selected_.sum():,} of {model.selected_.size:,}", "covariates selected"),
    ]
    if model.n_components_:
        facts.append((decimal(model.cv_correlations_[0]), "held-out correlation of mode 1"))
    compared = {} if results.linear is None else {"the linear model": results.linear}
    return Content(
        methods.title(model),
        _finding(results),
        facts,
        sections,
        methods.describe(results),
        len(scores[0]),
        {"the model": model, **compared},
        # Rows in groups may be visits of one subject.
        "subjects" if results.groups is None else "observations",
    )


def _with_spread(view: plots.View, results: CanonicalResults) -> plots.View:
    """Where a table's columns are in unlike units, differences go in standard deviations."""
    if not isinstance(view, plots.TableView) or view.spread is not None:
        return view
    names = results.model.y_names_
    every = len(results.y) * results.model.y_loadings_[..., 0].size // _VALUES_FOR_SPREAD + 1
    y = rows_of(results.y, np.arange(0, len(results.y), min(every, len(results.y) // 20 + 1)))
    y = as_array(align_columns(y, None if names is None else list(names), "y"))
    spread = np.nanstd(y.reshape(len(y), -1), axis=0)
    varying = spread[spread > 0]
    return replace(view, spread=spread) if varying.max() > 10 * varying.min() else view


def _finding(results: CanonicalResults) -> str:
    model = results.model
    if model.n_components_ == 0:
        return (
            "No mode was found: the model selected no covariate. That does not show that X and Y "
            "are unrelated, only that this model found no relation in these rows."
        )
    weights = np.bincount(column_of_weights(model), np.abs(model.x_weights_[:, 0]))
    leading = strongest(weights, min(int((weights > weights.max() / 3).sum()), 3))
    text = f"{verdict(results, 0)} It leans most on {listed(column_names(model)[leading])}."
    if results.test is not None and model.n_components_ > 1:
        passed = np.count_nonzero(results.test.p_values[: model.n_components_] <= 0.05)
        text += f" Significant modes: {passed} of the {model.n_components_} found."
    return text


def _modes(results: CanonicalResults) -> Section:
    model, test, linear = results.model, results.test, results.linear

    def column(fitted: Any, values: np.ndarray, write: Any = decimal) -> list[str]:
        modes = range(model.n_components)
        return [write(values[k]) if k < fitted.n_components_ else "not found" for k in modes]

    unknown = ["not computed"] * model.n_components
    columns = {
        "Mode": [str(mode + 1) for mode in range(model.n_components)],
        "Held-out r": column(model, model.cv_correlations_),
        "95% interval": column(model, model.cv_intervals_, interval),
        "p-value": unknown if test is None else [p_value(p) for p in test.p_values],
        "In-sample r": column(model, model.train_correlations_),
    }
    note = "Report the held-out r: the in-sample r is flattered by the fit."
    if linear is not None:
        columns["Linear model, held-out r"] = column(linear, linear.cv_correlations_)
        note += (
            " The linear model's modes may come in another order, so compare the sums: "
            f"{decimal(model.cv_correlations_.sum())} here, and "
            f"{decimal(linear.cv_correlations_.sum())} for the linear model."
        )
    elif methods.is_linear(model):
        note += " This model is itself the linear one."
    else:
        columns["Linear model, held-out r"] = unknown
    if test is not None:
        columns["Held-out r in the test"] = [decimal(r) for r in test.correlations]
        note += (
            " The test has its own splits, and fits on fewer rows. Its p-values control the "
            f"family-wise error, and cannot fall below {p_value(1 / (test.n_permutations + 1))}."
        )
    if results.bootstrap is not None:
        columns["Found in resamples"] = [f"{f:.0%}" for f in results.bootstrap.mode_frequency]
    rows = list(zip(*columns.values(), strict=True))
    blocks: list[Block] = [Table("Correlation of each mode", list(columns), rows, note)]
    if test is None:
        blocks.append(Text("No permutation test was run, so there are no p-values.", "absent"))
    if model.n_components_:
        figure, grid = new_figure(1, 1, (min(5.2 + 0.4 * model.n_components, 10), 3.2))
        plots.correlations(model, linear=linear, ax=grid[0, 0])
        caption = "Filled marks are cross-validated, with 95% intervals. Open marks are in sample."
        blocks.append(Picture.of(figure, "Correlations", caption))
    if model.n_components_ > _MODES_DRAWN:
        blocks.append(Text(f"Only the first {_MODES_DRAWN} modes are drawn below.", "absent"))
    return Section("Modes", blocks)


def _covariates(results: CanonicalResults) -> Section:
    model, boot = results.model, results.bootstrap
    blocks: list[Block] = [Text("No covariate was selected.")]
    if model.selected_.any():
        blocks = [_selected_table(model, boot)]
    if boot is None:
        text = "No bootstrap was run, so the stability of the selection and all intervals for "
        blocks.append(Text(f"{text}weights and loadings were not computed.", "absent"))
    else:
        count = min(len(column_names(model)), _STABLE_DRAWN)
        figure, grid = new_figure(1, 1, (6.5, 1.2 + 0.19 * count))
        plots.stability(model, boot, limit=_STABLE_DRAWN, ax=grid[0, 0])
        caption = (
            f"How often each covariate was selected in {counted(boot.n_resamples, 'refit')}. "
            "Resamples select useless covariates quite often, so trust only shares near 1."
        )
        blocks.append(Picture.of(figure, "Stability", caption, "bootstrap"))
    return Section("Covariates", blocks)


def _selected_table(model: Any, boot: Any) -> Table:
    modes, columns = range(model.n_components_), column_of_weights(model)
    strength = np.bincount(columns, np.square(model.x_weights_).sum(1))[columns]
    order = np.argsort(-strength, kind="stable")[: model.selected_[columns].sum()]
    rows = [
        [
            str(model.x_names_[row]),
            ABSENT if boot is None else f"{boot.selection_frequency[columns[row]]:.0%}",
            *(decimal(of[row, k]) for k in modes for of in (model.x_weights_, model.x_loadings_)),
        ]
        for row in order
    ]
    header = [f"{name} {k + 1}" for k in modes for name in ("Weight", "Loading")]
    note = (
        "Weights are per standard deviation and loadings are correlations with the mode's X score, "
        "both in sample. Stability is the share of bootstrap resamples that selected the covariate."
    )
    caption = f"The selected covariates ({model.selected_.sum():,})"
    return Table(caption, ["Covariate", "Stability", *header], rows, note)


def _reconstructions(results: CanonicalResults, view: plots.View) -> Section:
    model = results.model
    mean = mean_target(model)
    rows = np.linspace(0, len(results.y) - 1, 2 if is_wide(view, mean) else 3).astype(int).tolist()
    figure, grid = new_figure(*reconstruction_layout(view, mean, len(rows)))
    plots.reconstructions(model, results.y, rows, confounds=results.confounds, view=view, axes=grid)
    caption = (
        f"Rows {listed(rows)}, counted from 0, as observed and as rebuilt from their "
        f"{counted(model.n_latents_, 'latent')}. The model was fitted to these rows, so new "
        "subjects may be rebuilt less well."
    )
    if results.confounds is not None:
        caption += " What is rebuilt stands at average confounds, so it lacks their effect."
    return Section("Reconstructions", [Picture.of(figure, "Reconstructions", caption, "in sample")])


def _tuning(results: CanonicalResults) -> Section:
    model = results.model
    blocks: list[Block] = [Text("No setting was tuned.", "absent")]
    if settings := tuned_settings(model):
        caption = (
            "The sum of the modes' cross-validated correlations at each setting tried. The line "
            "is the best over all other settings. A sparser model that does about as well is "
            "preferred, so the choice need not be the peak. The peak is flattered by the search; "
            "the held-out correlations above are not."
        )
        blocks = [Picture.of(_panels(plots.tuning, model, settings), "Tuning", caption, "tuning")]
    if hasattr(model, "history_"):
        quantities = [name for name in model.history_ if name != "step"]
        caption = (
            "Training at the chosen settings. The held-out curves decided when to stop, so their "
            "best values are optimistic."
        )
        figure = _panels(plots.training, model, quantities)
        blocks.append(Picture.of(figure, "Training", caption, "tuning"))
    if results.learning_curve is None:
        blocks.append(Text("No learning curve was computed.", "absent"))
    else:
        figure, grid = new_figure(1, 1, (6.0, 3.4))
        plots.learning_curve(results.learning_curve, ax=grid[0, 0])
        caption = "Where a curve still rises at its end, more subjects would help."
        blocks.append(Picture.of(figure, "Learning curve", caption, "held out"))
    return Section("Tuning", blocks)


def _panels(plot: Any, model: Any, names: list[str]) -> Any:
    figure, axes = new_panels(len(names), 3, (3.5 if len(names) > 2 else 4.6, 2.8))
    for ax, name in zip(axes, names, strict=True):
        plot(model, name, ax=ax)
    return figure
