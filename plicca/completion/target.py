"""The covariance towards which the default estimator shrinks, fitted by restricted likelihood.

It is a(s) a(t) [line + rough + smooth](s, t) plus noise: the parts of a longitudinal mixed model,
under an amplitude that changes slowly with time. Times run over [0, 1], and the values have about
unit variance around their mean.
"""

import math
import warnings

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from plicca.completion.batches import Batch
from plicca.completion.likelihood import FLOOR, Sums, cheapest_inverse
from plicca.core.spectral import eigh

_DEGREE = 5
# Each parameter's start, which is also the centre of its prior; the prior's deviation; its bounds.
_PARAMETERS = {
    "log_level": (-1.0, 3.0, -9.0, 3.0),
    "tilt": (0.0, 0.5, -9.0, 9.0),
    "log_slope": (-2.0, 3.0, -9.0, 3.0),
    "log_rough": (-0.5, 3.0, -9.0, 4.0),
    "log_rate": (0.5, 2.0, -5.0, 8.0),
    "logit_start": (0.0, 3.0, -14.0, 9.0),
    "logit_end": (0.0, 3.0, -14.0, 9.0),
    "log_smooth": (-1.0, 3.0, -9.0, 3.0),
    "log_frequency": (1.2, 1.0, -1.0, 5.0),
    "log_noise": (-1.2, 3.0, -9.0, 2.0),
    "log_mean_size": (-1.0, 3.0, -9.0, 3.0),
    "mean_decay": (1.0, 0.5, 0.0, 2.5),
}
_AMPLITUDE = (0.0, 1.0, -7.0, 3.0)
_TABLE = np.array([*_PARAMETERS.values(), *[_AMPLITUDE] * (_DEGREE + 1)])
_MOST_STEPS = 500


class Family:
    """The targets and the priors of the mean on one grid (p,), as functions of the parameters.

    `spread` is the standard deviation of all values, mean included; 0 holds the mean at zero.
    """

    def __init__(self, grid: Tensor, spread: float) -> None:
        self.grid, self.spread = grid, spread
        self.lags = (grid[:, None] - grid).abs()
        self.earlier = torch.minimum(grid[:, None], grid)
        self.later = torch.maximum(grid[:, None], grid)
        bumps = [
            math.comb(_DEGREE, j) * grid**j * (1 - grid) ** (_DEGREE - j)
            for j in range(_DEGREE + 1)
        ]
        self.bernstein = torch.stack(bumps, 1)
        self.jitter = torch.diag(torch.full_like(grid, FLOOR))
        self.mean_shapes, self.log_roughness = _spline_shapes(grid, self.lags)

    def covariance(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The target (p, p) and the variance of the noise."""
        level, _, slope, rough, rate, _, _, smooth, frequency, noise = parameters[:10].exp()
        start, end = parameters[5:7].sigmoid()
        centred = 2 * self.grid - 1
        line = torch.stack([level + parameters[1] * centred, slope * centred], 1)
        # A Markov process whose variance may fall off at either end, so that random walks in both
        # directions of time belong to the family, as does the Ornstein–Uhlenbeck process.
        markov = (start + (1 - start) * self.earlier) * (1 - (1 - end) * self.later)
        kernel = (
            line @ line.T
            + markov * torch.exp(2 * rough.log() - rate * self.lags).clamp_min(1e-30)
            + torch.exp((2 * smooth.log() - frequency**2 / 2 * self.lags**2).clamp_min(-70))
        )
        amplitude = self.bernstein @ parameters[len(_PARAMETERS) :].exp()
        return kernel * amplitude.outer(amplitude) + self.jitter, noise**2 + FLOOR

    def log_mean_sizes(self, parameters: Tensor) -> Tensor:
        """(p,) log prior deviations of the mean's shapes: wide for lines, then a power law."""
        bends = parameters[10] - parameters[11] * self.log_roughness / 2
        return torch.cat([bends.new_full((2,), 2.0), bends])

    def mean_basis(self, parameters: Tensor) -> Tensor:
        """(p, p) B, such that the mean is B u for white u."""
        return self.mean_shapes * (self.spread * self.log_mean_sizes(parameters).exp())


def _spline_shapes(grid: Tensor, lags: Tensor) -> tuple[Tensor, Tensor]:
    """Two lines and the cubic smoothing spline's other modes, with the logs of their roughness."""
    frame = torch.linalg.qr(torch.stack([torch.ones_like(grid), grid], 1), mode="complete").Q
    lines, rest = frame[:, :2], frame[:, 2:]
    values, vectors = eigh(rest.T @ lags**3 @ rest)
    shapes = torch.cat([lines, rest @ vectors], 1) * len(grid) ** 0.5
    return shapes, -(values / values[-1:]).clamp_min(1e-12).log()


def fit_target(batches: list[Batch], n_subjects: int, family: Family) -> Tensor:
    """The parameters of most posterior density, with the mean integrated out."""
    training = family.grid.new_ones(1, n_subjects + 1)
    training[:, -1] = 0
    # The amplitude is held much more tightly than the rest, so it moves in smaller units.
    units = np.where(np.arange(len(_TABLE)) < len(_PARAMETERS), 1, 0.15)
    history: list[float] = []

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled * units
        deviance, gradient = _deviance(family.grid.new_tensor(point), batches, training, family)
        penalty, pull = _penalty(point)
        history.append(deviance + penalty)
        return history[-1] / n_subjects, (gradient + pull) * units / n_subjects

    # Stopping sooner would leave the result at the mercy of round-off, and so of units and device.
    options = {"maxiter": _MOST_STEPS, "maxcor": 80, "ftol": 1e-12, "gtol": 1e-5}
    start, bounds = _TABLE[:, 0] / units, _TABLE[:, 2:] / units[:, None]
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    # Round-off can keep a search on noiseless curves wandering after it has arrived.
    gain = min(history[: max(1, len(history) - 100)]) - min(history)
    if found.nit >= _MOST_STEPS and gain > 1:
        warnings.warn(
            f"The mixed model stopped after {found.nit} steps, with its deviance still falling: "
            f"by {gain:.2g} in the last hundred.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return family.grid.new_tensor(found.x * units)


def _penalty(point: np.ndarray) -> tuple[float, np.ndarray]:
    """−2 log prior density and its gradient.

    The amplitude's steps have a narrow prior with heavy tails, so it is flat unless data insist.
    """
    amplitude = np.eye(len(point))[len(_PARAMETERS) :]
    normal = np.r_[np.diag(1 / _TABLE[:, 1]), np.diff(amplitude, 2, axis=0) / 0.3]
    heavy = np.diff(amplitude, axis=0) / 0.05
    scores, steps = normal @ (point - _TABLE[:, 0]), heavy @ point
    penalty = scores @ scores + 4 * np.log1p(steps @ steps)
    return penalty, 2 * scores @ normal + 8 * steps @ heavy / (1 + steps @ steps)


def _deviance(
    parameters: Tensor, batches: list[Batch], training: Tensor, family: Family
) -> tuple[float, np.ndarray]:
    """−2 log restricted likelihood and its gradient. Only the family itself needs autograd."""
    basis = family.mean_basis(parameters)
    with torch.enable_grad():
        leaf = parameters.clone().requires_grad_()
        outputs = (*family.covariance(leaf), family.log_mean_sizes(leaf))
    covariance, noise = outputs[0].detach()[None], outputs[1].detach()[None]
    inverses = [cheapest_inverse(batch, covariance, noise) for batch in batches]
    sums = Sums.zero(training, len(basis))
    for batch, inverse in zip(batches, inverses, strict=True):
        sums.add_mean_terms(batch, inverse)
    weights, doubt, log_det = sums.fit_mean(basis)
    mean, mean_doubt = weights @ basis.T, basis @ doubt @ basis.T
    for batch, inverse in zip(batches, inverses, strict=True):
        sums.add_residual_terms(batch, inverse, mean, mean_doubt)
    slopes = (
        (sums.information - sums.scatter)[0],
        (sums.noise_information - sums.noise_scatter)[0],
        2 * (1 - weights[0] ** 2 - doubt[0].diagonal()),
    )
    (gradient,) = torch.autograd.grad(outputs, leaf, slopes)
    deviance = sums.deviance[0, :-1].sum() + weights.square().sum() + log_det[0]
    return float(deviance), gradient.cpu().numpy()
