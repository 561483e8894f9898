"""The optimizer, the smoothers and the networks, against closed forms and other implementations."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import MultiTaskLasso, Ridge

from plicca.neural import ProximalGradient
from plicca.neural.blueprint import Blueprint
from plicca.neural.link import Link
from plicca.neural.networks import copy_member
from plicca.neural.radial import RadialUnits
from plicca.neural.smoothers import Smoothers

CPU = torch.device("cpu")


def centred(rng, *shape):
    values = torch.tensor(rng.normal(size=shape))
    return values - values.mean(0)


def perturbed(network, rng):
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += torch.tensor(0.1 * rng.normal(size=parameter.shape))
    return network


def test_the_optimizer_solves_the_group_lasso():
    rng = np.random.default_rng(0)
    x = centred(rng, 80, 12)
    z = x[:, :3] @ centred(rng, 3, 2) + centred(rng, 80, 2)
    weights = torch.zeros(12, 2, dtype=torch.float64, requires_grad=True)
    optimizer = ProximalGradient([weights], 1 / torch.linalg.eigvalsh(x.T @ x / 80)[-1].item(), 0.2)

    def loss():
        optimizer.zero_grad()
        value = (z - x @ weights).square().sum() / 160
        value.backward()
        return value

    for _ in range(200):
        optimizer.step(loss)
    expected = MultiTaskLasso(0.2, tol=1e-12).fit(x, z).coef_.T
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert_allclose(weights.detach(), expected, atol=1e-8)
    assert (weights.detach().numpy().any(1) == expected.any(1)).all() and not expected.all()


@pytest.mark.parametrize("groups", [None, np.repeat(np.arange(12), [1, 2, 3, 4] * 3)])
def test_leave_out_predictions_equal_refitting_without_the_group(groups):
    rng = np.random.default_rng(1)
    inputs, targets = centred(rng, 30, 5), centred(rng, 30, 1)
    (basis,) = Smoothers(inputs, groups, rng, radial=False).bases
    top = torch.linalg.eigvalsh(inputs.T @ inputs)[-1]
    ridge = float(top / basis.filters[2, 0] - top)
    labels = np.arange(30) if groups is None else groups
    for label in np.unique(labels):
        out = labels == label
        refit = Ridge(ridge).fit(inputs[~out].numpy(), targets[~out, 0].numpy())
        expected = refit.predict(inputs[out].numpy()) - float(targets[~out].mean())
        errors = basis.errors(targets.T)[0, 2]
        assert_allclose((targets[:, 0] + errors)[out], expected, atol=1e-6)


def test_smoothers_find_a_curve_that_no_line_does():
    rng = np.random.default_rng(2)
    inputs, new = centred(rng, 300, 2), centred(rng, 200, 2)
    truth = inputs[:, :1].abs()
    fitted, left_out, seen = Smoothers(inputs, None, rng).fit(truth - truth.mean())
    assert_allclose(fitted(inputs), seen, atol=1e-4)
    assert (fitted(new) + truth.mean() - new[:, :1].abs()).abs().median() < 0.05
    assert np.corrcoef(left_out[:, 0], truth[:, 0])[0, 1] > 0.97


def test_no_centre_is_a_subject():
    inputs = centred(np.random.default_rng(3), 100, 20)
    units = RadialUnits.among(inputs, None, np.random.default_rng(0))
    assert torch.cdist(units.centres, inputs).min() > 0.25 * inputs.norm(dim=1).median()


def test_the_link_sharpens_masks_and_leaves_gaussian_data_alone():
    rng = np.random.default_rng(4)
    predicted, noise = centred(rng, 100, 100), 0.1 * centred(rng, 100, 100)
    means = torch.zeros(100, dtype=torch.float64)
    assert Link.fit(predicted, predicted + noise, means) is None
    link = Link.fit(predicted, predicted.sign() + noise, means)
    assert_allclose(link(torch.tensor([[-1.7, 0.6]]).repeat(1, 50))[0, :2], [-1, 1], atol=0.1)


@pytest.mark.parametrize("n_latents", [1, 2, 5])
def test_the_flow_inverts_and_knows_its_determinant(n_latents):
    rng = np.random.default_rng(5)
    settings = {"n_latents": n_latents, "n_modes": 1, "width": 8}
    flow = perturbed(Blueprint("realnvp", settings).create(2, 0, CPU), rng).double()
    data = centred(rng, 2, 3, n_latents)
    latents, log_determinants = flow(data)
    assert not torch.allclose(latents, data)
    assert_allclose(flow.generate(latents).detach(), data, atol=1e-10)
    jacobian = torch.autograd.functional.jacobian(lambda rows: flow(rows)[0][1, 2], data)[:, 1, 2]
    assert_allclose(log_determinants[1, 2].item(), jacobian.slogdet().logabsdet, atol=1e-10)


@pytest.mark.parametrize("shape", [[9], [3, 17], [5, 6, 7]])
def test_members_of_a_convolutional_network_do_not_mix(shape):
    rng = np.random.default_rng(6)
    for kind, inputs in [
        ("encoder", centred(rng, 3, 4, *shape)),
        ("decoder", centred(rng, 3, 4, 2)),
    ]:
        blueprint = Blueprint(f"convolutional {kind}", {"shape": shape, "n_latents": 2})
        network, alone = perturbed(blueprint.create(3, 0, CPU), rng), blueprint.create(1, 0, CPU)
        copy_member(network, 1, alone, 0)
        together = network(inputs.float()).detach()
        assert together.shape[2:] == ((2,) if kind == "encoder" else tuple(shape))
        assert_allclose(alone(inputs[1:2].float()).detach()[0], together[1], atol=1e-5)
        assert_allclose(
            blueprint.trained(network, 1).network()(inputs[1:2])[0], together[1], atol=1e-5
        )
