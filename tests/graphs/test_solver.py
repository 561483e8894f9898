import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.covariance import graphical_lasso

from plicca.datasets import make_network
from plicca.graphs.operator import BlockOperator, correlation_matrix
from plicca.solvers.glasso import GlassoProblem
from plicca.solvers.glasso_admm import admm
from plicca.solvers.glasso_descent import BlockMatrix
from plicca.solvers.glasso_inverse import SparseInverse
from plicca.solvers.glasso_path import follow_path, solve_for_edges


def correlation(device, setup=2, n_nodes=8, n_times=12, n_samples=60, seed=0, ridge=0.01):
    curves = make_network(setup, n_samples, n_nodes, n_times, random_state=seed).curves
    operator = BlockOperator.of(torch.tensor(curves - curves.mean(0), device=device))
    return correlation_matrix(operator.whitened(operator.ridges(ridge, 1)))


def square(matrix):
    return matrix.flatten(2).flatten(0, 1).cpu().numpy()


def dense(solution):
    return solution.precision.dense(len(solution.pull))


def objective(matrix, solution):
    precision = dense(solution)
    norms = precision.square().sum((1, 3)).sqrt().fill_diagonal_(0)
    fit = (precision * matrix).sum() + solution.penalty * norms.sum()
    return float(fit) - np.linalg.slogdet(square(precision))[1]


@given(st.integers(2, 24), st.floats(0, 0.5), st.integers(0, 99))
def test_sparse_inverse_is_the_dense_one(device, n_nodes, density, seed):
    rng, size = np.random.default_rng(seed), 25
    pattern = np.triu(rng.random((n_nodes, n_nodes)) < density, 1) | np.eye(n_nodes, dtype=bool)
    rows, columns = (torch.tensor(nodes, device=device) for nodes in pattern.nonzero())
    blocks = torch.tensor(rng.standard_normal((len(rows), size, size)) / 80, device=device)
    own = rows == columns
    blocks[own] = blocks[own] + blocks[own].mT + torch.eye(size, device=device)
    matrix = BlockMatrix(rows, columns, blocks).dense(n_nodes)
    inverse = SparseInverse(pattern, size, blocks)
    log_determinant = inverse.factorise(rows, columns, blocks)
    found = inverse.invert(blocks.new_empty(n_nodes * size, n_nodes * size))
    ordered = square(matrix[inverse.order][:, :, inverse.order])
    assert log_determinant == pytest.approx(np.linalg.slogdet(ordered)[1], abs=1e-9)
    np.testing.assert_allclose(found.cpu(), np.linalg.inv(ordered), atol=1e-10)
    assert inverse.factorise(rows, columns, -blocks) == -np.inf


def test_two_nodes_meet_the_optimality_conditions(device):
    matrix = correlation(device, n_nodes=2)
    penalty = 0.4 * float(matrix[0, :, 1].norm())
    found = dense(GlassoProblem(matrix, tol=1e-14).solve(penalty))
    # At the optimum, Q⁻¹ − R is the penalty times the unit block Q₀₁ / ‖Q₀₁‖.
    excess = np.linalg.inv(square(found)) - square(matrix)
    link = found[0, :, 1].cpu().numpy()
    np.testing.assert_allclose(excess[:12, 12:], penalty * link / np.linalg.norm(link), atol=1e-6)
    np.testing.assert_allclose(excess[:12, :12], 0, atol=1e-6)


def test_blocks_of_one_are_scikit_learns_graphical_lasso(device):
    matrix = np.corrcoef(np.random.default_rng(0).standard_normal((40, 9)).cumsum(1).T)
    problem = GlassoProblem(torch.tensor(matrix, device=device).reshape(9, 1, 9, 1), tol=1e-12)
    expected = graphical_lasso(matrix, 0.2, tol=1e-12, enet_tol=1e-14, max_iter=500)[1]
    np.testing.assert_allclose(square(dense(problem.solve(0.2))), expected, atol=1e-5)


@pytest.mark.parametrize("share", [0.9, 0.6, 0.1])
def test_the_admm_agrees(device, share):
    matrix = correlation(device)
    problem = GlassoProblem(matrix, tol=1e-10)
    penalty = share * float(problem.norms.max())
    ours, theirs = problem.solve(penalty), admm(matrix, penalty, tol=1e-10)
    assert max(ours.gap, theirs.gap) <= 1e-10
    assert ours.n_edges == theirs.n_edges
    np.testing.assert_allclose(square(dense(ours)), square(dense(theirs)), atol=1e-4)


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-5])
def test_the_stated_gap_bounds_the_true_one(device, tol):
    matrix = correlation(device, n_nodes=24)
    exact = GlassoProblem(matrix, tol=1e-12)
    penalty = 0.6 * float(exact.norms.max())
    rough = GlassoProblem(matrix, tol).solve(penalty)
    excess = objective(matrix, rough) - objective(matrix, exact.solve(penalty))
    assert -1e-10 <= excess <= rough.gap <= tol


@pytest.mark.parametrize("penalty", [0.3, 0.01])
def test_a_badly_conditioned_problem_is_solved(device, penalty):
    matrix = correlation(device, n_nodes=6, n_samples=25, ridge=1e-6)
    solution = GlassoProblem(matrix).solve(penalty)
    assert solution.gap <= 1e-5
    gradient = (square(matrix) - np.linalg.inv(square(dense(solution)))).reshape(matrix.shape)
    norms = np.sqrt((gradient**2).sum((1, 3)))
    np.testing.assert_allclose(norms, penalty * (1 - np.eye(6)), atol=0.02 * penalty)


def test_screening_is_exact(device):
    matrix = correlation(device, setup=3, n_nodes=48, n_times=24, n_samples=100)
    problem = GlassoProblem(matrix)
    penalty = float(problem.norms.flatten().topk(120).values[-1]) - 1e-3
    solution = problem.solve(penalty)
    count, labels = connected_components((problem.norms > penalty).cpu().numpy())
    assert 1 < count < 48
    joined = (solution.pull > penalty).cpu().numpy()
    np.testing.assert_array_equal(connected_components(joined)[1], labels)
    gradient = (square(matrix) - np.linalg.inv(square(dense(solution)))).reshape(matrix.shape)
    assert np.sqrt((gradient**2).sum((1, 3))).max() < penalty + 1e-3


@given(st.integers(0, 28), st.integers(0, 9))
def test_any_number_of_edges_can_be_had(device, n_edges, seed):
    problem = GlassoProblem(correlation(device, seed=seed))
    assert solve_for_edges(problem, n_edges)[0].n_edges == n_edges


def test_a_warm_path_gives_the_cold_solutions_in_fewer_steps(device):
    problem = GlassoProblem(correlation(device), tol=1e-7)
    steps = list(follow_path(problem, list(np.linspace(0.9, 0.3, 13)), 1.0))
    cold = [problem.solve(solution.penalty) for solution, _ in steps]
    for (warm, _), fresh in zip(steps, cold, strict=True):
        np.testing.assert_allclose(square(dense(warm)), square(dense(fresh)), atol=1e-3)
        edges = fresh.pull > fresh.penalty
        assert (steps[-1][1][edges] >= fresh.penalty).all()
    assert sum(warm.n_iter for warm, _ in steps) < sum(fresh.n_iter for fresh in cold)
