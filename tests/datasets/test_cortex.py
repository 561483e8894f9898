import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor

from plicca.datasets import make_cortex
from plicca.geometry import icosphere


def correlations(first, second):
    return np.corrcoef(first.T, second.T)[:3, 3:].diagonal()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_modes_are_nonlinear_and_learnable():
    data = make_cortex(n=2500, frequency=12, random_state=0)
    truth = data.X @ data.x_weights
    np.testing.assert_allclose(correlations(truth, data.factors), data.correlations, atol=0.03)
    scores = PCA(16, random_state=0).fit(data.y[:1000]).transform(data.y)
    scores /= scores[:, 2].std()
    network = MLPRegressor(
        hidden_layer_sizes=(32,), alpha=10, solver="lbfgs", max_iter=300, random_state=0
    )
    linear, nonlinear = (
        correlations(model.fit(scores[:1000], truth[:1000]).predict(scores[1000:]), truth[1000:])
        for model in (LinearRegression(), network)
    )
    best = correlations(data.factors[1000:], truth[1000:]).sum()
    assert linear.sum() < 0.75 * best
    assert nonlinear.sum() > 0.95 * best


def test_any_mesh_gives_plausible_thickness():
    vertices, faces = icosphere(6)
    data = make_cortex(100 * vertices + 7, faces, n=50, n_covariates=12, random_state=0)
    assert (data.y.shape, data.y.dtype, data.support.sum()) == ((50, 362), np.float32, 12)
    assert 0 < data.y.min() < 2 < data.y.mean() < 3 < data.y.max() < 6
    again = make_cortex(vertices, faces, n=50, n_covariates=12, random_state=0)
    np.testing.assert_array_equal(again.factors, data.factors)
