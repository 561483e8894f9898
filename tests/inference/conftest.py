from types import SimpleNamespace

import numpy as np
import pytest

from plicca import SparseCCA


@pytest.fixture
def classical(device):
    """Makes classical CCA, which is quick and finds as many modes as it is asked for."""
    return lambda k=1: SparseCCA(k, n_latents=3, penalty=0, cv=3, device=device)


@pytest.fixture
def spy(device):
    """A model that logs its calls. It takes the last column of X for the number of the row."""
    log = SimpleNamespace(fits=[], scored=[])

    class Spy(SparseCCA):
        def fit(self, X, y, groups=None, confounds=None, times=None):
            super().fit(X, y, groups, confounds, times)
            self.rows_ = np.asarray(X)[:, -1].astype(int)
            log.fits.append(SimpleNamespace(rows=self.rows_, groups=groups, times=times))
            return self

        def _paired_scores(self, X, y, confounds):
            log.scored.append((self.rows_, np.asarray(X)[:, -1].astype(int)))
            return super()._paired_scores(X, y, confounds)

    log.model = Spy(1, n_latents=3, penalty=0, device=device)
    log.numbered = lambda X: np.column_stack([X, np.arange(len(X))])
    return log
