import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy.linalg import block_diag, fractional_matrix_power
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import plicca
from plicca import FunctionalGraphicalLasso, InputError
from plicca.core.grids import quadrature_weights
from plicca.datasets import make_network
from plicca.plots.graphs import plot_graphs

CHAIN = np.abs(np.subtract.outer(range(6), range(6))) == 1


def chain(n_samples=120, n_times=8, seed=0):
    curves = np.random.default_rng(seed).standard_normal((n_samples, 6, n_times)).cumsum(2)
    for node in range(1, 6):
        curves[:, node] = 0.7 * (curves[:, node - 1] + curves[:, node])
    return curves


@pytest.fixture
def lasso(device):
    def make(*args, **settings):
        defaults = {"device": device, "random_state": 0, "n_subsamples": 6}
        return FunctionalGraphicalLasso(*args, **defaults | settings)

    return make


def test_the_correlation_is_the_thesiss_formula_on_unequal_uneven_grids(lasso):
    rng = np.random.default_rng(0)
    sizes = {"a": 5, "b": 1, "c": 40}
    curves = {name: rng.standard_normal((30, size)).cumsum(1) for name, size in sizes.items()}
    times = {name: rng.random(size) for name, size in sizes.items()}
    model = lasso(0.1, 0.02, balance=1).fit(curves, times=times)
    weights = np.concatenate([quadrature_weights(torch.tensor(t)) for t in times.values()])
    covariance = np.cov((np.hstack(list(curves.values())) * np.sqrt(weights)).T)
    own = [covariance[part, part] for part in (slice(5), slice(5, 6), slice(6, 46))]
    ridged = [block + 0.02 * np.trace(block) * np.eye(len(block)) for block in own]
    root = fractional_matrix_power(block_diag(*ridged), -0.5)
    expected = np.eye(46) + root @ (covariance - block_diag(*own)) @ root
    np.testing.assert_allclose(model.correlation_, expected, atol=1e-10)
    assert list(model.node_names_) == ["a", "b", "c"]
    assert model.strength_[0, 2] == pytest.approx(np.linalg.norm(model.precision_[:5, 6:]))
    assert model.strength_[1, 1] == pytest.approx(model.precision_[5, 5])


def test_the_precision_solves_the_problem_for_the_correlation(lasso):
    model = lasso(0.9, 0.01, tol=1e-12).fit(chain(n_samples=12, n_times=20))
    precision = model.precision_
    gradient = (np.linalg.inv(precision) - model.correlation_).reshape(6, 20, 6, 20)
    norms = np.sqrt((gradient**2).sum((1, 3)))
    np.testing.assert_array_equal(precision, precision.T)
    np.testing.assert_allclose(norms[model.adjacency_], 0.9, atol=1e-5)
    assert norms.max() < 0.9 + 1e-5
    assert norms.diagonal().max() < 1e-5
    assert model.adjacency_.any()


def test_no_penalty_inverts_and_a_large_one_leaves_nothing(lasso):
    model = lasso(0, 0.01).fit(chain())
    np.testing.assert_allclose(model.precision_ @ model.correlation_, np.eye(48), atol=1e-8)
    model = lasso(100.0).fit(chain())
    np.testing.assert_array_equal(model.precision_, np.eye(48))
    assert model.edges().empty


def test_defaults_find_a_chain_and_none_of_its_indirect_pairs(strict_device):
    model = FunctionalGraphicalLasso(device=strict_device, random_state=0).fit(chain(400))
    np.testing.assert_array_equal(model.adjacency_, CHAIN)
    np.testing.assert_array_equal(model.edge_probabilities_, CHAIN)
    assert list(model.edges()) == ["first", "second", "strength", "probability"]
    assert model.precision_.shape == model.correlation_.shape == (48, 48)


def test_other_ways_in_make_every_tensor_on_the_device(strict_device):
    curves = chain()
    curves[0, 0, 0] = np.nan
    model = FunctionalGraphicalLasso(n_edges=5, solver="admm", device=strict_device)
    np.testing.assert_array_equal(model.fit(curves).adjacency_, CHAIN)
    assert model.path(chain(n_times=50), 3).adjacencies[-1].any()


@pytest.mark.parametrize(("setup", "recall"), [(2, 0.2), (3, 0.9)])
def test_defaults_on_small_setups(lasso, setup, recall):
    network = make_network(setup, n_nodes=24, random_state=0)
    found = lasso().fit(network.curves).adjacency_
    assert network.adjacency[found].mean() >= 0.8
    assert found[network.adjacency].mean() >= recall


def test_the_long_tail_of_chance_among_many_nodes_does_not_choose_the_ridge(lasso):
    curves = make_network(2, n_nodes=300, n_times=20, random_state=0).curves
    assert 0.003 < lasso(100.0).fit(curves).ridge_ < 0.04


@pytest.mark.parametrize("amplitudes", [0, 0.6])
def test_uncorrelated_nodes_give_next_to_no_edges_even_with_large_subjects(lasso, amplitudes):
    rng, edges = np.random.default_rng(0), 0
    for _ in range(8):
        scales = np.exp(amplitudes * rng.standard_normal((60, 1, 1)))
        curves = scales * rng.standard_normal((60, 15, 10)).cumsum(2)
        edges += len(lasso().fit(curves).edges())
    assert edges <= 8


def test_copied_subjects_count_once(lasso):
    curves = np.random.default_rng(0).standard_normal((30, 8, 6))
    curves[0, 0, 0] = np.nan
    with pytest.warns(UserWarning, match="30 of the 120 rows"):
        model = lasso().fit(curves.repeat(4, axis=0))
    assert model.edges().empty and model.n_samples_ == 30


@pytest.mark.parametrize(("degree", "n_edges"), [(1, 3), (0, 0)])
def test_a_cap_that_sets_the_number_of_edges_says_so(lasso, degree, n_edges):
    with pytest.warns(UserWarning, match=rf"not the data, set the number of edges \({n_edges}\)"):
        model = lasso(max_mean_degree=degree).fit(chain(400))
    assert model.capped_ and len(model.edges()) == n_edges
    assert "set by the cap" in plot_graphs({"a": model}, Figure().subplots(1, 1))[0].get_title()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"max_mean_degree": 1.7}, {"n_edges": 5}])
def test_a_cap_that_takes_no_edge_away_is_silent(lasso, settings):
    model = lasso(**settings).fit(chain(400))
    assert not model.capped_ and len(model.edges()) == 5


def test_the_chosen_settings_and_the_seed_reproduce_the_fit(lasso):
    curves = make_network(2, n_nodes=12, n_times=20, random_state=1).curves
    before = curves.copy()
    model = lasso().fit(curves)
    again = clone(model).fit(chain()).fit(curves)
    np.testing.assert_allclose(again.edge_probabilities_, model.edge_probabilities_)
    fixed = lasso(model.penalty_, model.ridge_).fit(curves)
    np.testing.assert_array_equal(fixed.adjacency_, model.adjacency_)
    assert fixed.edge_probabilities_ is None
    np.testing.assert_array_equal(curves, before)


@pytest.mark.parametrize("scale", [1e-6, 1e6, 10.0 ** np.arange(-6, 6, 2)[:, None]])
@pytest.mark.parametrize("gaps", [0, 0.05])
def test_units_change_nothing(lasso, scale, gaps):
    curves = chain()
    curves[np.random.default_rng(1).random(curves.shape) < gaps] = np.nan
    model, scaled = lasso().fit(curves), lasso().fit((curves + 50) * scale)
    assert scaled.ridge_ == model.ridge_
    np.testing.assert_allclose(scaled.strength_, model.strength_, atol=2e-3)
    np.testing.assert_array_equal(scaled.adjacency_, CHAIN)


def test_the_grid_its_order_and_the_basis_change_nothing(lasso):
    rng = np.random.default_rng(0)
    coefficients = chain(n_times=4)

    def strengths(curves, **how):
        return np.triu(lasso(0.8, 0.05).fit(curves, **how).strength_, 1)

    expected = strengths(coefficients)
    uneven = rng.permutation(((np.arange(400) + 0.5) / 400) ** 2)
    for times in ((np.arange(20) + 0.5) / 20, uneven):
        cosines = np.sqrt(2) * np.cos(np.pi * np.arange(1, 5)[:, None] * times)
        found = strengths(coefficients @ cosines, times=times)
        np.testing.assert_allclose(found, expected, atol=3e-3)
    basis = rng.standard_normal((4, 4))
    found = strengths(coefficients @ np.linalg.inv(basis), gram=basis @ basis.T)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_covariance_gives_what_its_curves_give(lasso):
    curves = chain()
    covariance = np.cov(curves.reshape(120, -1).T)
    model = lasso(n_edges=7).fit(curves)
    given = lasso(n_edges=7).fit_covariance(covariance, 8, n_samples=120)
    assert given.ridge_ == model.ridge_
    np.testing.assert_allclose(given.precision_, model.precision_, atol=1e-3)


def test_gaps_give_the_projected_pairwise_covariance(lasso):
    curves = chain(n_samples=40)
    curves[np.random.default_rng(1).random(curves.shape) < 0.2] = np.nan
    centred = np.ma.masked_invalid(curves - np.nanmean(curves, 0)).reshape(40, -1)
    pairwise = (centred[:, :, None] * centred[:, None]).mean(0).filled()
    scales = np.sqrt(np.outer(pairwise.diagonal(), pairwise.diagonal()))
    values, vectors = np.linalg.eigh(pairwise / scales)
    assert values[0] < 0
    projected = vectors * values.clip(0) @ vectors.T * scales
    expected = lasso(1.0, 0.05).fit_covariance(projected, [8] * 6).correlation_
    found = lasso(1.0, 0.05, gaps="pairwise").fit(curves).correlation_
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("share", [0.002, 0.1])
def test_gaps_in_smooth_curves_cost_few_edges(lasso, share):
    network = make_network(1, 150, 12, random_state=0)
    network.curves[np.random.default_rng(0).random(network.curves.shape) < share] = np.nan
    network.curves[:5, 0] = np.nan
    found = lasso().fit(network.curves).adjacency_
    assert found.diagonal(1).mean() > 0.8
    assert network.adjacency[found].mean() >= 0.8


@pytest.mark.parametrize("level", [0, 0.1, 1e9 / 3, np.nan])
def test_a_flat_channel_is_isolated_and_changes_no_other(lasso, level):
    model = lasso().fit(np.concatenate([chain(), np.full((120, 1, 8), level)], axis=1))
    assert not model.adjacency_[6].any()
    np.testing.assert_allclose(model.strength_[:6, :6], lasso().fit(chain()).strength_, atol=1e-3)


def test_all_flat_or_duplicated_channels_give_a_finite_fit(lasso):
    assert not lasso().fit(np.ones((20, 3, 4))).adjacency_.any()
    assert not lasso().path(np.ones((20, 3, 4)), 3).adjacencies.any()
    model = lasso().fit(chain()[:, [0, 0, 5]])
    assert model.adjacency_[0, 1]
    assert np.isfinite(model.precision_).all()
    with pytest.warns(UserWarning, match="exactly 2 edges"):
        lasso(n_edges=2).fit(np.concatenate([chain()[:, :2], np.ones((120, 1, 8))], axis=1))


def test_the_path_holds_the_fits(lasso):
    path = lasso().path(chain(), 6, density=1)
    counts = path.adjacencies.sum((1, 2)) // 2
    assert counts[0] == 0 and counts[-1] >= 12
    assert (np.diff(path.penalties) < 0).all() and path.gaps.max() <= 1e-5
    single = lasso(path.penalties[3], path.ridge).fit(chain())
    np.testing.assert_allclose(path.strengths[3], single.strength_, atol=3e-3)
    assert path.entry_penalties[CHAIN].min() > path.entry_penalties[~CHAIN].max()


@pytest.mark.parametrize("solver", ["proximal", "admm"])
def test_stopping_early_says_how_far_off(lasso, solver):
    with pytest.warns(ConvergenceWarning, match="optimality gap of at most"):
        model = lasso(0.1, max_iter=2, solver=solver).fit(chain())
    assert model.tol < model.gap_ < np.inf


def test_a_saved_model_is_the_same_and_depends_on_no_row(lasso, tmp_path):
    model = lasso().fit(torch.tensor(chain()), node_names=list("abcdef"))
    model.save(tmp_path / "graph.safetensors")
    for copy in (plicca.load(tmp_path / "graph.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.precision_, model.precision_)
        np.testing.assert_allclose(copy.correlation_, model.correlation_)
        pd.testing.assert_frame_equal(copy.edges(), model.edges())
    first, second = (lasso(1.0).fit(rows)._operators_.factor for rows in (chain(), chain()[::-1]))
    np.testing.assert_allclose(first.abs().cpu(), second.abs().cpu(), atol=1e-6)


def with_value(value):
    curves = chain()
    curves[3, 2, 1] = value
    return curves


def never_together(first, second):
    curves = chain()
    curves[:60, *first] = curves[60:, *second] = np.nan
    return curves


FRAME = pd.DataFrame(chain()[:, 0])


@pytest.mark.parametrize(
    ("settings", "curves", "how", "message"),
    [
        ({}, np.broadcast_to(0.0, (200, 20_000, 100)), {}, r"need about [\d,.]+ GB"),
        ({}, chain()[:5], {}, "Too few curves"),
        ({}, chain()[:, 0], {}, r"\(n, nodes, times\)"),
        ({}, chain()[:, :1], {}, "only one node"),
        ({}, with_value(np.inf), {}, "infinity at row 3, position 2, 1"),
        ({}, never_together((0, 0), (0, 1)), {}, "At node '0'.*point 0 and point 1"),
        ({}, never_together((2,), (4,)), {}, "node '2' and node '4'"),
        ({}, {"a": FRAME, "b": FRAME[::-1]}, {}, "another index"),
        ({}, {"a": np.ones((9, 2)), "b": np.ones((8, 2))}, {}, r"curves\['b'\]"),
        ({}, chain(), {"times": [1, 2]}, "times has shape"),
        ({}, chain(), {"times": {"x": range(8)}}, "no node"),
        ({}, chain(), {"gram": -np.eye(8)}, "positive definite"),
        ({}, chain(), {"node_names": list("aabcde")}, "its own name"),
        ({"penalty": -1}, chain(), {}, "penalty must be"),
        ({"penalty": 1, "n_edges": 2}, chain(), {}, "Both penalty and n_edges"),
        ({"n_edges": 16}, chain(), {}, "only 15 pairs"),
        ({"penalty": 0, "ridge": 0}, chain(20), {}, "singular"),
    ],
)
def test_bad_input_is_refused(lasso, settings, curves, how, message):
    with pytest.raises(InputError, match=message):
        lasso(**settings).fit(curves, **how)


@pytest.mark.parametrize(
    ("settings", "covariance", "sizes", "message"),
    [
        ((), np.eye(4), 2, "needs the curves"),
        ((1,), np.eye(4), 2, "give n_samples"),
        ((1, 1), np.eye(4), [2, 3], "sizes covers 5"),
        ((1, 1), np.tri(4), 2, "not symmetric"),
        ((1, 1), 2 - np.eye(4), 2, "not positive semidefinite"),
    ],
)
def test_a_bad_covariance_is_refused(lasso, settings, covariance, sizes, message):
    with pytest.raises(InputError, match=message):
        lasso(*settings).fit_covariance(covariance, sizes)


def test_eeg_channels_join_their_neighbours_on_the_scalp(lasso, real_data):
    data = np.load(real_data("eeg-alcohol-erp") / "erp.npz")
    model = lasso(n_edges=100).fit(
        data["erp"][data["group"] == "control"], node_names=data["channels"]
    )
    front = model.edges()[["first", "second"]].map(lambda name: name[0] in "AF")
    assert (front["first"] == front["second"]).mean() > 0.9
    assert 0 < front["first"].mean() < 1
