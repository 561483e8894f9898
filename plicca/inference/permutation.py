"""The test of each mode on held-out rows. docs/inference.md says why it is valid."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from plicca.cca.base import CanonicalModel
from plicca.cca.confounds import ConfoundBasis
from plicca.cca.heldout import plain_sums, pooled_correlations
from plicca.cca.study import Study
from plicca.cca.tables import align_rows
from plicca.core.arrays import as_numpy, as_tensor
from plicca.core.errors import InputError
from plicca.core.folds import as_labels
from plicca.core.progress import progress
from plicca.core.random import RandomState, draw_seed, make_rng
from plicca.core.settings import check_number
from plicca.inference.exchange import Permutations, last_mode_p_value, remove, span
from plicca.inference.parts import cut_into_parts, free_groups, join_p_values
from plicca.inference.results import PermutationResult
from plicca.inference.subjects import Subjects, count_folds, run_all

# A part needs this many rows beyond its nuisance columns and the modes tested.
_SPARE_ROWS = 2


class _Fit(NamedTuple):
    """A model fitted on the parts before some part."""

    n_training: int
    n_modes: int
    scores: Tensor  # (2, n, k), and 0 for the rows that it saw


class _Evidence(NamedTuple):
    """What one part says of one mode."""

    p_value: float
    weight: float
    sums: Tensor


def permutation_test(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    blocks: Any = None,
    confounds: Any = None,
    n_permutations: int = 999,
    random_state: RandomState = None,
    *,
    times: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> PermutationResult:
    """Test whether each of `model`'s modes is real, with family-wise error controlled.

    The study is cut at random into parts. Each part but the first is scored by a copy of `model`
    that was tuned and fitted on the parts before it, and its scores are permuted. That takes
    fewer than `model.cv` fits, however many permutations there are. `model` is not changed.

    Parameters
    ----------
    groups : (n,) labels of families or of subjects with several visits, which move as a whole.
    blocks : (n,) labels, such as sites. Rows are compared only with others of their block.
    confounds : (n, c), as in `fit`.
    n_jobs : how many fits joblib runs at once.

    Examples
    --------
    >>> from plicca import SparseCCA, datasets
    >>> study = datasets.make_study(200, correlations=[0.8], random_state=0)
    >>> test = permutation_test(SparseCCA(n_components=2), study.X, study.Y, random_state=0)
    >>> test.p_values < 0.05
    array([ True, False])
    """
    check_number("n_permutations", n_permutations, minimum=1, integer=True)
    rng = make_rng(random_state)
    X, y, groups, confounds, blocks = align_rows(
        X=X, y=y, groups=groups, confounds=confounds, blocks=blocks
    )
    subjects, study = Subjects.read(model, X, y, groups, confounds, times)
    units, n_rows = subjects.units, len(subjects)
    blocks = np.zeros(n_rows, int) if blocks is None else as_labels(blocks, "blocks", n_rows)
    n_confounds = 0 if study.confounds is None else study.confounds.values.shape[1]
    most_fits = max(count_folds(model.cv) - 1, 1)
    parts = cut_into_parts(units, blocks, most_fits, n_confounds + model.n_components, rng)
    nuisances = [_nuisance(study, rows, blocks) for rows in parts[1:]]
    room = [len(basis) - basis.shape[1] - _SPARE_ROWS for basis in nuisances]
    if max(room) < 1:
        raise InputError(
            f"confounds and blocks use up all {len(parts[-1])} held-out rows, which leaves nothing "
            "to test; use fewer of them."
        )

    tasks = [(model, subjects, parts, last, draw_seed(rng)) for last in range(1, len(parts))]
    fits: list[_Fit] = []
    evidence: list[list[_Evidence]] = [[] for _ in range(model.n_components)]
    with progress("Testing the modes", len(tasks), verbose) as advance:
        results = run_all(_fit_before, tasks, subjects.workers(n_jobs))
        for fit, rows, nuisance, most_modes in zip(
            results, parts[1:], nuisances, room, strict=True
        ):
            fits.append(fit)
            freedom = free_groups(units[rows], blocks[rows])
            n_modes = min(max(fit.n_modes for fit in fits), most_modes) if freedom else 0
            moves = Permutations.draw(units[rows], blocks[rows], n_permutations, rng, study.device)
            for mode in range(n_modes):
                # Any earlier fit will do, so one that misses a mode costs no held-out rows.
                latest = next(fit for fit in reversed(fits) if fit.n_modes > mode)
                x_scores, y_scores = remove(latest.scores[:, rows, : mode + 1], nuisance)
                p_value = last_mode_p_value(x_scores, y_scores, nuisance, moves, rng)
                weight = (freedom * latest.n_training) ** 0.5
                sums = plain_sums((x_scores[:, mode:], y_scores[:, mode:]))
                evidence[mode].append(_Evidence(p_value, weight, sums))
            advance()
    correlations, p_values = np.array([_conclude(pieces) for pieces in evidence]).T
    p_values = np.ceil(p_values * (n_permutations + 1)).clip(1) / (n_permutations + 1)
    return PermutationResult(correlations, np.maximum.accumulate(p_values), n_permutations)


def _fit_before(
    model: CanonicalModel, subjects: Subjects, parts: list[np.ndarray], first_unseen: int, seed: int
) -> _Fit:
    seen, unseen = np.concatenate(parts[:first_unseen]), np.concatenate(parts[first_unseen:])
    fitted = subjects.take(np.sort(seen)).fit(model, seed)
    held_out = subjects.take(unseen).scores(fitted)
    scores = held_out.new_zeros(2, len(subjects), model.n_components)
    scores[:, unseen] = held_out
    return _Fit(len(seen), fitted.n_components_, scores)


def _nuisance(study: Study, rows: np.ndarray, blocks: np.ndarray) -> Tensor:
    """An orthonormal basis (len(rows), r) for the blocks and confounds of one part.

    A fit's estimate of the confounds' effects errs, and leaves a function of the confounds in
    both views' held-out scores. Removing them afresh within the part takes that out exactly.
    """
    indicators = blocks[rows, None] == np.unique(blocks[rows])
    columns = as_tensor(indicators / indicators.mean(0) ** 0.5, "blocks", study.device)
    if study.confounds is not None:
        index = torch.as_tensor(rows, device=study.device)
        regressors = ConfoundBasis.fit(study.confounds, index).regressors(study.confounds)
        columns = torch.cat([columns, regressors[index]], 1)
    return span(columns)


def _conclude(pieces: list[_Evidence]) -> tuple[float, float]:
    """A mode's pooled correlation and p-value."""
    if not pieces:
        return 0.0, 1.0
    p_values, weights, sums = zip(*pieces, strict=True)
    correlation = as_numpy(pooled_correlations(torch.stack(sums))).item()
    if abs(correlation) < 1e-9:
        return 0.0, 1.0
    return correlation, join_p_values(np.array(p_values), np.array(weights))
