"""Choosing how cautious the selection is, by the held-out rows of each fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plicca.cca.heldout import (
    Scores,
    held_out_figures,
    other_folds,
    pooled_correlations,
    score_sums,
    vote,
)
from plicca.cca.posthoc import post_hoc_cca
from plicca.cca.study import Study
from plicca.core.arrays import as_numpy
from plicca.core.folds import Split
from plicca.neural.modes import N_LEVELS, ModeSearch, SparseModes
from plicca.neural.views import View

# Each e-fold more columns must raise the held-out sum by this many of its standard errors, since a
# column that fits the study by chance also fits its held-out rows.
_COST_OF_COLUMNS = 1.0
# Held-out standard errors that a mode needs for any level, and for the most cautious one.
_EVIDENCE, _HINT = 2.8, 1.7


@dataclass
class Choice:
    """The modes of each view at its own choice of level, and the table of levels tried."""

    modes: list[SparseModes]
    table: dict[str, np.ndarray]


def choose_modes(
    study: Study,
    splits: list[Split],
    views: list[View],
    n_modes: int,
    penalty: float | str,
    advance: Callable[[], None],
) -> Choice:
    """Modes for each fold at the level that the other folds favour, then for the whole study."""

    if penalty == math.inf:
        table = {"penalty": np.array([math.inf]), "n_selected": np.zeros(1), "score": np.zeros(1)}
        return Choice([no_modes(view, math.inf) for view in views], table)

    def search(view: View) -> ModeSearch:
        smoothers = view.smoothers(np.random.default_rng(study.seed))
        advance()
        return ModeSearch(view.x[view.train], smoothers, n_modes, study.membership, view.groups)

    def levels(found: ModeSearch) -> list[SparseModes]:
        if isinstance(penalty, str):
            return [found.at_level(level) for level in range(N_LEVELS)]
        return [found.at_penalty(penalty)]

    tried = [levels(search(view)) for view in views[:-1]]
    sums = torch.stack(
        [
            torch.stack([score_sums(_held_out(view, modes, n_modes)) for modes in own])
            for view, own in zip(views, tried, strict=False)
        ]
    )
    sizes = sums.new_tensor([[int(modes.weights.any(1).sum()) for modes in own] for own in tried])

    n_rows = sum(len(test) for _, test in splits)

    def choose(voters: list[int]) -> int:
        return _best_level(vote(sums, voters, n_rows), sizes.mean(0), n_rows)

    chosen = [own[choose(voters)] for own, voters in zip(tried, other_folds(splits), strict=True)]
    whole = search(views[-1])
    if isinstance(penalty, str):
        scores = [
            _held_out(view, modes, n_modes) for view, modes in zip(views, chosen, strict=False)
        ]
        figures = held_out_figures(scores, splits, study.groups, study.sites)
        level = choose(list(range(len(splits)))) if figures.stands_out(_EVIDENCE) else 0
        modes = whole.at_level(level)
        chosen.append(modes if figures.stands_out(_HINT) else no_modes(views[-1], modes.penalty))
    else:
        chosen.append(whole.at_penalty(penalty))
    table = {
        "penalty": np.mean([[modes.penalty for modes in own] for own in tried], axis=0),
        "n_selected": as_numpy(sizes.mean(0)),
        "score": as_numpy(pooled_correlations(sums).sum(-1)),
    }
    return Choice(chosen, table)


def _held_out(view: View, modes: SparseModes, n_modes: int) -> Scores:
    if not modes.weights.shape[1]:
        none = view.x.new_zeros(len(view.test), n_modes)
        return none, none
    latents = modes.encoder(view.coordinates[view.test])
    found = post_hoc_cca(view.x[view.train], modes.seen, modes.weights, n_modes)
    return view.x[view.test] @ found.x_weights, latents @ found.y_weights


def _best_level(correlations: Tensor, sizes: Tensor, n_rows: int) -> int:
    """The level for held-out `correlations` (levels, k): the most cautious, short of evidence."""
    standard_error = (1 - correlations.square()).norm(dim=1) / n_rows**0.5
    costs = _COST_OF_COLUMNS * sizes.log1p() * standard_error.min()
    # Modes within chance of zero have no say, lest columns be added to chase them.
    return int((correlations.clamp_min(2 / n_rows**0.5).sum(1) - costs).argmax())


def no_modes(view: View, penalty: float) -> SparseModes:
    """What a view has when B is zero."""
    return SparseModes.empty(view.x[view.train], view.coordinates.shape[1], penalty)
