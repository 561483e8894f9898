"""Sparse CCA between covariates and curves on a manifold: Algorithm 1 of Buenfil (2025)."""

from typing import Any

import numpy as np

from plicca.cca.sparse import SparseCCA
from plicca.cca.study import Study
from plicca.cca.tangent import TangentSpace
from plicca.core.arrays import as_numpy
from plicca.core.device import Device
from plicca.core.random import RandomState


class RiemannianCCA(SparseCCA):
    """`SparseCCA` on the logarithms of Y along its Fréchet mean.

    The mean and the principal components are fitted within each fold. Confounds are removed in the
    tangent space, so `decode`, `predict` and `traverse` stay on the manifold.

    Parameters
    ----------
    manifold : "spd" for matrices (n, m, m) or (n, times, m, m); "sphere" for unit vectors (n, k) or
        (n, times, k); "euclidean" for curves (n, times) or (n, times, k).
    times : The grid, in any order and spacing; `fit` takes it too. The default is an even one.
    fill_gaps : Euclidean curves may have NaN gaps, which `CovarianceCompletion` fills within each
        fold. True fits it even if the training curves are whole, so that later ones may have gaps.

    The other arguments are those of `SparseCCA`.

    Attributes
    ----------
    mean_ : The Fréchet mean at each time, with the shape of one subject.
    canonical_functions_ : (n_components, *shape) the tangent vectors ψ along the mean. A subject's
        score is the mean over time of ⟨Log y, ψ⟩.
    times_ : The grid.

    Examples
    --------
    >>> from plicca.datasets import make_spd_curves
    >>> data = make_spd_curves(100, n_covariates=10, n_informative=3, n_times=5, random_state=0)
    >>> model = RiemannianCCA(n_components=1, random_state=0).fit(data.X, data.y)
    >>> model.traverse(0, [-2, 2]).shape
    (2, 5, 3, 3)
    """

    def __init__(
        self,
        n_components: int = 2,
        n_latents: int | str = "auto",
        penalty: float | str = "auto",
        cv: Any = 5,
        *,
        manifold: str = "spd",
        times: Any = None,
        fill_gaps: bool = False,
        refit: bool = True,
        whiten: bool = True,
        harmonize: bool = False,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.n_latents = n_latents
        self.penalty = penalty
        self.cv = cv
        self.manifold = manifold
        self.times = times
        self.fill_gaps = fill_gaps
        self.refit = refit
        self.whiten = whiten
        self.harmonize = harmonize
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def mean_(self) -> np.ndarray:
        return as_numpy(self._space.mean_curve)

    @property
    def times_(self) -> np.ndarray:
        return as_numpy(self._space.times_)

    @property
    def canonical_functions_(self) -> np.ndarray:
        return as_numpy(self._space.fields(self._feature_weights(self._maps_.y_weights).T))

    @property
    def _space(self) -> TangentSpace:
        return self._preparation_.first_stage.reducer

    def _reducer(self) -> TangentSpace:
        return TangentSpace(self.manifold, name="y", fill_gaps=self.fill_gaps, device=self.device)

    def _study(self, X: Any, y: Any, groups: Any, confounds: Any, times: Any = None) -> Study:
        study = super()._study(X, y, groups, confounds, self.times if times is None else times)
        # All the gaps may fall among a fold's held-out rows.
        if bool(study.y.sum().isnan()):
            study.reducer.fill_gaps = True
        return study
