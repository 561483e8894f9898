"""Curves of covariance matrices that go with a few covariates (Buenfil 2025, appendix A.1)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm

from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_number

# Three components of the curves go with X. The fourth is contamination.
_VARIANCES = np.array([3.0, 2.0, 1.0, 0.5])
_CORRELATIONS = np.array([0.95, 0.6])


@dataclass(frozen=True)
class SPDCurves:
    """A sample, and the population from which it came."""

    X: np.ndarray  #: (n, p) covariates
    y: np.ndarray  #: (n, times, m, m) positive definite matrices
    factors: np.ndarray  #: (n, 2) canonical variables of the curves
    times: np.ndarray  #: (times,) evenly spaced on [-1, 1]
    support: np.ndarray  #: (p,) whether a covariate goes with the curves
    correlations: np.ndarray  #: (2,) canonical correlations
    x_scales: np.ndarray  #: (p,) standard deviations of the covariates
    x_weights: np.ndarray  #: (p, 2) canonical vectors θ, in the units of X
    y_weights: np.ndarray  #: (4, 2) canonical vectors η of the component scores
    mean: np.ndarray  #: (times, m, m) Fréchet mean μ
    components: np.ndarray  #: (4, times, m, m) tangent fields φ, orthonormal on average over time

    @property
    def canonical_functions(self) -> np.ndarray:
        """The tangent fields ψ along the mean, (2, times, m, m)."""
        return np.tensordot(self.y_weights.T, self.components, 1)

    def sample(self, n: int, random_state: RandomState = None) -> "SPDCurves":
        """`n` new subjects from the same population."""
        check_number("n", n, minimum=1, integer=True)
        rng = make_rng(random_state)
        X = rng.standard_normal((n, len(self.support))) * self.x_scales
        scores = rng.standard_normal((n, len(_VARIANCES))) * np.sqrt(_VARIANCES)
        own = scores @ self.y_weights
        factors = X @ self.x_weights * self.correlations + own * np.sqrt(1 - self.correlations**2)
        scores += (factors - own) @ self.y_weights.T * _VARIANCES

        root = np.linalg.cholesky(self.mean)
        whitener = np.linalg.inv(root)
        logs = np.tensordot(scores, whitener @ self.components @ whitener.mT, 1)
        values, vectors = np.linalg.eigh(logs)
        halves = root @ vectors * np.exp(values / 2)[..., None, :]
        return replace(self, X=X, y=halves @ halves.mT, factors=factors)


def make_spd_curves(
    n: int = 500,
    *,
    n_covariates: int = 200,
    n_informative: int = 20,
    n_times: int = 50,
    n_regions: int = 3,
    random_state: RandomState = None,
) -> SPDCurves:
    """Curves of matrices with canonical correlations 0.95 and 0.6 with the first covariates.

    The curves are Exp_μ(Σ Yⱼ φⱼ) for Gaussian scores of variance 3, 2, 1 and 0.5. The last score is
    unrelated to X. Each φ is a Legendre polynomial times a member of an orthonormal frame along μ.

    >>> train = make_spd_curves(30, random_state=0)
    >>> train.y.shape, train.sample(5).X.shape
    ((30, 50, 3, 3), (5, 200))
    """
    check_number("n_covariates", n_covariates, minimum=2, integer=True)
    check_number("n_informative", n_informative, minimum=2, maximum=n_covariates, integer=True)
    check_number("n_times", n_times, minimum=1, integer=True)
    check_number("n_regions", n_regions, minimum=2 if n_times > 1 else 3, integer=True)
    rng = make_rng(random_state)
    times = np.linspace(-1, 1, n_times)
    support = np.arange(n_covariates) < n_informative
    x_scales = np.where(np.arange(n_covariates) < n_informative // 2, np.sqrt(2), 1)
    x_weights, y_weights = np.zeros((n_covariates, 2)), np.zeros((len(_VARIANCES), 2))
    x_weights[support] = _orthonormal(n_informative, 2, rng) / x_scales[support, None]
    y_weights[:3] = _orthonormal(3, 2, rng) / np.sqrt(_VARIANCES[:3, None])

    spin = rng.standard_normal((n_regions, n_regions))
    spin = (spin - spin.T) / np.linalg.norm(spin - spin.T, 2)
    axes = expm(times[:, None, None] * spin) @ _orthonormal(n_regions, n_regions, rng)
    root = axes * np.sqrt(np.linspace(1, 3, n_regions)) @ axes.mT
    components = root @ _white_components(times, n_regions, rng) @ root
    empty = np.empty(0)
    population = SPDCurves(
        *(empty, empty, empty, times, support, _CORRELATIONS.copy()),
        *(x_scales, x_weights, y_weights, root @ root, components),
    )
    return population.sample(n, rng)


def _orthonormal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((rows, columns))).Q


def _white_components(times: np.ndarray, m: int, rng: np.random.Generator) -> np.ndarray:
    """Four distinct products of a polynomial of degree up to 3 and a unit symmetric matrix."""
    n_degrees = min(4, len(times))
    legendre = np.polynomial.legendre.legvander(times, n_degrees - 1)
    polynomials = np.linalg.qr(legendre).Q * np.sqrt(len(times))
    rows, columns = np.triu_indices(m)
    components = np.zeros((len(_VARIANCES), len(times), m, m))
    chosen = rng.choice(len(rows) * n_degrees, len(components), replace=False)
    for component, entry, degree in zip(components, *np.divmod(chosen, n_degrees), strict=True):
        i, j = rows[entry], columns[entry]
        component[:, i, j] = component[:, j, i] = polynomials[:, degree] / np.sqrt(1 + (i != j))
    return components
