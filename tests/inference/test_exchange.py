import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from plicca.inference.exchange import Permutations, last_mode_p_value, remove, span
from plicca.inference.parts import cut_into_parts, join_p_values

CPU = torch.device("cpu")


def p_value(x, y, rng, groups=None, confounds=None, count=39):
    n = len(x)
    design = np.ones((n, 1)) if confounds is None else np.column_stack([np.ones(n), confounds])
    nuisance = span(torch.from_numpy(design))
    groups = np.arange(n) if groups is None else groups
    moves = Permutations.draw(groups, np.zeros(n), count, rng, CPU)
    x, y = (remove(torch.from_numpy(scores), nuisance) for scores in (x, y))
    return last_mode_p_value(x, y, nuisance, moves, rng)


def test_statistics_match_a_plain_loop():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(7), [1, 2, 3, 1, 4, 2, 1]))
    basis = linalg.orth(np.column_stack([np.ones(14), rng.normal(size=14)]))
    residual = np.eye(14) - basis @ basis.T
    x, y = rng.normal(size=(2, 14)) @ residual
    moves = Permutations.draw(groups, groups % 2, 20, rng, CPU)
    means = np.array([y[groups == group].mean() for group in range(7)])
    expected = []
    for sources, signs in zip(moves.sources.numpy(), moves.signs.numpy(), strict=True):
        assert sorted(sources) == list(range(7))
        assert (sources % 2 == np.arange(7) % 2).all()
        moved = residual @ (means[sources][groups] + signs[groups] * (y - means[groups]))
        terms = np.bincount(groups, x * moved)
        expected.append(terms.sum() / np.linalg.norm(terms))
    found = moves.statistics(*map(torch.from_numpy, (x, y, basis)))
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert found[0] == pytest.approx(x @ y / np.linalg.norm(np.bincount(groups, x * y)))


def test_p_values_are_uniform_even_for_skewed_and_tied_scores():
    rng = np.random.default_rng(0)
    p_values = [
        p_value((rng.random((12, 1)) < 0.2) * 1.0, rng.exponential(size=(12, 1)), rng, count=9)
        for _ in range(500)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_large_groups_and_unequal_variances_keep_the_level():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(400):
        sizes = rng.choice([1, 1, 2, 10], 25)
        groups = np.repeat(np.arange(25), sizes)
        scale = np.exp(rng.normal(size=(25, 1)))[groups]
        x, y = scale * (rng.normal(size=(2, 25, 1))[:, groups] + rng.normal(size=(2, *scale.shape)))
        p_values.append(p_value(x + sizes[groups, None], y, rng, groups))
    assert np.mean(np.array(p_values) < 0.05) < 0.075


def test_a_confound_left_in_both_scores_is_no_mode():
    rng = np.random.default_rng(0)
    told, untold = [], []
    for _ in range(200):
        confound = rng.normal(size=(25, 1))
        x, y = confound + rng.normal(size=(2, 25, 1))
        told.append(p_value(x, y, rng, confounds=confound) < 0.05)
        untold.append(p_value(x, y, rng) < 0.05)
    assert np.mean(told) < 0.085
    assert np.mean(untold) > 0.5


def test_a_second_mode_that_only_leaks_the_first_is_no_mode():
    rng = np.random.default_rng(0)
    mixing = np.array([[1, 0.6], [0.3, 1]])
    by_rank, by_pair = [], []
    for _ in range(300):
        x, y = rng.normal(size=(2, 40, 2))
        y[:, 0] = 3 * x[:, 0] + y[:, 0]
        by_rank.append(p_value(x @ mixing, y @ mixing, rng) < 0.05)
        by_pair.append(p_value(x @ mixing[:, 1:], y @ mixing[:, 1:], rng) < 0.05)
    assert np.mean(by_rank) < 0.08
    assert np.mean(by_pair) > 0.5


def test_a_mode_that_turns_round_on_held_out_rows_is_no_evidence():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y = x + 0.3 * rng.normal(size=(40, 2))
    assert p_value(x, y, rng) < 0.05
    assert p_value(x, y * [1, -1], rng) > 0.95


def test_joining_is_stouffers_rule():
    p_values, weights = np.array([0.2, 0.01, 0.6]), np.array([1.0, 2.0, 2.5])
    expected = stats.combine_pvalues(p_values, "stouffer", weights).pvalue
    assert join_p_values(p_values, weights) == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(20, 200), st.integers(1, 4))
def test_parts_use_every_row_once_and_keep_groups_whole(seed, n_groups, n_blocks):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(n_groups), rng.integers(1, 6, n_groups)))
    parts = cut_into_parts(groups, groups % n_blocks, 4, 2, rng)
    assert 2 <= len(parts) <= 5
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert sum(len(set(groups[rows])) for rows in parts) == n_groups


def test_large_blocks_are_in_every_part_and_pairs_stay_together():
    rows, rng = np.arange(240), np.random.default_rng(0)
    assert all(len(set(part % 6)) == 6 for part in cut_into_parts(rows, rows % 6, 4, 1, rng))
    pairs = cut_into_parts(rows, rows // 2, 4, 1, rng)
    assert all(len(set(part // 2)) <= len(part) / 2 + 1 for part in pairs)
