"""The Lightning module that both neural models extend: the prior N(BᵀX, ·), tuned as it trains.

Every fold and the whole study train with every setting, as members of one batch. At each check, a
fold keeps the member that the other folds' held-out rows favour, and the whole study the member
that all of them favour.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plicca.cca.heldout import Scores, pooled_correlations, score_sums
from plicca.cca.posthoc import modes_from_moments
from plicca.core.spectral import identity
from plicca.neural.folddata import FoldData, Whitening
from plicca.neural.networks import Copies, copy_member
from plicca.neural.optimizer import ProximalGradient
from plicca.neural.plan import WORTH_OF_ERROR, Plan

# To replace the start, training must add this share of the held-out sum's standard error.
_LEAST_GAIN = 0.25
# Less than this for each mode is not worth more steps.
_LEAST_PROGRESS = 1.5e-3
_SETTLING_STEPS = 20
_VALUES_AT_ONCE = 2**22


class Members(nn.Module):
    """B (members, c, k), and the networks of each member."""

    def __init__(self, weights: Tensor, networks: dict[str, nn.Module]) -> None:
        super().__init__()
        self.weights = nn.Parameter(weights.clone())
        self.networks = nn.ModuleDict(networks)


@dataclass
class Rows:
    """Some rows of each member: its view (members,), its setting (members,) and `index`."""

    views: Tensor
    settings: Tensor
    index: Tensor  # (members, rows)

    def of(self, stacked: Tensor) -> Tensor:
        """These rows (members, rows, ...) of a tensor (views, n, ...)."""
        places = self.index + stacked.shape[1] * self.views[:, None]
        return stacked.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


class Outcome(NamedTuple):
    """Members on all n rows: white latents (members, n, d), their whitening, and the rest."""

    latents: Tensor
    whitening: Whitening
    extra: Tensor  # (members, n, ...): what `ConditionalModule.latents` gives beside the latents


class ConditionalModule(LightningModule):
    """A subclass gives `latents`, `likelihood_loss` and `errors`."""

    settings: Tensor  # (settings, 3): weight of the regression, noise, whether the modes train
    voters: Tensor  # (views, folds)
    history: Tensor  # (checks, settings, 3): loss, held-out sum of correlations, held-out error
    merits: Tensor  # (views,)
    choices: Tensor  # (views, 2): the check and the setting kept
    n_checks: Tensor

    def __init__(
        self, data: FoldData, plan: Plan, create: Callable[[int], dict[str, nn.Module]]
    ) -> None:
        """`create` makes the networks for a number of members."""
        super().__init__()
        self.automatic_optimization = False
        self.data, self.plan = data, plan
        self.n_views, self.n_settings = len(data.x), len(plan.settings)
        self.n_modes = data.weights.shape[-1]
        weights = data.weights.repeat_interleave(self.n_settings, 0)
        self.members = Members(weights, create(len(weights)))
        self.kept = Members(data.weights, create(self.n_views)).requires_grad_(False)
        voters = data.x.new_zeros(self.n_views, self.n_views - 1)
        for view, folds in enumerate([*plan.voters, range(self.n_views - 1)]):
            voters[view, list(folds)] = 1
        self.register_buffer("voters", voters, persistent=False)
        self.register_buffer("settings", voters.new_tensor(plan.settings), persistent=False)
        self.register_buffer("history", voters.new_zeros(plan.most_checks + 1, self.n_settings, 3))
        self.register_buffer("merits", voters.new_full((self.n_views,), -torch.inf))
        self.register_buffer("choices", voters.new_zeros(self.n_views, 2, dtype=torch.long))
        self.register_buffer("n_checks", voters.new_zeros((), dtype=torch.long))

    @property
    def has_own_networks(self) -> bool:
        """Whether any network is a user's."""
        return any(isinstance(network, Copies) for network in self.members.networks.values())

    def latents(self, networks: nn.ModuleDict, rows: Rows, noisy: bool) -> tuple[Tensor, Tensor]:
        """Latents (members, rows, d) before whitening, and whatever else the loss needs."""
        raise NotImplementedError

    def likelihood_loss(
        self, rows: Rows, white: Tensor, residuals: Tensor, extra: Tensor, whitening: Whitening
    ) -> Tensor:
        """Each member's loss (members,), given the latents' `residuals` from the prior's mean."""
        raise NotImplementedError

    def errors(self, networks: nn.ModuleDict, rows: Rows, white: Tensor, whole: Outcome) -> Tensor:
        """How badly Y is modelled in each row (members, rows), as a positive number."""
        raise NotImplementedError

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Adam for the networks. B has its own step, since shrinking after Adam is no lasso."""
        views = self._rows(self.members, 0, 0).views
        curvature = torch.linalg.eigvalsh(self.data.gram)[views, -1, None, None].clamp_min(1e-6)
        proximal = ProximalGradient(
            [self.members.weights], 1 / curvature, self.data.penalties[views], self.data.membership
        )
        networks = [p for p in self.members.networks.parameters() if p.requires_grad]
        return [torch.optim.Adam(networks, self.plan.learning_rate, fused=True), proximal]

    def on_train_start(self) -> None:
        """Score the start, unless this is a resumed run."""
        self._total_loss = self.history.new_zeros(self.n_settings)
        self._everyone = self._rows(self.members, 0, 0)
        if not int(self.n_checks):
            self.check()

    def on_train_epoch_start(self) -> None:
        """Draw the batches up to the next check from their number, so that a resumed run agrees."""
        self._settled = self.plan.started or int(self.n_checks) > 1
        rng = np.random.default_rng([self.plan.seed, int(self.n_checks), self.global_rank])
        size = max(self.plan.batch_size // self.trainer.world_size, 4 * self.n_modes, 2)
        needed = self.plan.steps_per_check * size
        batches = [
            np.concatenate([rng.permutation(rows) for _ in range(needed // len(rows) + 1)])[:needed]
            for rows in self.data.train_rows
        ]
        index = torch.from_numpy(np.stack(batches)).to(self.device)[self._everyone.views]
        self._batches = index.unflatten(1, (-1, size))
        self._generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
        self._total_loss.zero_()
        if self.has_own_networks:
            # Their dropout draws from the global generator, which `train` puts back.
            seed = int(rng.integers(2**62))
            (torch.cuda if self.device.type == "cuda" else torch.default_generator).manual_seed(
                seed
            )

    def training_step(self, step: int, _: int) -> None:
        """One step of Adam on the networks and one proximal step on B."""
        data, views, weights = self.data, self._everyone.views, self.members.weights
        rows = Rows(views, self._everyone.settings, self._batches[:, step])
        share = 1 / rows.index.shape[1]
        latents, extra = self.latents(self.members.networks, rows, noisy=True)
        whitening = Whitening.of(latents, self.n_modes, share)
        white, x, found = whitening(latents), rows.of(data.x), data.found[views]
        modes, rest = white.tensor_split([self.n_modes], dim=-1)
        missed = modes - x @ weights.detach()
        losses = self.likelihood_loss(rows, white, torch.cat([missed, rest], -1), extra, whitening)
        extra_weight = self.settings[rows.settings, 0] - 1
        losses = losses + extra_weight * share / 2 * (missed * found).square().sum((1, 2))
        # Only the change since the start is estimated from the batch, which keeps B's step calm.
        change = (modes.detach() - rows.of(data.start)[..., : self.n_modes]) * found
        cross = data.cross[views] + share * x.mT @ change
        regression = (weights * (data.gram[views] @ weights / 2 - cross)).sum()

        adam, proximal = self.optimizers(use_pl_optimizer=False)  # type: ignore[misc]
        self.members.zero_grad()
        self.manual_backward(losses.sum() + regression)
        adam.step()
        if self._settled:
            proximal.step()
        self._total_loss += losses.detach()[-self.n_settings :]

    def is_done(self) -> bool:
        """Whether training has used its steps or its patience, or began by doing harm."""
        last = int(self.n_checks) - 1
        if last == 1 and not self.plan.from_scratch:
            merits = self.history[:2, :, 1] - self._worth(self.history[:2, :, 2])
            if merits[1].max() < merits[0].max() - _LEAST_PROGRESS * self.n_modes:
                return True
        patience = 3 if self.plan.from_scratch else 2
        return last >= self.plan.most_checks or last - int(self.choices[:, 0].max()) >= patience

    def _worth(self, errors: Tensor) -> Tensor:
        return WORTH_OF_ERROR * self.n_modes * errors.log()

    def noise(self, *shape: int) -> Tensor:
        """Standard normal draws, which all members share."""
        return torch.randn(
            shape, generator=self._generator, device=self.device, dtype=torch.float32
        )

    @torch.no_grad()
    def check(self) -> None:
        """Score every member on its held-out rows, and keep each view's best so far."""
        check = int(self.n_checks)
        # Before any step, the settings of a view are all alike.
        members = self.members if check else self.kept
        outcome = self.outcome(members)
        totals = self._held_out_errors(members, outcome)
        if not bool((self._total_loss.sum() + outcome.latents.sum() + totals.sum()).isfinite()):
            raise FloatingPointError(
                f"The loss is not finite by step {check * self.plan.steps_per_check}; "
                "lower learning_rate, or check your own networks."
            )
        if check:
            self._settle_weights(outcome.latents)
        correlations, errors, n_rows = self._votes(members, outcome, totals)
        merits = correlations.sum(-1) - self._worth(errors)
        if check and self.plan.started:
            spread = ((1 - correlations.square()) * (correlations != 0)).sum(-1)
            merits -= _LEAST_GAIN * spread / n_rows.sqrt() * self.settings[:, 2]
        best, settings = merits.max(1)
        gained = best > self.merits + _LEAST_PROGRESS * self.n_modes
        for view in gained.nonzero()[:, 0].tolist():
            setting = int(settings[view])
            copy_member(self.members, view * self.n_settings + setting, self.kept, view)
            self.merits[view] = best[view]
            self.choices[view] = self.choices.new_tensor([check, setting])
        loss = self._total_loss / (self.plan.steps_per_check if check else torch.nan)
        figures = torch.broadcast_tensors(loss, correlations[-1].sum(-1), errors[-1])
        self.history[check] = torch.stack(figures, -1)
        self.n_checks += 1

    def _held_out_errors(self, members: Members, outcome: Outcome) -> Tensor:
        """The sum of each fold's errors on its held-out rows, (folds, its members)."""
        tested, everyone = self.data.test_rows, self._rows(members, 0, 0)
        # The whole study holds no row out, and goes along as padding.
        padded = pad_sequence([*tested, tested[0][:0]], True, -1)[everyone.views]
        totals = outcome.latents.new_zeros(len(padded))
        with _evaluating(members):
            for index in padded.split(self._rows_at_once(members), 1):
                rows = Rows(everyone.views, everyone.settings, index.clamp_min(0))
                white = outcome.latents.take_along_dim(rows.index[..., None], 1)
                errors = self.errors(members.networks, rows, white, outcome)
                totals += (errors * (index >= 0)).sum(1)
        return totals.unflatten(0, (self.n_views, -1))[:-1]

    def _votes(
        self, members: Members, outcome: Outcome, errors: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Over each view's voters: correlations (views, settings, k), errors, and row count."""
        tested = self.data.test_rows
        sums = torch.stack([score_sums(pair) for pair in self.held_out(members, outcome)])
        pooled = torch.tensordot(self.voters.to(sums), sums, 1)
        n_rows = self.voters @ self.voters.new_tensor([[len(rows)] for rows in tested])
        mean_errors = (self.voters @ errors / n_rows).clamp_min(1e-12)
        return pooled_correlations(pooled[None]).float(), mean_errors, n_rows

    @torch.no_grad()
    def outcome(self, members: Members) -> Outcome:
        """Run `members`, which are `self.members` or `self.kept`, on all rows without noise."""
        n_rows, step = self.data.x.shape[1], self._rows_at_once(members)
        parts = [self._rows(members, at, min(at + step, n_rows)) for at in range(0, n_rows, step)]
        with _evaluating(members):
            results = [self.latents(members.networks, rows, noisy=False) for rows in parts]
        latents, extra = (torch.cat(pieces, 1) for pieces in zip(*results, strict=True))
        whitening = Whitening.of(latents, self.n_modes, self.data.shares[parts[0].views])
        return Outcome(whitening(latents), whitening, extra)

    @torch.no_grad()
    def held_out(self, members: Members, outcome: Outcome) -> list[Scores]:
        """Each fold's held-out scores (its members, rows, k) after its own post-hoc CCA."""
        views = self._rows(members, 0, 0).views
        latents = outcome.latents[..., : self.n_modes]
        if self.plan.started:
            latents = latents + self.data.recall[views] @ outcome.whitening.first
        shares = self.data.shares[views].double()
        fitted = self.data.x[:, None] @ members.weights.unflatten(0, (self.n_views, -1))
        both = torch.cat([fitted.flatten(0, 1), latents], -1).double()
        both -= (both * shares).sum(1, keepdim=True)
        top, bottom = ((both * shares).mT @ both).chunk(2, 1)
        unit = identity(self.n_modes, both)
        own, cross = top.chunk(2, 2)
        modes = modes_from_moments(unit, own, cross, bottom[..., self.n_modes :], self.n_modes)
        fitted, latents = both.chunk(2, -1)
        scores = torch.stack([fitted @ modes.x_weights, latents @ modes.y_weights])
        scores = scores.unflatten(1, (self.n_views, -1))
        return [
            (scores[0, fold][:, rows], scores[1, fold][:, rows])
            for fold, rows in enumerate(self.data.test_rows)
        ]

    def _settle_weights(self, latents: Tensor) -> None:
        """Take proximal steps on all training rows, so that no column is in by a batch's chance."""
        data, views, weights = self.data, self._everyone.views, self.members.weights
        modes = latents[..., : self.n_modes] * data.shares[views] * data.found[views]
        cross = (data.x[:, None].mT @ modes.unflatten(0, (self.n_views, -1))).flatten(0, 1)
        gram, proximal = data.gram[views], self.trainer.optimizers[1]
        for _ in range(_SETTLING_STEPS):
            weights.grad = gram @ weights - cross
            proximal.step()

    def _rows_at_once(self, members: Members) -> int:
        return max(1, _VALUES_AT_ONCE // (len(members.weights) * self.plan.row_size))

    def _rows(self, members: Members, first: int, end: int) -> Rows:
        """The rows from `first` up to `end`, for every one of `members`."""
        places = torch.arange(len(members.weights), device=self.voters.device)
        index = torch.arange(first, end, device=places.device).expand(len(places), -1)
        if members is self.kept:
            return Rows(places, self.choices[:, 1], index)
        return Rows(places // self.n_settings, places % self.n_settings, index)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Checks are counted in the state, so Lightning's own counters start again."""
        checkpoint.pop("loops", None)


@contextmanager
def _evaluating(members: Members) -> Iterator[None]:
    was_training = members.training
    members.eval()
    yield
    members.train(was_training)
