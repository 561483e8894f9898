"""Functional principal components of curves on a manifold."""

from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from plicca.cca.principal import principal_axes
from plicca.cca.tables import align_columns, column_labels
from plicca.cca.tangent import TangentSpace
from plicca.core.arrays import as_numpy, as_tensor, like, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.progress import progress
from plicca.core.random import RandomState, draw_seed, make_rng
from plicca.core.settings import check_number


class RiemannianFPCA(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """Principal components in the tangent space along the Fréchet mean (Buenfil 2025, A.7).

    Parameters
    ----------
    n_components : The most components to keep. Fewer are kept where the data have lower rank.
    manifold : "spd" for matrices (n, m, m) or (n, times, m, m); "sphere" for unit vectors (n, k) or
        (n, times, k); "euclidean" for curves (n, times) or (n, times, k).
    times : The grid, in any order and spacing; `fit` takes it too. The default is an even one.
    fill_gaps : Euclidean curves may have NaN gaps, which `CovarianceCompletion` fills. True fits it
        even if the training curves are whole, so that later ones may have gaps.

    Attributes
    ----------
    mean_ : The Fréchet mean at each time, with the shape of one subject.
    components_ : (n_components_, *shape) tangent vectors along the mean, orthonormal on average
        over time.
    explained_variance_, explained_variance_ratio_ : (n_components_,), with divisor n.
    times_ : The grid.

    Examples
    --------
    >>> from plicca.datasets import make_spd_curves
    >>> curves = make_spd_curves(40, n_times=10, random_state=0).y
    >>> fpca = RiemannianFPCA(n_components=4).fit(curves)
    >>> fpca.inverse_transform(fpca.transform(curves)).shape
    (40, 10, 3, 3)
    """

    def __init__(
        self,
        n_components: int = 12,
        manifold: str = "spd",
        *,
        times: Any = None,
        fill_gaps: bool = False,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.manifold = manifold
        self.times = times
        self.fill_gaps = fill_gaps
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, curves: Any, y: None = None, *, times: Any = None) -> Self:
        """Learn the mean and the components."""
        self.fit_transform(curves, times=times)
        return self

    def fit_transform(self, curves: Any, y: None = None, *, times: Any = None) -> Any:
        """Fit, and return the scores (n, n_components_) at no further cost."""
        self._forget_fit()
        check_number("n_components", self.n_components, minimum=1, integer=True)
        rng = make_rng(self.random_state)
        space = TangentSpace(
            self.manifold, fill_gaps=self.fill_gaps, device=self.device, random_state=draw_seed(rng)
        )
        with progress("Mean and components", 2, self.verbose) as advance:
            rows = space.fit_transform(curves, times=self.times if times is None else times)
            advance()
            variances, axes = principal_axes(rows, self.n_components, rng)
        self._space_, self._axes_ = space, axes.double()
        self._columns_ = column_labels(curves, "curves")
        self.times_, self.mean_ = as_numpy(space.times_), as_numpy(space.mean_curve)
        self.n_components_ = len(variances)
        self.explained_variance_ = as_numpy(variances.double())
        total = float(rows.norm(dim=1).square().mean())
        self.explained_variance_ratio_ = self.explained_variance_ / total
        return like((rows @ axes).double(), curves)

    @property
    def components_(self) -> np.ndarray:
        return as_numpy(self._space_.fields(self._axes_.T))

    def transform(self, curves: Any, *, times: Any = None) -> Any:
        """Scores (n, n_components_). `times` may give the fitted grid in another order."""
        check_is_fitted(self)
        aligned = align_columns(curves, self._columns_, "curves")
        return like(self._space_.transform(aligned, times=times, axes=self._axes_), curves)

    def inverse_transform(self, scores: Any) -> Any:
        """The curves on the manifold that have these scores (n, n_components_)."""
        check_is_fitted(self)
        values = as_tensor(scores, "scores", self._axes_.device)
        if values.shape[1:] != (self.n_components_,):
            raise InputError(
                f"scores has shape {tuple(values.shape)}; give (n, {self.n_components_})."
            )
        require_finite(values, "scores")
        return like(self._space_.inverse_transform(values @ self._axes_.T), scores)
