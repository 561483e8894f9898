"""The mean and the whole covariance of curves, from fragments of them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from plicca.completion import domain as domains
from plicca.completion.batches import Batch, make_batches
from plicca.completion.curves import Curves
from plicca.completion.fitting import Estimate, Units, by_shrinkage, by_truncation
from plicca.completion.likelihood import conditional_mean, conditional_variance, invert
from plicca.completion.outliers import Predictor, fit_screened
from plicca.completion.shrunken import STAGES
from plicca.completion.truncated import check_amount, count_components
from plicca.core.arrays import as_numpy, as_tensor, like, require_finite
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.grids import quadrature_weights
from plicca.core.progress import progress
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number
from plicca.core.spectral import eigh, peak_signs


class CovarianceCompletion(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """The mean and covariance of curves seen in fragments, and whole curves from their visits.

    `curves` are `Curves`, or an (n, times) array with NaN for gaps. The covariance is estimated
    where subjects show it, and completed canonically everywhere else.

    Args:
        method: "shrunken" is Gaussian EM, shrunk towards a fitted mixed model by as much as
            cross-validation over subjects finds best; it is positive semidefinite. "truncated" is
            the estimator of Waghmare (2023), which need not be.
        n_components: the principal components that `transform` gives: a number, a share of the
            variance, or None for all.
        grid: the times of the result, or their number. By default they are an array's own times,
            a table's distinct times if it has at most 101, and otherwise 101 times.
        domain: "auto", or the (start, stop) intervals of time within which to trust the data.
        min_subjects: how many subjects put a pair of times in the automatic domain.
        center: False takes the mean to be zero.
        outliers: for "shrunken", "auto" leaves out visits far from what the subject's others
            predict, if that clearly improves predictions of hidden visits; "keep" uses all.
        cv: folds of subjects: a number, a splitter or a list of splits.
        partial: for "truncated", "pairwise" moments, local linear "smooth", or "reflected" for
            rough paths. "auto" is pairwise for dense fragments and smooth for others.
        rank: for "truncated", the eigenvalues kept at each overlap: a share of the variance, a
            number, or a list with one for each overlap.
        bandwidth: for "truncated", the smoother's, in units of time; "auto" cross-validates it.

    Attributes:
        grid_, mean_: (p,).
        covariance_: (p, p), of the curves without noise.
        noise_variance_: the variance of a visit about its subject's curve.
        domain_: (p, p) True where the covariance is estimated, False where it is completed.
        intervals_: (m, 2) the intervals whose squares make up the domain.
        components_: (n_components_, p) eigenfunctions, with a mean square of 1 over time.
        explained_variance_, explained_variance_ratio_: (n_components_,).
        shrinkage_: for "shrunken", the mixed model's share of the estimate.
        n_outliers_: the visits left out. If there are any, new curves are screened too.
        ranks_: for "truncated", (m − 1,) the eigenvalues kept.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        method: str = "shrunken",
        grid: Any = None,
        domain: Any = "auto",
        min_subjects: int = 5,
        center: bool = True,
        outliers: str = "auto",
        cv: Any = 5,
        partial: str = "auto",
        rank: Any = 0.95,
        bandwidth: float | str = "auto",
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.grid = grid
        self.domain = domain
        self.min_subjects = min_subjects
        self.center = center
        self.outliers = outliers
        self.cv = cv
        self.partial = partial
        self.rank = rank
        self.bandwidth = bandwidth
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, curves: Any, y: Any = None, *, times: Any = None) -> "CovarianceCompletion":
        """Estimate from `curves`. `times` are those of an array's columns; `y` is ignored."""
        self._forget_fit()
        self._check_settings()
        visits, rng = _as_curves(curves, times), make_rng(self.random_state)
        if np.count_nonzero(visits.counts()) < 3:
            raise InputError("curves has fewer than 3 subjects with a visit; give more subjects.")
        grid = domains.choose_grid(visits, self.grid)
        ascending = np.sort(grid)
        domains.name_unconnected(visits, ascending)
        first = (
            None if isinstance(self.domain, str) else domains.given_domain(self.domain, ascending)
        )
        if self.method == "shrunken":
            found, wild = self._shrink(visits, ascending, first, rng)
            self.shrinkage_, self.n_outliers_ = found.tuning, int(wild.sum())
        else:
            units, self.n_outliers_ = Units.of(visits, ascending, self.center), 0
            settings = (self.min_subjects, self.partial, self.bandwidth, self.rank, self.cv, rng)
            found = by_truncation(visits, units, first, *settings, self._device)
            self.ranks_ = found.tuning
        self._keep(found, grid)
        if visits.columns is not None:
            self.n_features_in_, self._columns_ = len(visits.columns), visits.columns
        if isinstance(curves, pd.DataFrame):
            self.feature_names_in_ = np.asarray(curves.columns, dtype=object)
        return self

    def predict(
        self, curves: Any, return_std: bool = False, *, times: Any = None, noise: bool = True
    ) -> Any:
        """(n, p) each subject's expected curve on `grid_`, and its standard deviation if asked.

        The deviation is that of a new visit. With `noise=False` it is that of the curve itself.
        """
        visits, batches = self._read(curves, times)
        mean = self._expected(batches, len(visits))
        if not return_std:
            return like(mean, visits.template)
        _, covariance, doubt, noise_variance = self._state()
        variance = conditional_variance(batches, len(visits), covariance + doubt, noise_variance)
        deviation = (variance + noise * noise_variance).sqrt()[:, self._places()]
        return like(mean, visits.template), like(deviation, visits.template)

    def transform(self, curves: Any, *, times: Any = None) -> Any:
        """(n, n_components_) each subject's expected principal component scores."""
        visits, batches = self._read(curves, times)
        residuals = self._expected(batches, len(visits)) - self._tensor(self.mean_)
        weights = quadrature_weights(self._tensor(self.grid_))
        return like((residuals * weights) @ self._tensor(self.components_).T, visits.template)

    def fit_transform(self, curves: Any, y: Any = None, *, times: Any = None) -> Any:
        """`fit`, then `transform` of the same curves."""
        return self.fit(curves, times=times).transform(curves, times=times)

    def inverse_transform(self, scores: Any) -> Any:
        """(n, p) the curves on `grid_` with these (n, k) scores on the first k components."""
        check_is_fitted(self)
        given = as_tensor(scores, "scores", self._device)
        if given.ndim != 2 or given.shape[1] > self.n_components_:
            raise InputError(
                f"scores has shape {tuple(given.shape)}; give (n, k) with k at most "
                f"{self.n_components_}."
            )
        require_finite(given, "scores")
        components = self._tensor(self.components_[: given.shape[1]])
        return like(self._tensor(self.mean_) + given @ components, scores)

    def score(self, curves: Any, y: Any = None, *, times: Any = None) -> float:
        """The mean Gaussian log likelihood of a subject's visits."""
        visits, batches = self._read(curves, times, screen=False)
        mean, covariance, doubt, noise = (part[None] for part in self._state())
        deviance = mean.new_zeros(len(visits) + 1)
        for batch in batches:
            precision, log_det = invert(batch, covariance + doubt, noise)
            residuals = batch.values - batch.read(mean)[..., None]
            distances = (residuals * (precision @ residuals)).sum(-2)
            deviance[batch.subjects] = (distances + log_det[..., None])[0]
        total = float(deviance[:-1].sum()) + len(visits.time) * np.log(2 * np.pi)
        return -total / 2 / len(visits)

    def as_curves(self, curves: Any, *, times: Any = None) -> Curves:
        """`curves` as the model reads them: an array's columns are at the fitted times."""
        check_is_fitted(self)
        if times is None and not isinstance(curves, Curves):
            curves = self._aligned(curves)
            if not hasattr(curves, "shape"):
                curves = as_numpy(as_tensor(curves, "curves", self._device))
            times = getattr(self, "_columns_", self.grid_)
            if curves.ndim == 2 and curves.shape[1] != len(times):
                raise InputError(
                    f"curves has {curves.shape[1]} columns, but the model has {len(times)} "
                    "times; pass times= to say when they were seen."
                )
        return _as_curves(curves, times)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_settings(self) -> None:
        check_choice("method", self.method, ["shrunken", "truncated"])
        check_choice("partial", self.partial, ["auto", "pairwise", "smooth", "reflected"])
        check_choice("outliers", self.outliers, ["auto", "keep"])
        check_choice("center", self.center, [True, False])
        check_number("min_subjects", self.min_subjects, minimum=1, integer=True)
        check_number("bandwidth", self.bandwidth, minimum=1e-300, also=["auto"])
        if isinstance(self.domain, str):
            check_choice("domain", self.domain, ["auto"])
        if self.n_components is not None:
            check_amount("n_components", self.n_components)
        for amount in self.rank if np.ndim(self.rank) else [self.rank]:
            check_amount("rank", amount)
        if self.method == "shrunken":
            for name, default in (("partial", "auto"), ("rank", 0.95), ("bandwidth", "auto")):
                if not np.array_equal(np.array(getattr(self, name)), np.array(default)):
                    raise InputError(f"{name} is a setting of method='truncated'; pass that too.")

    def _shrink(
        self, visits: Curves, grid: np.ndarray, first: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[Estimate, np.ndarray]:
        """The default estimate, and the mask of the visits left out of it."""

        def fit(curves: Curves, rng: np.random.Generator) -> Estimate:
            settings = (first, self.min_subjects, self.cv, rng, self._device)
            with progress("Completing the covariance", STAGES, self.verbose) as advance:
                return by_shrinkage(curves, Units.of(curves, grid, self.center), *settings, advance)

        if self.outliers == "keep":
            return fit(visits, rng), np.zeros(len(visits.time), dtype=bool)
        found, wild = fit_screened(fit, visits, grid, rng)
        if wild.any():
            odd = visits.keep(wild)
            worst = np.abs(odd.value - np.median(visits.value)).argmax()
            warnings.warn(
                f"Outliers in curves are left out ({wild.sum()} of {len(wild)} visits), such as "
                f"{odd.value[worst]:g} for subject {odd.subjects[odd.subject[worst]]} at "
                f"{odd.time[worst]:g}; correct them, or pass outliers='keep'.",
                stacklevel=3,
            )
        return found, wild

    def _keep(self, found: Estimate, grid: np.ndarray) -> None:
        """Set the fitted attributes, with the grid back in the user's order."""
        places = grid.argsort().argsort()
        ends = np.array(domains.intervals_of(found.first)) - [0, 1]
        self.grid_, self.intervals_ = grid, np.sort(grid)[ends]
        self.mean_ = as_numpy(found.mean)[places]
        self.covariance_ = as_numpy(found.covariance)[np.ix_(places, places)]
        self.domain_ = domains.mask_of(found.first)[np.ix_(places, places)]
        self.noise_variance_ = float(found.noise)
        self._predictor_ = (found.mean, found.definite, found.doubt, found.working_noise)
        roots = quadrature_weights(self._tensor(np.sort(grid))).sqrt()
        values, vectors = (part.flip(-1) for part in eigh(found.covariance * roots.outer(roots)))
        values = values.clamp_min(0)
        count = count_components(
            values, len(grid) if self.n_components is None else self.n_components
        )
        functions = vectors[:, :count].T / roots
        signs = peak_signs(functions.T).T
        self.n_components_, self.components_ = count, as_numpy(functions * signs)[:, places]
        self.explained_variance_ = as_numpy(values[:count])
        self.explained_variance_ratio_ = as_numpy(values[:count] / values.sum())

    def _read(self, curves: Any, times: Any, screen: bool = True) -> tuple[Curves, list[Batch]]:
        visits, grid = self.as_curves(curves, times=times), np.sort(self.grid_)
        beyond = np.abs(visits.time - visits.time.clip(grid[0], grid[-1]))
        outside = beyond > domains.OVERHANG * np.ptp(grid)
        if outside.any():
            warnings.warn(
                f"{outside.sum()} visits in curves, such as at {visits.time[outside][0]:g}, lie "
                f"well outside the fitted times {grid[0]:g} to {grid[-1]:g} and are not used.",
                stacklevel=3,
            )
            visits = visits.keep(~outside)
        if screen and self.n_outliers_:
            visits = visits.keep(~Predictor(grid, *self._state()).outliers(visits))
        return visits, make_batches(visits, grid, self._device)

    def _aligned(self, curves: Any) -> Any:
        names = list(getattr(self, "feature_names_in_", []))
        if not names or not isinstance(curves, pd.DataFrame) or list(curves.columns) == names:
            return curves
        if odd := sorted(set(names) ^ set(curves.columns), key=str):
            raise InputError(
                f"The column {odd[0]!r} is not in both curves and the fitted table; give the same."
            )
        return curves[names]

    def _expected(self, batches: list[Batch], n_subjects: int) -> Tensor:
        mean, covariance, _, noise = self._state()
        return conditional_mean(batches, n_subjects, mean, covariance, noise)[:, self._places()]

    def _state(self) -> list[Tensor]:
        """On the ascending grid: the mean, a definite covariance, the mean's own, and the noise."""
        return [part.to(self._device) for part in self._predictor_]

    def _places(self) -> Tensor:
        return self._tensor(self.grid_).argsort().argsort()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(array, "model", self._device)


def _as_curves(curves: Any, times: Any) -> Curves:
    if not isinstance(curves, Curves):
        return Curves.from_array(curves, times)
    if times is not None:
        raise InputError("times is for arrays, and Curves carry their own; leave it out.")
    return curves
