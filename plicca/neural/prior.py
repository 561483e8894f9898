"""The fitted distribution of a new subject's latents around BᵀX."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from plicca.core.random import normal
from plicca.core.state import Saved


@dataclass
class Prior(Saved):
    """Z − BᵀX is N(`mean`, `root` `root`ᵀ), and features stray from their decoding by `noise`."""

    mean: Tensor
    root: Tensor
    noise: float

    @classmethod
    def fit(cls, residuals: Tensor, unseen: Tensor, noise: float) -> "Prior":
        """From the training `residuals` (n, d), and the folds' held-out latents after the modes.

        Those have variance 1 in training. Leading principal components vary less in new rows and
        the last ones more, so their held-out variances rescale the covariance.
        """
        centred = residuals - residuals.mean(0)
        covariance = centred.mT @ centred / len(centred)
        shrinkage = centred.shape[1] / sum(centred.shape)
        diagonal = torch.diag(covariance.diagonal() + 1e-6)
        root = torch.linalg.cholesky(covariance.lerp(diagonal, shrinkage))
        if unseen.shape[1]:
            variances = unseen.square().mean(0)[None]
            smoothed = avg_pool1d(variances, 3, 1, 1, count_include_pad=False)[0]
            root[-len(smoothed) :] *= smoothed.clamp_min(0.05).sqrt()[:, None]
        return cls(residuals.mean(0), root, noise)

    def draw(self, regression: Tensor, rng: np.random.Generator) -> Tensor:
        """Latents (n, d) around BᵀX."""
        return regression + self.mean + normal(rng, regression.shape, regression) @ self.root.mT

    def log_density(self, residuals: Tensor) -> Tensor:
        """The log-density (n,) of Z − BᵀX, without its factors of 2π."""
        centred = residuals - self.mean
        white = torch.linalg.solve_triangular(self.root.mT, centred, upper=True, left=False)
        return -white.square().sum(1) / 2 - self.root.diagonal().log().sum()
