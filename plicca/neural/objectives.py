"""The objectives of the conditional VAE and the conditional flow (Buenfil 2025, section 3.4).

The variances of the prior and of Y are learned by taking, in each batch, the values that are best
for it. That leaves the logarithms of mean squares below.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from plicca.neural.folddata import FoldData, Whitening
from plicca.neural.module import ConditionalModule, Outcome, Rows
from plicca.neural.plan import Plan

# Keeps a variance that can reach zero from taking over the loss.
_FLOOR = 1e-4


class VAEModule(ConditionalModule):
    """Minimises β · E[−log p(Y|Z)] + KL(q(Z|Y) ‖ N(BᵀX, ·))."""

    inputs: Tensor  # (views, n, ...): what the encoder sees
    input_spread: Tensor  # (views,)
    targets: Tensor  # (views, n, t): what the decoder gives
    unreached: Tensor  # (views, n): the squared error outside the targets
    patterns: Tensor  # (views, d, t): the decoder's linear part
    log_variances: Tensor  # (views, 1, d): the encoder's, at the start
    floors: Tensor  # (views,)

    def __init__(
        self,
        data: FoldData,
        plan: Plan,
        create: Callable[[int], dict[str, nn.Module]],
        tensors: dict[str, Tensor],
    ) -> None:
        """`tensors` are `inputs`, `targets`, `unreached` and `patterns`."""
        super().__init__(data, plan, create)
        inputs, targets, patterns = tensors["inputs"], tensors["targets"], tensors["patterns"]
        floors = _FLOOR * _variance(targets, data.shares)
        noise = _variance(targets - data.start @ patterns, data.shares) + floors
        precision = 1 + plan.beta * patterns.square().sum(-1) / noise[:, None]
        derived = {
            "floors": floors,
            "input_spread": _variance(inputs.flatten(2), data.shares).sqrt(),
            "log_variances": -precision.clamp_min(20).log()[:, None],
        }
        for name, tensor in (tensors | derived).items():
            self.register_buffer(name, tensor, persistent=False)

    def latents(self, networks: nn.ModuleDict, rows: Rows, noisy: bool) -> tuple[Tensor, Tensor]:
        """The means and log-variances of q(Z|Y)."""
        inputs, n_latents = rows.of(self.inputs), self.data.start.shape[-1]
        if noisy:
            spread = self.settings[rows.settings, 1] * self.input_spread[rows.views]
            noise = self.noise(*inputs.shape[1:])
            inputs = inputs.addcmul_(spread.view(-1, *[1] * noise.ndim), noise)
        means, changes = networks["encoder"](inputs).tensor_split([n_latents], dim=-1)
        if self.plan.started:
            means = rows.of(self.data.start).addcmul(means, self.gains(rows.views, rows.settings))
        log_variances = self.log_variances[rows.views]
        return means, (log_variances + changes if changes.numel() else log_variances).clamp(-14, 1)

    def gains(self, views: Tensor, settings: Tensor) -> Tensor:
        """(members, 1, d): 1 for the latents that the encoder may change."""
        held = self.data.found[views] * (1 - self.settings[settings, 2, None, None])
        return 1 - nn.functional.pad(held, (0, self.data.start.shape[-1] - self.n_modes))

    def likelihood_loss(
        self, rows: Rows, white: Tensor, residuals: Tensor, extra: Tensor, whitening: Whitening
    ) -> Tensor:
        """The negative evidence lower bound, up to a constant."""
        spreads = (extra / 2).exp()
        drawn = white.addcmul(spreads, self.noise(*white.shape[1:]))
        squares = self._squared_errors(self.members.networks, rows, drawn).mean(1)
        n_targets = self.targets.shape[-1]
        reconstruction = n_targets / 2 * (squares / n_targets + self.floors[rows.views]).log()
        prior_variances = residuals.square().mean(1) + spreads.square().mean(1)
        divergence = (prior_variances.log() - extra.mean(1)).sum(-1) / 2
        return self.plan.beta * reconstruction + divergence

    def errors(self, networks: nn.ModuleDict, rows: Rows, white: Tensor, whole: Outcome) -> Tensor:
        """The squared error of each row's reconstruction."""
        least = self.floors[rows.views, None] * self.targets.shape[-1]
        return self._squared_errors(networks, rows, white) + rows.of(self.unreached) + least

    def _squared_errors(self, networks: nn.ModuleDict, rows: Rows, latents: Tensor) -> Tensor:
        missed = torch.baddbmm(rows.of(self.targets), latents, self.patterns[rows.views], alpha=-1)
        return (missed - networks["decoder"](latents).flatten(2)).square().sum(-1)


class FlowModule(ConditionalModule):
    """Minimises −log N(g(W); BᵀX, ·) − β · log |det ∂g/∂W|."""

    def latents(self, networks: nn.ModuleDict, rows: Rows, noisy: bool) -> tuple[Tensor, Tensor]:
        """The flow's output, and its log-determinant."""
        start = rows.of(self.data.start)
        if noisy:
            start.addcmul_(
                self.settings[rows.settings, 1, None, None], self.noise(*start.shape[1:])
            )
        return networks["flow"](start)

    def likelihood_loss(
        self, rows: Rows, white: Tensor, residuals: Tensor, extra: Tensor, whitening: Whitening
    ) -> Tensor:
        """The negative log-likelihood, up to a constant."""
        base = (residuals.square().mean(1) + _FLOOR).log().sum(-1) / 2
        return base - self.plan.beta * (extra.mean(1) + whitening.log_determinant())

    def errors(self, networks: nn.ModuleDict, rows: Rows, white: Tensor, whole: Outcome) -> Tensor:
        """The squared length of each row's latents, at the scale where the flow keeps volumes."""
        log_stretch = (whole.extra.mean(1) + whole.whitening.log_determinant()) / white.shape[-1]
        return white.square().mean(-1) * (-2 * log_stretch[:, None]).exp()


def _variance(values: Tensor, shares: Tensor) -> Tensor:
    """The mean variance (views,) of the columns of (views, n, t) on the training rows."""
    centred = values - shares.mT @ values
    return (shares.mT @ centred.square_()).mean((1, 2)).clamp_min(1e-30)
