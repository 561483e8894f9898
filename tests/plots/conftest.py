from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import plicca


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def planted(device):
    """Fits Y = base + pattern × (the first covariate) + a little noise."""

    def fit(pattern, base=0.0, wrap=np.asarray, names=None):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(40, 3))
        noise = 0.01 * np.abs(pattern).max() * rng.normal(size=(40, *np.shape(pattern)))
        y = wrap(base + np.multiply.outer(X[:, 0], pattern) + noise)
        if names is not None:
            X = pd.DataFrame(X, columns=names)
        model = plicca.SparseCCA(
            1, 1, penalty=0.3, cv=2, refit=False, device=device, random_state=0
        )
        return SimpleNamespace(model=model.fit(X, y), X=X, y=y)

    return fit
