import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

from plicca import InputError, complete
from plicca.completion import complete_with, contraction_shapes, entry_range, is_unique
from plicca.datasets import make_fragments

nan = np.nan


def partial_of(kernel, n_times=21, **design):
    data = make_fragments(1, kernel, n_times=n_times, **design)
    return np.where(data.domain, data.covariance, nan)


def chain(points):
    """The partial covariance of unit vectors, each known with its neighbours alone."""
    vectors = np.eye(3)[points]
    return vectors @ vectors.T * toeplitz([1, 1] + [nan] * (len(points) - 2))


def test_finite_rank_is_unique_and_brownian_motion_is_not(strict_device):
    assert is_unique(partial_of("K1"), device=strict_device)
    assert not is_unique(partial_of("K2"), device=strict_device)


def test_uniqueness_needs_one_interval_that_generates_the_rest():
    assert is_unique(chain([0, 1, 1, 1]))
    assert is_unique(chain([0, 0, 1, 1]))
    assert is_unique(chain([0, 0, 0, 1]))
    assert not is_unique(chain([0, 1, 1, 2]))
    assert is_unique(np.eye(3))


@given(seed=st.integers(0, 10_000), shuffle=st.booleans())
def test_contractions_give_completions_within_the_range(seed, shuffle):
    rng = np.random.default_rng(seed)
    order = rng.permutation(11) if shuffle else np.arange(11)
    partial = partial_of("K2", 11, n_intervals=4, length=0.4)[np.ix_(order, order)]
    draws = [rng.normal(size=shape) for shape in contraction_shapes(partial)]
    found = complete_with(partial, [draw / np.linalg.norm(draw, 2) for draw in draws])
    known = ~np.isnan(partial)
    assert_allclose(found[known], partial[known])
    assert np.linalg.eigvalsh(found)[0] > -1e-9
    assert abs(found - complete(partial)).max() > 1e-3
    row, column = rng.choice(np.argwhere(~known))
    low, high = entry_range(partial, row, column)
    assert low - 1e-6 <= found[row, column] <= high + 1e-6


def test_one_contraction_is_a_partial_correlation(strict_device):
    partial = toeplitz([1, 0.6, nan])
    found = complete_with(partial, [[[0.5]]], device=strict_device)
    assert found[0, 2] == pytest.approx(0.36 + 0.5 * 0.64)
    assert_allclose(complete_with(partial, [0]), complete(partial))


@pytest.mark.parametrize(
    ("contractions", "message"),
    [([], "0 matrices"), ([[[1.5]]], "singular value of 1.5"), ([np.eye(2)], r"give \(1, 1\)")],
)
def test_bad_contractions_are_named(contractions, message):
    with pytest.raises(InputError, match=message):
        complete_with(toeplitz([1, 0.6, nan]), contractions)


def test_along_a_chain_the_angles_add(strict_device):
    angles = np.array([0.2, 0.9, 0.3])
    partial = np.where(np.eye(4), 1, nan)
    partial[[0, 1, 2], [1, 2, 3]] = partial[[1, 2, 3], [0, 1, 2]] = np.cos(angles)
    found = entry_range(4 * partial, 3, 0, device=strict_device)
    assert_allclose(found, 4 * np.cos([1.4, 0.4]), atol=1e-6)


def test_across_one_overlap_the_range_has_a_closed_form():
    partial = partial_of("K2", n_intervals=2)
    # Time 0.2 given 0.4 has variance 0.1, and time 1 given 0.6 has 0.4.
    assert_allclose(entry_range(partial, 4, 20), [0, 0.4], atol=1e-6)
    assert entry_range(partial, 4, 8) == (0.2, 0.2)


def test_a_unique_completion_leaves_no_range():
    partial = partial_of("K1")
    assert_allclose(entry_range(partial, 0, 20), complete(partial)[0, 20], atol=1e-5)
