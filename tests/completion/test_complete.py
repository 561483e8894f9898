import re
from itertools import pairwise

import chompack
import cvxopt
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from statsmodels.tsa.arima_process import arma_acovf

from plicca import InputError, complete
from plicca.completion import extend_stationary
from plicca.datasets import make_fragments

nan = np.nan
seeds = st.integers(0, 10_000)


def band(size, width):
    return abs(np.arange(size)[:, None] - np.arange(size)) <= width


def staircase(rng, size):
    first = np.maximum.accumulate(np.arange(size) - rng.integers(1, size // 2, size)).clip(0)
    reached = np.arange(size) >= first[:, None]
    return reached & reached.T


def random_tree(rng, size):
    known, cliques = np.eye(size, dtype=bool), [np.array([0])]
    for point in range(1, size):
        parent = cliques[rng.integers(len(cliques))]
        cliques.append(np.r_[rng.permutation(parent)[: rng.integers(1, 6)], point])
        known[np.ix_(cliques[-1], cliques[-1])] = True
    order = rng.permutation(size)
    return known[np.ix_(order, order)]


def random_covariance(rng, size, rank):
    factor = rng.normal(size=(size, rank))
    return factor @ factor.T / rank


def by_chompack(partial):
    rows, columns = np.nonzero(np.tril(~np.isnan(partial)))
    entries = cvxopt.spmatrix(partial[rows, columns], rows, columns, partial.shape)
    pattern = chompack.symbolic(entries, p=chompack.maxcardsearch)
    return np.array(chompack.psdcompletion(chompack.cspmatrix(pattern) + entries, reordered=False))


@pytest.mark.parametrize("width", [1, 7, 90])
@pytest.mark.parametrize("kernel", [np.minimum, lambda s, t: np.exp(-3 * abs(s - t))])
def test_markov_processes_are_recovered_from_a_band(kernel, width, device):
    times = np.linspace(0, 1, 300)
    truth = kernel(times[:, None], times)
    found = complete(np.where(band(300, width), truth, nan), device=device)
    assert_allclose(found, truth, rtol=0, atol=1e-10)


@pytest.mark.parametrize("pattern", [staircase, random_tree, lambda _, size: band(size, size // 3)])
@given(seed=seeds, size=st.integers(6, 130))
def test_it_keeps_the_entries_and_agrees_with_chompack(pattern, seed, size, device):
    rng = np.random.default_rng(seed)
    truth, known = random_covariance(rng, size, size + 5), pattern(rng, size)
    partial = np.where(known, truth, nan)
    found = complete(partial, device=device)
    assert_array_equal(found[known], truth[known])
    assert_array_equal(found, found.T)
    assert_array_equal(np.isnan(partial), ~known)
    assert_allclose(np.linalg.inv(found)[~known], 0, atol=1e-8)
    assert_allclose(found, by_chompack(partial), rtol=0, atol=1e-9)


@pytest.mark.parametrize("rank", [3, 60])
@given(seed=seeds)
def test_the_order_of_the_steps_does_not_matter(rank, seed):
    rng = np.random.default_rng(seed)
    partial = np.where(staircase(rng, 40), random_covariance(rng, 40, rank), nan)
    found = complete(partial)
    assert_allclose(complete(partial[::-1, ::-1])[::-1, ::-1], found, atol=1e-7)
    order = np.ix_(*[rng.permutation(40)] * 2)
    assert_allclose(complete(partial[order]), found[order], atol=1e-7)


def test_completing_the_middle_first_changes_nothing():
    partial = np.where(band(30, 4), random_covariance(np.random.default_rng(0), 30, 40), nan)
    begun = partial.copy()
    begun[8:22, 8:22] = complete(partial[8:22, 8:22])
    assert_allclose(complete(begun), complete(partial), atol=1e-12)


@pytest.mark.parametrize("n_intervals", [2, 3, 9, 41])
def test_a_covariance_of_rank_four_is_recovered(n_intervals):
    data = make_fragments(1, "K1", n_intervals=n_intervals)
    found = complete(np.where(data.domain, data.covariance, nan))
    assert_allclose(found, data.covariance, rtol=0, atol=1e-8)


def test_singular_overlaps_follow_the_pseudo_inverse():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(9, 6))
    factor[4], factor[5] = 2 * factor[3], 0
    truth = factor @ factor.T
    partial = truth.copy()
    partial[:3, 6:] = partial[6:, :3] = nan
    expected = truth[:3, 3:6] @ np.linalg.pinv(truth[3:6, 3:6]) @ truth[3:6, 6:]
    assert_allclose(complete(partial)[:3, 6:], expected, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_ill_conditioned_band_gives_a_covariance(dtype):
    truth = make_fragments(1, "K3").covariance
    found = complete(np.where(band(100, 20), truth, nan).astype(dtype))
    values = np.linalg.eigvalsh(found)
    assert values[0] > -(1e-11 if dtype is np.float64 else 1e-6) * values[-1]


def test_each_row_may_have_its_own_units():
    partial = np.where(band(20, 5), random_covariance(np.random.default_rng(1), 20, 4), nan)
    scale = np.outer(*[np.logspace(-6, 6, 20)] * 2)
    assert_allclose(complete(partial * scale) / scale, complete(partial), atol=1e-9)


@given(seed=seeds)
def test_a_pattern_that_is_not_chordal_is_refused_with_a_true_cycle(seed):
    rng = np.random.default_rng(seed)
    known = np.triu(rng.random((14, 14)) < 0.3)
    known = known | known.T | band(14, 1)
    known[:4, :4] = toeplitz([1, 1, 0, 1])
    with pytest.raises(InputError, match="not chordal") as caught:
        complete(np.where(known, np.eye(14), nan))
    cycle = [int(number) for number in re.findall(r"\d+", str(caught.value))]
    assert len(cycle) > 4 and cycle[0] == cycle[-1]
    assert all(known[pair] for pair in pairwise(cycle))
    assert (known[np.ix_(cycle[1:], cycle[1:])].sum(1) == 3).all()


@pytest.mark.parametrize(
    ("partial", "message"),
    [
        (np.ones((2, 3)), r"shape \(2, 3\)"),
        ([[1, 0], [0, nan]], r"variance nan at \(1, 1\)"),
        ([[-1, 0], [0, 1]], r"variance -1 at \(0, 0\)"),
        ([[1, 0.5], [nan, 1]], r"gives entry \(0, 1\) but not \(1, 0\)"),
        ([[1, 0.5], [0.2, 1]], "make it symmetric"),
        ([[1, np.inf], [np.inf, 1]], r"inf at \(0, 1\)"),
        ([[1, 0, nan], [0, 1, 2], [nan, 2, 1]], r"2 at \(1, 2\)"),
        ([[0, 0.1], [0.1, 1]], r"0.1 at \(0, 1\)"),
    ],
)
def test_bad_entries_are_named(partial, message):
    with pytest.raises(InputError, match=message):
        complete(partial)


@pytest.mark.parametrize("width", [3, 25])
def test_an_indefinite_block_is_narrowed_to_its_rows(width):
    partial = np.where(band(60, width), np.eye(60), nan)
    partial[30:33, 30:33] = toeplitz([1, 0.9, -0.9])
    with pytest.raises(InputError, match="among rows 30 to 32:"):
        complete(partial)


def test_unconnected_parts_are_named_and_left_uncorrelated():
    partial = np.kron([[1, nan], [nan, 1]], toeplitz([1, 0.5]))
    with pytest.warns(UserWarning, match="rows 0 to 1 and rows 2 to 3"):
        assert_array_equal(complete(partial), np.nan_to_num(partial))


def test_frames_are_aligned_by_name():
    frame = pd.DataFrame(toeplitz([1, 0.5, nan]), list("abc"), list("abc"))
    found = complete(frame[list("cab")])
    assert list(found.columns) == list("abc")
    assert found.loc["a", "c"] == pytest.approx(0.25)


@pytest.mark.parametrize("pattern", [staircase, random_tree])
def test_tensors_stay_on_their_device(pattern, strict_device):
    rng = np.random.default_rng(0)
    partial = np.where(pattern(rng, 60), random_covariance(rng, 60, 70), nan)
    found = complete(torch.from_numpy(partial).to(strict_device))
    assert found.device.type == torch.device(strict_device).type
    assert_allclose(found.cpu(), by_chompack(partial), atol=1e-9)


def test_the_stationary_extension_is_the_autoregression(strict_device):
    truth = arma_acovf([1, -0.9, 0.5], [1], 30)
    assert_allclose(extend_stationary(truth[:4], 30, device=strict_device), truth, atol=1e-10)


def test_the_stationary_extension_is_a_row_of_the_completion():
    lags = [3, 2, 0.5, 0.2]
    assert_allclose(extend_stationary(lags, 12), complete(toeplitz(lags + [nan] * 8))[0])
    wave = np.cos(0.7 * np.arange(40))
    assert_allclose(extend_stationary(wave[:6], 40), wave, atol=1e-8)
    assert_array_equal(extend_stationary([2.0], 3), [2, 0, 0])
    with pytest.raises(InputError, match="lags 0 to 2"):
        extend_stationary([1, 0.9, -0.9, 0], 9)
