"""The section on each mode of a canonical model."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from plicca import plots
from plicca.plots.targets import single_size
from plicca.plots.views import strongest
from plicca.report.blocks import Block, Picture, Section, Table, Text, new_figure, panels_of_y
from plicca.report.methods import is_linear
from plicca.report.results import CanonicalResults
from plicca.report.slider import traversal_slider
from plicca.report.wording import decimal, interval, p_value

_COVARIATES_DRAWN = 20
_COLUMNS_IN_A_PANEL = 50
_COLUMNS_DRAWN = 150
_COLUMNS_LISTED = 500


def mode_section(results: CanonicalResults, mode: int, view: plots.View, scores: Any) -> Section:
    """`scores` are both views' scores of the training rows."""
    at_average = "" if results.confounds is None else ", at average confounds"
    caption = f"Y as the mode's score moves from −2 to +2 standard deviations{at_average}."
    if not is_linear(results.model):
        caption += " The mean is the Y decoded at average latents."
    if view.is_chart:
        caption += " Grey marks the mean."
    if (
        isinstance(view, plots.TableView)
        and view.names is not None
        and len(view.names) > view.limit
    ):
        caption += f" These are the {view.limit} columns that change most."
    blocks: list[Block] = [
        Text(verdict(results, mode)),
        traversal_slider(results.model, mode, view, caption),
        _covariates(results, mode, scores),
        _target_loadings(results, mode, view),
    ]
    if results.bootstrap is not None:
        blocks.append(_covariate_intervals(results, mode))
    if isinstance(view, plots.TableView) and view.names is not None:
        blocks.append(_loading_table(results, mode, view.names))
    return Section(f"Mode {mode + 1}", blocks)


def verdict(results: CanonicalResults, mode: int) -> str:
    """What the held-out rows say of a mode that was found."""
    model = results.model
    ends = model.cv_intervals_[mode]
    text = (
        f"Mode {mode + 1} has a held-out correlation of {decimal(model.cv_correlations_[mode])} "
        f"(95% interval {interval(ends)})"
    )
    if results.test is None:
        doubt = "" if ends[0] > 0 else " The interval does not lie above zero, so it may be noise."
        return f"{text}. It was not tested.{doubt}"
    p = results.test.p_values[mode]
    outcome = "is significant" if p <= 0.05 else "is not significant"
    doubt = "" if p <= 0.05 else " Its weights and maps may show only noise."
    return f"{text}, and {outcome} at the 5% level (p = {p_value(p)}).{doubt}"


def _covariates(results: CanonicalResults, mode: int, scores: Any) -> Picture:
    model, boot = results.model, results.bootstrap
    count = min(int(np.count_nonzero(model.x_weights_[:, mode])), _COVARIATES_DRAWN)
    figure, grid = new_figure(1, 3, (3.5, max(3.0, 1.0 + 0.19 * count)), width_ratios=(4, 4, 5))
    plots.x_weights(model, mode, bootstrap=boot, limit=_COVARIATES_DRAWN, ax=grid[0, 0])
    plots.x_loadings(model, mode, bootstrap=boot, limit=_COVARIATES_DRAWN, ax=grid[0, 1])
    plots.style.thin_labels(grid[:, :2])
    plots.scores(scores[0], scores[1], mode, ax=grid[0, 2])
    lines = "" if boot is None else f" Lines are {_level(boot)} bootstrap intervals."
    return Picture.of(
        figure,
        f"Covariates and scores of mode {mode + 1}",
        "A weight is what a covariate adds to the X score beside the others, and a loading is its "
        f"correlation with that score.{lines} The scores are those of the rows that the model was "
        "fitted to, so their r is optimistic.",
        "in sample",
    )


def _target_loadings(results: CanonicalResults, mode: int, view: plots.View) -> Picture:
    model, boot = results.model, results.bootstrap
    loadings = np.atleast_1d(model.y_loadings_[..., mode])
    caption = "The correlation of each value of Y with the mode's Y score."
    panels = [(view, boot)]
    if isinstance(view, plots.TableView) and loadings.size > view.limit:
        shown = strongest(loadings, _COLUMNS_DRAWN)
        pages = np.array_split(shown, ceil(len(shown) / _COLUMNS_IN_A_PANEL))
        panels = [(replace(view, shown=page), boot) for page in pages]
    elif boot is not None and not view.is_chart:
        panels.insert(0, (view, None))
    figure, grid = panels_of_y(len(panels), single_size(panels[0][0].focus(loadings), loadings))
    for ax, (own_view, own_boot) in zip(grid.flat, panels, strict=True):
        plots.y_loadings(model, mode, bootstrap=own_boot, view=own_view, ax=ax)
        if boot is not None and not view.is_chart:
            plots.style.set_title(ax, "All loadings" if own_boot is None else "Thresholded")
    if view.is_chart and len(panels) > 1:
        reach = max(ax.get_xlim()[1] for ax in grid.flat)
        count = sum(len(ax.get_yticks()) for ax in grid.flat)
        for ax in grid.flat:
            ax.set(xlim=(-reach, reach), ylabel="")
            ax.locator_params("x", nbins=3)
        grid[0, 0].set_ylabel(f"{count} of the {loadings.size:,} columns of Y, by loading")
    if boot is not None:
        passed = np.count_nonzero(boot.y_loadings_thresholded[..., mode])
        caption += (
            f" {passed:,} of {loadings.size:,} values pass a {_level(boot)} bootstrap threshold "
            "that holds for the whole map at once"
        ) + ("; the others are in grey." if view.is_chart else ".")
    return Picture.of(figure, f"Loadings of Y on mode {mode + 1}", caption, "in sample")


def _covariate_intervals(results: CanonicalResults, mode: int) -> Table:
    model, boot = results.model, results.bootstrap
    weights = model.x_weights_[:, mode]
    rows = [
        [
            str(model.x_names_[row]),
            decimal(weights[row]),
            interval(boot.x_weights_interval[row, mode]),
            decimal(model.x_loadings_[row, mode]),
            interval(boot.x_loadings_interval[row, mode]),
        ]
        for row in strongest(weights, int(np.count_nonzero(weights)))
    ]
    span = f"{_level(boot)} interval"
    header = ["Covariate", "Weight", span, "Loading", span]
    return Table(f"Intervals for the covariates of mode {mode + 1}", header, rows, folded=True)


def _loading_table(results: CanonicalResults, mode: int, names: Any) -> Table:
    loadings, boot = results.model.y_loadings_[..., mode].ravel(), results.bootstrap
    shown = strongest(loadings, _COLUMNS_LISTED)
    header = ["Column of Y", "Loading"]
    rows = [[str(names[column]), decimal(loadings[column])] for column in shown]
    if boot is not None:
        header += [f"{_level(boot)} interval", "Passes the threshold"]
        ends = boot.y_loadings_interval[..., mode, :].reshape(-1, 2)
        passed = boot.y_loadings_thresholded[..., mode].ravel() != 0
        for row, column in zip(rows, shown, strict=True):
            row += [interval(ends[column]), "yes" if passed[column] else "no"]
    which = "all" if len(shown) == len(loadings) else "the strongest"
    caption = f"Loadings of {which} {len(shown)} columns of Y on mode {mode + 1}"
    return Table(caption, header, rows, folded=True)


def _level(bootstrap: Any) -> str:
    return f"{100 * bootstrap.confidence:g}%"
