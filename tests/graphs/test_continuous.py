import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag, fractional_matrix_power
from sklearn.base import clone
from sklearn.metrics import f1_score, roc_auc_score

import plicca
from plicca import ContinuousGraphicalModel, InputError
from plicca.datasets import make_process
from plicca.graphs.factors import Factors


def band(n_cells):
    return np.abs(np.subtract.outer(range(n_cells), range(n_cells))) == 1


def markov(n_samples=200, n_times=100, memory=1.0, seed=0):
    curves = np.random.default_rng(seed).standard_normal((n_samples, n_times))
    for time in range(1, n_times):
        curves[:, time] += memory * curves[:, time - 1]
    return curves


@pytest.fixture
def graph(device):
    return lambda *args, **settings: ContinuousGraphicalModel(*args, device=device, **settings)


@pytest.mark.filterwarnings("ignore:Too few curves")
@pytest.mark.parametrize("n_samples", [9, 60])
def test_the_norms_are_those_of_the_inverse_correlation(graph, n_samples):
    curves = markov(n_samples, 14)
    model = graph(4, ridge=0.01, balance=1).fit(curves)
    cells = [np.flatnonzero(model.cells_ == cell) for cell in range(4)]
    covariance = np.cov(curves.T)
    own = [covariance[np.ix_(cell, cell)] for cell in cells]
    ridged = [block + 0.01 * np.trace(block) * np.eye(len(block)) for block in own]
    root = fractional_matrix_power(block_diag(*ridged), -0.5)
    precision = np.linalg.inv(np.eye(14) + root @ (covariance - block_diag(*own)) @ root)
    norms = [[np.linalg.norm(precision[np.ix_(a, b)], 2) for a in cells] for b in cells]
    np.testing.assert_allclose(model.precision_norms_, norms, rtol=1e-8)


def test_cells_of_one_point_give_partial_correlations(graph):
    covariance = np.cov(markov(50, 6).T)
    precision = np.linalg.inv(covariance)
    expected = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    np.testing.assert_allclose(graph(6).fit_covariance(covariance).strength_, expected, atol=1e-5)


@pytest.mark.parametrize("memory", [1.0, 0.95, 0.8])
def test_markov_processes_give_a_chain_in_any_order_of_the_cells(strict_device, memory):
    order = np.random.default_rng(0).permutation(20)
    curves = markov(200, 200, memory).reshape(200, 20, 10)[:, order].reshape(200, -1)
    model = ContinuousGraphicalModel(device=strict_device).fit(curves)
    assert f1_score(band(20)[order][:, order].ravel(), model.adjacency_.ravel()) >= 0.95


@pytest.mark.parametrize(("kernel", "least"), [("K1", 0.99), ("K3", 0.95), ("K5", 0.92)])
def test_the_thesiss_processes(graph, kernel, least):
    process, pairs = make_process(kernel, 100, 200, random_state=0), np.triu_indices(20, 1)
    strengths = graph().fit(process.curves).strength_
    assert roc_auc_score(process.adjacency(20)[pairs], strengths[pairs]) >= least


def test_exact_covariances_give_exact_graphs(graph):
    brownian = make_process("K2", 1, 70).covariance
    np.testing.assert_array_equal(graph(9).fit_covariance(brownian).adjacency_, band(9))
    assert not graph(5).fit_covariance(np.eye(10)).adjacency_.any()
    precision = np.eye(4) + np.diag([0.5, 0.01, 0.5], 1) + np.diag([0.5, 0.01, 0.5], -1)
    weak = graph(4).fit_covariance(np.linalg.inv(precision))
    np.testing.assert_array_equal(weak.adjacency_, band(4))


def test_a_sample_covariance_gives_what_its_curves_give(graph):
    model = graph(10).fit(markov(60))
    given = graph(10).fit_covariance(np.cov(markov(60).T), n_samples=60)
    assert given.ridge_ == model.ridge_
    np.testing.assert_allclose(given.strength_, model.strength_, atol=1e-6)


def test_independent_cells_give_next_to_no_edges(graph):
    rng = np.random.default_rng(0)
    draws = [rng.standard_normal((n, 20, 8)) for n in (30, 100, 400)]
    draws += [draw.cumsum(2) for draw in draws]
    assert sum(len(graph().fit(draw.reshape(-1, 160)).edges()) for draw in draws) <= 2


@pytest.mark.parametrize(("n_samples", "tail", "gaps"), [(200, 5, 0), (200, 3, 0.05), (90, 1, 0)])
def test_heavy_tailed_amplitudes_neither_add_nor_cost_edges(strict_device, n_samples, tail, gaps):
    rng, model = np.random.default_rng(0), ContinuousGraphicalModel(device=strict_device)
    noise = rng.standard_normal((n_samples, 103)) * rng.standard_t(tail, (n_samples, 1))
    holes = np.where(rng.random(noise.shape) < gaps, np.nan, 0)
    assert model.fit(7 + noise + holes).edges().empty
    np.testing.assert_array_equal(model.fit(noise.cumsum(1) + holes).adjacency_, band(20))


def test_copied_curves_count_once(strict_device):
    curves, model = markov(50, 103, memory=0), ContinuousGraphicalModel(device=strict_device)
    expected = model.fit(curves).strength_
    with pytest.warns(UserWarning, match=r"50 of the 200 rows .*row 50 repeats row 0"):
        model.fit(np.tile(curves, (4, 1)))
    np.testing.assert_allclose(model.strength_, expected)
    assert model.edges().empty and model.n_samples_ == 50


@pytest.mark.filterwarnings("error")
def test_coarse_curves_that_tie_by_chance_all_count(graph):
    signs = np.random.default_rng(0).choice([1, -1], (500, 6), p=[0.8, 0.2]).cumprod(1)
    model = graph(6).fit(signs)
    assert model.n_samples_ == 500
    np.testing.assert_array_equal(model.adjacency_, band(6))


@pytest.mark.parametrize(("share", "gaps"), [(0, "refine"), (0.1, "refine"), (0.1, "pairwise")])
def test_reducing_a_tall_factor_changes_nothing(graph, monkeypatch, share, gaps):
    curves = markov(150, 24)
    curves[np.random.default_rng(0).random(curves.shape) < share] = np.nan
    reduced = graph(6, gaps=gaps).fit(curves)
    monkeypatch.setattr(Factors, "reduced", lambda factors: factors)
    tall = graph(6, gaps=gaps).fit(curves)
    assert (reduced.ridge_, reduced.chance_) == pytest.approx((tall.ridge_, tall.chance_))
    np.testing.assert_allclose(reduced.strength_, tall.strength_, atol=1e-8)


@given(st.integers(2, 12), st.integers(12, 50))
def test_cells_need_not_divide_the_grid(device, n_cells, n_times):
    model = ContinuousGraphicalModel(n_cells, device=device).fit(markov(300, n_times))
    sizes = np.bincount(model.cells_)
    assert len(sizes) == n_cells and np.ptp(sizes) <= 1
    assert model.adjacency_[band(n_cells)].all()
    assert ((model.strength_ >= 0) & (model.strength_ <= 1.01)).all()


def test_a_markov_field_joins_cells_that_share_a_side(graph):
    path = [np.eye(size, k=1) + np.eye(size, k=-1) for size in (7, 10)]
    precision = 4 * np.eye(70) - np.kron(path[0], np.eye(10)) - np.kron(np.eye(7), path[1])
    covariance = np.linalg.inv(precision)
    expected = np.kron(band(3), np.eye(4)) + np.kron(np.eye(3), band(4)) > 0
    images = np.random.default_rng(0).multivariate_normal(np.zeros(70), covariance, 1500)
    np.testing.assert_array_equal(graph(12).fit(images.reshape(-1, 7, 10)).adjacency_, expected)
    exact = graph((3, 4)).fit_covariance(covariance.reshape(7, 10, 7, 10))
    np.testing.assert_array_equal(exact.adjacency_, expected)


def test_any_labels_make_a_partition(graph):
    cells = np.repeat([2, 0, -1, 1, 3], [5, 30, 5, 20, 40])
    expected = band(4)[[1, 2, 0, 3]][:, [1, 2, 0, 3]]
    np.testing.assert_array_equal(graph(cells=cells).fit(markov()).adjacency_, expected)


@pytest.mark.parametrize("scale", [1e-6, 1e6, np.repeat(10.0 ** np.arange(-5, 5), 10)])
def test_units_change_nothing(graph, scale):
    model, scaled = graph(10).fit(markov()), graph(10).fit((markov() + 100) * scale)
    assert scaled.ridge_ == model.ridge_
    np.testing.assert_allclose(scaled.strength_, model.strength_, atol=1e-6)


def test_the_order_and_fineness_of_the_grid_change_nothing(graph):
    rng, curves = np.random.default_rng(0), markov(n_times=400)
    uneven = np.sort(rng.choice(400, 150, replace=False))
    model = graph(8).fit(curves[:, uneven], times=uneven)
    for times in (uneven[::-1], rng.permutation(uneven)):
        moved = graph(8).fit(curves[:, times], times=1900 + times / 7)
        np.testing.assert_allclose(moved.strength_, model.strength_, atol=1e-6)
    for fit in (model, graph(8).fit(curves), graph(8).fit(curves[:, ::10])):
        np.testing.assert_array_equal(fit.adjacency_, band(8))


@pytest.mark.parametrize("share", [0.001, 0.1, 0.3])
@pytest.mark.parametrize(("n_samples", "memory"), [(400, 0.9), (80, 1.0)])
def test_gaps_leave_the_chain(strict_device, share, n_samples, memory):
    curves = markov(n_samples, 100, memory)
    curves[np.random.default_rng(0).random(curves.shape) < share] = np.nan
    model = ContinuousGraphicalModel(10, device=strict_device).fit(curves)
    np.testing.assert_array_equal(model.adjacency_, band(10))


def test_the_plain_pairwise_covariance_gets_a_ridge_above_its_errors(graph):
    curves = markov(400, 60, 0.9)
    curves[np.random.default_rng(0).random(curves.shape) < 0.1] = np.nan
    np.testing.assert_array_equal(graph(10, gaps="pairwise").fit(curves).adjacency_, band(10))


def test_a_flat_region_is_isolated(graph):
    curves = markov()
    curves[:, 85:] = 0.1
    model = graph(10).fit(curves)
    np.testing.assert_array_equal(model.adjacency_, np.pad(band(9), (0, 1)))
    assert not graph(3).fit(np.ones((9, 6))).adjacency_.any()


@pytest.mark.parametrize("divided", [True, False])
def test_a_fixed_sum_does_not_join_everything(graph, divided):
    curves = 30 + markov(400, memory=0.9)
    level = curves.mean(1, keepdims=True)
    model = graph(10).fit(curves / level if divided else curves - level)
    np.testing.assert_array_equal(model.adjacency_, band(10))


def test_state(graph, tmp_path):
    frame = pd.DataFrame(markov()).add_prefix("t")
    model = graph(5, threshold=0.4).fit(frame)
    assert model.feature_names_in_[1] == "t1" and model.threshold_ == 0.4
    np.testing.assert_array_equal(frame, markov())
    model.save(tmp_path / "graph.safetensors")
    pd.testing.assert_frame_equal(
        plicca.load(tmp_path / "graph.safetensors").edges(), model.edges()
    )
    refitted = model.fit(markov(seed=1))
    assert not hasattr(refitted, "feature_names_in_")
    np.testing.assert_array_equal(refitted.strength_, clone(model).fit(markov(seed=1)).strength_)


@pytest.mark.parametrize(
    ("settings", "curves", "times", "message"),
    [
        ({}, markov(15), None, "Too few curves for this resolution: 15 curves"),
        ({}, markov(50, 10), None, "at most 10"),
        ({}, np.ones(9), None, "curves has shape"),
        ({}, np.broadcast_to(0.0, (10**5, 1000, 1000)), None, r"need about [\d,.]+ GB"),
        ({"n_cells": 3}, markov(9, 4), [0, 1, 2, 30], "no time lies in cell"),
        ({"n_cells": (2, 2)}, markov(), None, "one count for each axis"),
        ({"cells": [0, 2, 2]}, markov(9, 3), None, "no point to cell 1"),
        ({"cells": [0, 1]}, markov(9, 3), None, "cells has shape"),
        ({"ridge": 0}, markov(), None, "ridge must be"),
    ],
)
def test_bad_input_is_refused(graph, settings, curves, times, message):
    with pytest.raises(InputError, match=message):
        graph(**settings).fit(curves, times=times)


def test_a_fit_that_chance_would_swamp_says_so(graph):
    with pytest.warns(UserWarning, match="Too few curves for this resolution"):
        graph(10, ridge=1e-6).fit(markov(24, 20))


def test_strawberry_spectra_join_neighbours_and_little_else(graph, real_data):
    table = pd.read_csv(real_data("strawberry-purees") / "MIR_Fruit_purees.csv")
    model = graph(39).fit(table[table.target == "Strawberry"].drop(columns="target"))
    assert model.adjacency_[band(39)].mean() > 0.9
    assert model.adjacency_[~band(39)].mean() < 0.05


def test_numeric_column_labels_are_the_times(graph):
    curves, wavelengths = markov(n_times=40), np.geomspace(400, 800, 40)
    labelled = graph(5).fit(pd.DataFrame(curves, columns=wavelengths))
    given = graph(5).fit(curves, times=wavelengths)
    assert labelled.node_names_.tolist() == given.node_names_.tolist()
    np.testing.assert_array_equal(labelled.strength_, given.strength_)
