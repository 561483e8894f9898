import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from plicca.solvers.designs import GramDesign, RowDesign
from plicca.solvers.group_lasso import group_lasso, group_lasso_path, largest_penalty


def problem(n, p, d, seed=0, shared=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * np.sqrt(1 - shared) + rng.normal(size=(n, 1)) * np.sqrt(shared)
    Z = X[:, :3] @ rng.normal(size=(min(p, 3), d)) + rng.normal(size=(n, d))
    return (X - X.mean(0)) / X.std(0), (Z - Z.mean(0)) / Z.std(0)


def moments(X, Z, device="cpu"):
    return (torch.tensor(X.T @ other / len(X), device=device) for other in (X, Z))


def objective(X, Z, B, penalty):
    return ((Z - X @ B) ** 2).sum() / (2 * len(X)) + penalty * np.linalg.norm(B, axis=1).sum()


@pytest.mark.parametrize(
    ("shape", "shared"), [((200, 30, 4), 0.5), ((40, 150, 3), 0.3), ((100, 20, 2), 0.99)]
)
def test_path_reaches_scikit_learns_objective(shape, shared, strict_device):
    X, Z = problem(*shape, shared=shared)
    gram, cross = moments(X, Z, strict_device)
    penalties = float(largest_penalty(cross)) * np.geomspace(1, 0.02, 10)
    weights, residuals = group_lasso(gram, cross, torch.tensor(penalties, device=strict_device))
    theirs = lasso_path(X, Z, alphas=penalties, tol=1e-10, max_iter=100_000)[1].T
    assert float(residuals.max()) <= 1e-6
    for ours, other, penalty in zip(weights.cpu().numpy(), theirs, penalties, strict=True):
        expected = objective(X, Z, other, penalty)
        assert objective(X, Z, ours, penalty) == pytest.approx(expected, abs=1e-8)


def test_orthogonal_columns_give_the_closed_form():
    cross = torch.tensor([[3.0, 4.0], [0.3, 0.4], [0.0, -2.0]], dtype=torch.float64)
    weights, _ = group_lasso(torch.eye(3).double(), cross, torch.ones(1).double())
    np.testing.assert_allclose(weights[0], [[2.4, 3.2], [0, 0], [0, -1]], atol=1e-5)


def test_the_largest_penalty_is_the_least_that_selects_nothing():
    gram, cross = moments(*problem(50, 8, 3))
    weights, _ = group_lasso(gram, cross, largest_penalty(cross) * torch.tensor([1.0001, 0.99]))
    assert weights.any(-1).sum(-1).tolist() == [0, 1]


@given(st.integers(1, 120), st.integers(1, 4), st.integers(1, 4), st.floats(0.05, 0.9))
def test_groups_meet_the_optimality_conditions(p, d, width, share):
    gram, cross = moments(*problem(40, p, d, seed=p))
    membership = torch.arange(p) // width
    penalty = share * largest_penalty(cross, membership)
    weights = group_lasso(gram, cross, penalty[None], membership)[0][0]
    slopes = cross - gram @ weights
    for group in membership.unique():
        rows = membership == group
        bound = penalty * rows.sum().double().sqrt()
        if weights[rows].any():
            expected = bound * weights[rows] / weights[rows].norm()
            np.testing.assert_allclose(slopes[rows], expected, atol=1e-5)
        else:
            assert slopes[rows].norm() <= bound * (1 + 1e-5)


def test_a_batch_gives_what_its_problems_give_alone():
    grams, crosses = map(
        torch.stack, zip(*(moments(*problem(60, 90, 2, s)) for s in range(4)), strict=True)
    )
    penalties = largest_penalty(crosses)[:, None] * torch.tensor([0.5, 0.1])
    together, _ = group_lasso(*(part.unflatten(0, (2, 2)) for part in (grams, crosses, penalties)))
    for weights, *alone in zip(together.flatten(0, 1), grams, crosses, penalties, strict=True):
        np.testing.assert_allclose(weights, group_lasso(*alone)[0], atol=1e-5)


def test_weighted_rows_equal_repeated_rows():
    X, Z = problem(30, 80, 2)
    counts = np.random.default_rng(0).integers(0, 3, 30)
    resample = np.repeat(X, counts, 0)
    mean, spread = resample.mean(0), resample.std(0)
    gram, cross = moments((resample - mean) / spread, np.repeat(Z, counts, 0))
    rows = RowDesign(
        *(torch.tensor(a)[None] for a in (X.T, counts / counts.sum(), mean, 1 / spread))
    )
    designs, penalties = (rows, GramDesign(gram[None])), torch.tensor([0.3, 0.1]).double()
    paths = [next(group_lasso_path(design, cross[None], penalties)) for design in designs]
    np.testing.assert_allclose(paths[0].dense(80), paths[1].dense(80), atol=1e-6)
    np.testing.assert_allclose(*(d.least_squares(cross[None]) for d in designs), atol=1e-6)


def test_copies_share_their_weight_and_constants_get_none():
    X, Z = problem(50, 4, 2)
    gram, cross = moments(np.c_[X, X[:, 0], np.zeros(50)], Z)
    weights = group_lasso(gram, cross, torch.tensor([0.05]).double())[0][0]
    assert weights[0].any() and not weights[5].any()
    np.testing.assert_allclose(weights[0], weights[4], atol=1e-9)


def test_stopping_early_says_how_far_off_it_is():
    gram, cross = moments(*problem(40, 60, 3))
    with pytest.warns(ConvergenceWarning, match=r"off by \d"):
        _, residuals = group_lasso(gram, cross, torch.tensor([0.01]).double(), max_steps=4)
    assert residuals.max() > 1e-6


def test_nan_is_an_error():
    gram, cross = moments(*problem(40, 6, 3))
    with pytest.raises(FloatingPointError):
        group_lasso(gram, cross * torch.nan, torch.tensor([0.1]).double())
