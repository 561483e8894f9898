import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from plicca.cca.heldout import held_out_figures, other_folds, pooled_correlations, score_sums, vote
from plicca.cca.posthoc import post_hoc_cca
from plicca.cca.selection import select_covariates
from plicca.core.folds import make_splits


def by_fold(x, y, splits):
    return [(torch.tensor(x[..., test, :]), torch.tensor(y[..., test, :])) for _, test in splits]


def tuned_figures(scores, splits):
    """Each fold at the setting that the other folds vote for."""
    sums = torch.stack([score_sums(pair) for pair in scores])
    n_rows = sum(len(test) for _, test in splits)
    settings = [vote(sums, voters, n_rows).sum(-1).argmax() for voters in other_folds(splits)]
    picked = [(x[at], y[at]) for (x, y), at in zip(scores, settings, strict=True)]
    return held_out_figures(picked, splits)


def test_tuning_among_noise_does_not_flatter():
    rng = np.random.default_rng(0)
    splits = make_splits(5, 100, None, rng)
    draws = (by_fold(*rng.normal(size=(2, 50, 100, 1)), splits) for _ in range(40))
    # The best of 50 settings would average 0.22.
    assert np.mean([float(tuned_figures(scores, splits).correlations) for scores in draws]) < 0.03


def test_tuning_finds_the_one_good_setting():
    rng = np.random.default_rng(0)
    splits, (x, y) = make_splits(5, 200, None, rng), rng.normal(size=(2, 20, 200, 1))
    y[7] = 0.8 * x[7] + 0.6 * y[7]
    assert_allclose(tuned_figures(by_fold(x, y, splits), splits).correlations, 0.8, atol=0.06)


def test_intervals_cover_and_widen_for_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 8
    splits, (x, y) = make_splits(5, 400, groups, rng), rng.normal(size=(2, 50, 300))[:, groups]
    scores = by_fold(x, 0.6 * x + 0.8 * y, splits)

    def coverage(groups):
        lower, upper = held_out_figures(scores, splits, groups).intervals.T
        return float(((lower < 0.6) & (upper > 0.6)).double().mean())

    assert coverage(None) < 0.8 and coverage(groups) > 0.95


def test_intervals_lean_upward_for_a_model_that_overfits():
    rng = np.random.default_rng(0)
    splits, (x, y) = make_splits(5, 100, None, rng), rng.normal(size=(2, 100, 1))
    figures = held_out_figures(by_fold(x, x + y, splits), splits)
    assert_allclose(figures.intervals_for(figures.correlations), figures.intervals)
    leaning = figures.intervals_for(torch.ones(1))
    assert (leaning > figures.intervals).all() and leaning[0, 0] < figures.correlations


def test_intervals_of_modes_that_are_not_there_cover_zero_however_they_overfit():
    rng = np.random.default_rng(0)
    splits, (x, y) = make_splits(5, 200, None, rng), rng.normal(size=(2, 200, 300))
    figures = held_out_figures(by_fold(x, y, splits), splits)
    lower, upper = figures.intervals_for(torch.full((300,), 0.8)).T
    faint = figures.correlations.atanh() < 3 * figures.errors
    assert (lower <= figures.intervals[:, 0] + 1e-12)[faint].all()
    assert float(((lower < 0) & (upper > 0)).double().mean()) > 0.95


def test_a_wild_score_lowers_the_figure_but_hides_nothing_from_tuning_or_the_evidence():
    rng = np.random.default_rng(0)
    splits, (x, y) = make_splits(5, 100, None, rng), rng.normal(size=(2, 100, 1))
    y = 0.95 * x + 0.3 * y
    x[3] = 999
    scores = by_fold(x, y, splits)
    figures = held_out_figures(scores, splits)
    assert abs(figures.correlations) < 0.3 and figures.stands_out(5)
    assert pooled_correlations(torch.stack([score_sums(pair) for pair in scores])) > 0.7


def test_clipping_lends_noise_no_evidence():
    rng = np.random.default_rng(0)
    splits, (x, y) = make_splits(5, 100, None, rng), rng.standard_t(3, size=(2, 100, 2000)) / 1.7
    evidence = held_out_figures(by_fold(x, y, splits), splits).evidence
    assert float((evidence > 1.96).double().mean()) < 0.035


def test_a_fold_without_the_mode_counts_as_uncorrelated():
    rng = np.random.default_rng(0)
    splits, x = make_splits(4, 2000, None, rng), rng.normal(size=(2000, 1))
    x[splits[0][1]] = 0
    assert_allclose(held_out_figures(by_fold(x, x, splits), splits).correlations, 0.75, atol=0.02)


@given(
    st.integers(1, 5),
    st.integers(1, 5),
    st.integers(1, 6),
    st.sampled_from(["cca", "ridge", "pls"]),
)
def test_post_hoc_scores_are_white_and_paired_for_any_weights(p, d, k, form):
    rng = np.random.default_rng(p + d)
    x, z, weights = (torch.tensor(rng.normal(size=s)) for s in [(3, 40, p), (3, 40, d), (3, p, d)])
    z = torch.cat([z, z[..., :1]], -1) + 5  # a collapsed latent, and no centring
    modes = post_hoc_cca(x, z, torch.cat([weights, weights[..., :1]], -1), k, form)
    found = torch.diag(torch.arange(k) < min(p, d)).double().numpy()
    for rows, latents, x_weights, y_weights, correlations in zip(x, z, *modes, strict=True):
        covariance = torch.cat([rows @ x_weights, latents @ y_weights], 1).T.cov(correction=0)
        paired = correlations.diag().numpy()
        assert_allclose(covariance, np.block([[found, paired], [paired, found]]), atol=1e-7)


def test_selection_takes_latents_in_any_units():
    rng = np.random.default_rng(0)
    x, z = (torch.tensor(rng.normal(size=(300, width))) for width in (40, 3))
    x = (x - x.mean(0)) / x.std(0, correction=0)
    z[:, :2] += 2 * x[:, [4, 9]]
    z = torch.cat([100 * z + 7, 0 * z[:, :1], z[:, :1]], 1)
    selection = select_covariates(x, z, make_splits(5, 300, None, rng), 2)
    assert selection.support.nonzero().flatten().tolist() == [4, 9]
    assert_allclose(selection.weights[[4, 9]], [[200, 0, 0, 0, 2], [0, 200, 0, 0, 0]], atol=15)
