"""The report of a covariance completion."""

from typing import Any

import numpy as np

from plicca import plots
from plicca.plots import style
from plicca.report.blocks import Block, Content, Picture, Section, Table, new_figure
from plicca.report.methods import folds
from plicca.report.results import CompletionResults
from plicca.report.wording import counted, listed

_COMPONENTS_SHOWN = 4
_PARTIAL_ESTIMATES = {
    "auto": "pairwise moments if the fragments are dense and else local linear smoothing",
    "pairwise": "pairwise moments",
    "smooth": "local linear smoothing",
    "reflected": "local linear smoothing on the reflected triangle",
}


def completion_content(results: CompletionResults) -> Content:
    model = results.model
    curves = model.as_curves(results.curves)
    n_subjects, n_visits = int(np.count_nonzero(curves.counts())), len(curves.time)
    observed = f"{model.domain_.mean():.0%}"
    finding = "Every pair of times was observed well enough, so nothing had to be completed."
    if not model.domain_.all():
        finding = (
            f"The covariance was estimated for {observed} of the pairs of times, and completed for "
            "the rest. The data cannot check that part: it assumes that distant times are related "
            "only through the times between them."
        )
    facts = [
        (f"{n_visits:,}", f"visits, {n_visits / n_subjects:.1f} per subject"),
        (observed, "of the covariance observed"),
        (f"{max(model.noise_variance_, 0) ** 0.5:.3g}", "standard deviation of the noise"),
    ]
    sections = [_covariance(results), _curves(results), _components(results)]
    methods = _describe(model, n_subjects, n_visits)
    return Content(
        "Covariance completion",
        finding,
        facts,
        sections,
        methods,
        n_subjects,
        {"the model": model},
    )


def _covariance(results: CompletionResults) -> Section:
    figure, grid = new_figure(1, 2, (5.2, 4.4))
    for ax, correlation in zip(grid.flat, (False, True), strict=True):
        plots.plot_covariance(
            results.model, correlation=correlation, time_label=results.time_label, ax=ax
        )
    caption = "The covariance of the curves without their noise, and the same as correlations."
    return Section("Covariance", [Picture.of(figure, "Completed covariance", caption, "in sample")])


def _curves(results: CompletionResults) -> Section:
    figure, grid = new_figure(1, 1, (8.0, 4.4))
    labels: dict[str, Any] = {"time_label": results.time_label, "value_label": results.value_label}
    plots.plot_curves(results.model, results.curves, ax=grid[0, 0], **labels)
    caption = (
        "Some well-followed subjects' visits, with each one's expected curve and the 95% band for "
        "a new visit. These subjects were part of the fit, and the bands' coverage was not checked "
        "on held-out visits."
    )
    return Section("Curves", [Picture.of(figure, "Predicted curves", caption, "in sample")])


def _components(results: CompletionResults) -> Section:
    model = results.model
    shares = model.explained_variance_ratio_[:_COMPONENTS_SHOWN]
    figure, grid = new_figure(1, 1, (7.0, 3.6))
    ax, order = grid[0, 0], model.grid_.argsort()
    for k, dashes in zip(range(len(shares)), ("-", "--", "-.", ":"), strict=False):
        function, name = model.components_[k, order], f"Component {k + 1}"
        ax.plot(model.grid_[order], function, dashes, color=style.PALETTE[k], label=name)
    style.label_axes(ax, results.time_label, "Eigenfunction (mean square 1)", grid="y")
    style.legend_above(ax, _COMPONENTS_SHOWN)
    rows = [
        [str(k + 1), f"{model.explained_variance_[k]:.3g}", f"{share:.1%}", f"{total:.1%}"]
        for k, (share, total) in enumerate(zip(shares, shares.cumsum(), strict=True))
    ]
    caption = "The main ways in which whole curves differ from the mean."
    blocks: list[Block] = [
        Table("Variance explained", ["Component", "Variance", "Share", "Running total"], rows),
        Picture.of(figure, "Principal components", caption, "in sample"),
    ]
    return Section("Components", blocks)


def _describe(model: Any, n_subjects: int, n_visits: int) -> list[str]:
    sentences = [
        f"We estimated the {'mean and ' if model.center else ''}covariance of curves from "
        f"{counted(n_visits, 'visit')} of {counted(n_subjects, 'subject')}, on a grid of "
        f"{len(model.grid_):,} times from {model.grid_.min():.4g} to {model.grid_.max():.4g}."
    ]
    if model.n_outliers_:
        sentences.append(
            f"Of these, {counted(model.n_outliers_, 'visit')} lay so far from the rest that hidden "
            "visits were predicted better without them, and they were left out."
        )
    if not model.center:
        sentences.append("The mean was taken to be zero.")
    if model.method == "shrunken":
        sentences.append(
            "The estimate came from Gaussian EM, shrunk towards a fitted mixed model, whose share "
            f"({model.shrinkage_:.0%}) was chosen by {folds(model.cv)} over subjects."
        )
    else:
        sentences.append(f"The covariance was estimated by {_PARTIAL_ESTIMATES[model.partial]}.")
    chosen = "given in advance"
    if isinstance(model.domain, str):
        chosen = f"chosen from the data (min_subjects = {model.min_subjects})"
    domain = f"The domain of observed pairs of times was {chosen}"
    if model.domain_.all():
        sentences.append(f"{domain}, and held all pairs, so nothing was completed.")
    else:
        sentences.append(
            f"{domain}; outside its {counted(len(model.intervals_), 'overlapping interval')}, the "
            "covariance is the canonical completion (Waghmare 2023)."
        )
    if model.method == "truncated" and len(model.ranks_):
        sentences.append(
            f"The inverses on the overlaps kept {listed(model.ranks_, 20)} eigenvalues, and the "
            "result need not be positive semidefinite."
        )
    return [
        *sentences,
        f"The noise variance was estimated as {model.noise_variance_:.3g}.",
        "Each subject's curve is the Gaussian conditional expectation given their visits.",
    ]
