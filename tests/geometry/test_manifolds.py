"""One suite for every manifold."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from plicca.geometry import MANIFOLDS

pytestmark = pytest.mark.parametrize("name", MANIFOLDS)
seeds, sizes = st.integers(0, 1000), st.integers(2, 5)


def draw(name, shape, size=3, seed=0):
    rng = np.random.default_rng(seed)
    if name == "spd":
        roots = rng.normal(size=(*shape, size, 3 * size))
        return torch.from_numpy(roots @ roots.mT)
    vectors = rng.normal(size=(*shape, size)) + 1.5 * rng.choice([-1, 1], size)
    if name == "sphere":
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return torch.from_numpy(vectors)


def textbook_distance(name, first, second):
    if name == "spd":
        return torch.linalg.eigvals(torch.linalg.solve(first, second)).real.log().norm(dim=-1)
    if name == "sphere":
        return (first * second).sum(-1).acos()
    return (first - second).norm(dim=-1)


@given(seeds, sizes)
def test_exp_inverts_log(name, seed, size):
    manifold, (base, points) = MANIFOLDS[name], draw(name, (2, 4), size, seed)
    assert_close(manifold.exp(base, manifold.log(base, points)), points)
    assert_close(manifold.exp(base, manifold.log(base, base)), base)


@given(seeds, sizes)
def test_geodesics_have_constant_speed(name, seed, size):
    manifold, (base, points) = MANIFOLDS[name], draw(name, (2, 4), size, seed)
    distance = manifold.distance(base, points)
    assert_close(distance, textbook_distance(name, base, points))
    between = manifold.exp(base, 0.3 * manifold.log(base, points))
    assert_close(manifold.distance(between, points), 0.7 * distance)


@given(seeds, sizes)
def test_transport_keeps_angles_and_velocities(name, seed, size):
    manifold, (start, end, *others) = MANIFOLDS[name], draw(name, (5,), size, seed)
    tangents = manifold.log(start, torch.stack([end, *others]))
    carried = manifold.transport(start, end, tangents)
    before, after = manifold.to_coordinates(start, tangents), manifold.to_coordinates(end, carried)
    assert_close(before @ before.T, after @ after.T)
    assert_close(carried[0], -manifold.log(end, start))
    assert_close(manifold.transport(end, start, carried), tangents)


@pytest.mark.parametrize("shape", [(1,), (2,), (30,), (30, 4), (9, 2, 3)])
def test_logarithms_balance_at_the_mean(name, shape, strict_device):
    manifold, points = MANIFOLDS[name], draw(name, shape).to(strict_device)
    original = points.clone()
    mean, coordinates = manifold.linearise(points)
    exact = manifold.log_coordinates(mean, points)
    assert_close(coordinates, exact, atol=5e-7, rtol=0)
    assert exact.mean(0).abs().max() < 5e-7
    assert_close(manifold.exp_coordinates(mean, exact), original)


def test_blocks_do_not_change_the_result(name, monkeypatch):
    manifold, points = MANIFOLDS[name], draw(name, (70, 3))
    whole = manifold.linearise(points)
    monkeypatch.setattr("plicca.geometry.manifold.BLOCK_ENTRIES", 20)
    monkeypatch.setattr("plicca.geometry.spd_mean.BLOCK_ENTRIES", 20)
    assert_close(manifold.linearise(points), whole, atol=1e-6, rtol=1e-6)
