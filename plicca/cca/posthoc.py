"""The post-hoc CCA, which turns a regression of latents on X into canonical modes.

It follows (3.10) to (3.12) of Buenfil (2025), and ends with an exact CCA between the scores,
because a shrunken B leaves them neither white nor paired.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from plicca.core.spectral import eigh, matrix_power, pseudo_power

Form = Literal["cca", "ridge", "pls"]

# A mode with less than this share of the first one's fitted variance counts as not found.
_COLLAPSED = 1e-9


class Modes(NamedTuple):
    """Scores are (X − mean) @ x_weights and (Z − mean) @ y_weights. Modes not found are all 0."""

    x_weights: Tensor  # (..., p, k)
    y_weights: Tensor  # (..., d, k)
    correlations: Tensor  # (..., k), on the rows that were fitted


def post_hoc_cca(
    x: Tensor, latents: Tensor, weights: Tensor, n_components: int, form: Form = "cca"
) -> Modes:
    """The modes of training rows `x` (..., n, p) and `latents` (..., n, d), given B (..., p, d).

    Leading axes broadcast. The form "cca" seeks the most correlated directions of the latents.
    "ridge" seeks those with most fitted variance, so that the latents' scales matter. "pls" does
    too, and also orders the modes by that variance and not by correlation.
    """
    fitted = x @ weights
    fitted = fitted - fitted.mean(-2, keepdim=True)
    latents = latents - latents.mean(-2, keepdim=True)
    n_rows = latents.shape[-2]
    return modes_from_moments(
        weights,
        fitted.mT @ fitted / n_rows,
        fitted.mT @ latents / n_rows,
        latents.mT @ latents / n_rows,
        n_components,
        form,
    )


def modes_from_moments(
    weights: Tensor,
    fitted: Tensor,
    cross: Tensor,
    covariance: Tensor | None,
    n_components: int,
    form: Form = "cca",
) -> Modes:
    """`post_hoc_cca` from Cov(XB), Cov(XB, Z) and Cov(Z), each (..., d, d). None means white Z."""
    whiten = form == "cca"
    whitening = matrix_power(covariance, -0.5) if covariance is not None and whiten else None
    values, axes = eigh(fitted if whitening is None else whitening @ fitted @ whitening)
    values, axes = values.flip(-1)[..., :n_components], axes.flip(-1)[..., :n_components]
    axes = axes if whitening is None else whitening @ axes
    scale = pseudo_power(values, -0.5, _COLLAPSED).unsqueeze(-2)
    x_map, y_map = axes * scale, axes * (scale > 0)
    if covariance is not None and not whiten:
        y_map = y_map @ matrix_power(y_map.mT @ covariance @ y_map, -0.5)
    left, correlations, right = torch.linalg.svd(x_map.mT @ cross @ y_map)
    found = correlations > _COLLAPSED
    correlations = (correlations * found).clamp_max(1)
    x_weights, y_weights = weights @ (x_map @ left), y_map @ right.mT
    if covariance is not None and form == "pls":
        explained = correlations * (covariance @ y_weights).norm(dim=-2)
        order = explained.argsort(dim=-1, descending=True, stable=True)
        correlations = correlations.gather(-1, order)
        x_weights = x_weights.take_along_dim(order.unsqueeze(-2), -1)
        y_weights = y_weights.take_along_dim(order.unsqueeze(-2), -1)
    # The two levels of a category tie in size; the nudge keeps round-off from picking the sign.
    nudge = torch.linspace(1, 1 + 1e-6, weights.shape[-2], dtype=scale.dtype, device=scale.device)
    largest = (x_weights.abs() * nudge[:, None]).argmax(-2, keepdim=True)
    signs = x_weights.gather(-2, largest).sign() * (correlations > 0).unsqueeze(-2)
    absent = (0, n_components - correlations.shape[-1])
    return Modes(
        pad(x_weights * signs, absent), pad(y_weights * signs, absent), pad(correlations, absent)
    )


def latent_basis(covariance: Tensor, y_weights: Tensor) -> Tensor:
    """A (d, r) map to white latents that start with the modes `y_weights` (d, k).

    Collapsed latents are dropped.
    """
    values, axes = eigh(covariance)
    scale = pseudo_power(values, -0.5, 1e-14)
    whitening = (axes * scale)[:, scale > 0]
    modes = whitening.T @ covariance @ y_weights
    rest = whitening @ torch.linalg.qr(modes, mode="complete").Q[:, modes.shape[1] :]
    return torch.cat([y_weights, rest], 1)
