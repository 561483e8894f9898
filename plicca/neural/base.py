"""What the conditional VAE and the conditional flow share: tuning, checkpoints and the prior."""

import copy
import hashlib
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from plicca.cca.base import CanonicalModel, LatentFit
from plicca.cca.heldout import held_out_figures, other_folds
from plicca.cca.study import Study
from plicca.core.arrays import as_numpy, like
from plicca.core.device import Device
from plicca.core.errors import InputError
from plicca.core.files import PathLike
from plicca.core.folds import Split
from plicca.core.progress import progress
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_number
from plicca.core.spectral import identity
from plicca.neural.caution import Choice, choose_modes
from plicca.neural.coders import Autoencoder, Bijection
from plicca.neural.plan import Plan, Setting
from plicca.neural.prior import Prior
from plicca.neural.views import View, view_of

if TYPE_CHECKING:
    from plicca.neural.module import ConditionalModule

_BATCH_SIZE = 128
_STEPS_PER_CHECK = 25
_MOST_CHECKS = 16
# Networks that start from nothing take this many times longer.
_FROM_SCRATCH = 4


class NeuralModel(CanonicalModel):
    """A subclass gives `_job`, which prepares its training; docs/neural.md describes the steps."""

    def __init__(
        self,
        n_components: int = 2,
        n_latents: int | str = "auto",
        penalty: float | str = "auto",
        cv: Any = 5,
        *,
        beta: float = 1.0,
        regression_weight: float | str = "auto",
        noise: float | str = "auto",
        max_steps: int | str = "auto",
        learning_rate: float = 3e-3,
        architecture: str = "perceptron",
        reducer: Any = None,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        harmonize: bool = False,
        n_processes: int = 1,
        checkpoint_dir: PathLike | None = None,
        device: Device = "auto",
        random_state: RandomState = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.n_latents = n_latents
        self.penalty = penalty
        self.cv = cv
        self.beta = beta
        self.regression_weight = regression_weight
        self.noise = noise
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.architecture = architecture
        self.reducer = reducer
        self.encoder = encoder
        self.decoder = decoder
        self.harmonize = harmonize
        self.n_processes = n_processes
        self.checkpoint_dir = checkpoint_dir
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def sample(self, X: Any, confounds: Any = None, random_state: RandomState = None) -> Any:
        """One new Y for each row of `X`: latents drawn from N(BᵀX, ·) and decoded, without noise.

        `random_state` defaults to the model's own.
        """
        x, read = self._covariates(X, confounds)
        rng = make_rng(self.random_state if random_state is None else random_state)
        latents = self._prior_.draw(x @ self._maps_.regression, rng)
        return like(self._restore(latents - self._maps_.mean, read), X)

    def score_samples(self, X: Any, y: Any, confounds: Any = None) -> Any:
        """log p(y | X) for each row (n,): the lower, the more unusual the subject.

        It joins the latents' density under the prior to that of what they leave of y's features.
        """
        x, features, _ = self._views(X, y, confounds)
        prior, latents = self._prior_, self._to_latents(features)
        residuals = latents - x @ self._maps_.regression
        density = prior.log_density(residuals) + self._coder_.log_determinant(features)
        if (n_left := features.shape[1] - latents.shape[1]) > 0:
            left = (features - self._from_latents(latents)).square().sum(1)
            density -= left / (2 * prior.noise**2) + n_left * math.log(prior.noise)
        return like(density - features.shape[1] / 2 * math.log(2 * math.pi), X)

    def _job(self, study: Study, splits: list[Split]) -> tuple[Any, Plan, Choice]:
        """The job to train, how to train it, and the sparse modes at which it starts."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("n_latents", self.n_latents, minimum=1, integer=True, also=["auto"])
        if self.penalty != math.inf:
            check_number("penalty", self.penalty, also=["auto"])
        check_number("beta", self.beta, minimum=1e-6, maximum=1e6)
        check_number("regression_weight", self.regression_weight, minimum=1, also=["auto"])
        check_number("noise", self.noise, also=["auto"])
        check_number("max_steps", self.max_steps, minimum=1, integer=True, also=["auto"])
        check_number("learning_rate", self.learning_rate)
        check_number("n_processes", self.n_processes, minimum=1, integer=True)
        for name in ("encoder", "decoder"):
            if not isinstance(getattr(self, name), nn.Module | None):
                raise InputError(f"{name} must be a torch.nn.Module or None.")

    def _fit_latents(self, study: Study, splits: list[Split]) -> LatentFit:
        from plicca.neural.training import Checkpoints, last_checkpoint, train

        resume = checkpoints = None
        if self.checkpoint_dir is not None:
            folder, fingerprint = Path(self.checkpoint_dir), self._fingerprint(study, splits)
            resume = last_checkpoint(folder, fingerprint)
        job, plan, choice = self._job(study, splits)
        module = job.module(plan, study.membership)
        if self.checkpoint_dir is not None:
            finish = partial(self._finished_copy, study, splits, job, choice)
            checkpoints = Checkpoints(folder, fingerprint, finish)
        train(
            module,
            "Training",
            n_processes=self.n_processes,
            verbose=self.verbose,
            checkpoints=checkpoints,
            resume=resume,
        )
        return self._conclude(study, splits, job, choice, module)

    def _to_latents(self, features: Tensor) -> Tensor:
        return self._coder_.encode(features) @ self._separation_

    def _from_latents(self, latents: Tensor) -> Tensor:
        return self._coder_.decode(self._unseparated(latents))

    def _unseparated(self, latents: Tensor) -> Tensor:
        return torch.linalg.solve(self._separation_, latents, left=False)

    def _views_of(
        self, study: Study, splits: list[Split], rank: int, keep_features: bool = False
    ) -> list[View]:
        """One view for each split, and last that of the whole study."""
        views = []
        with progress("Preparing folds", len(splits) + 1, self.verbose) as advance:
            for split in [*splits, None]:
                views.append(view_of(study, split, rank, keep_features=keep_features))
                advance()
        return views

    def _choose_modes(
        self, study: Study, splits: list[Split], views: list[View], n_modes: int
    ) -> Choice:
        with progress("Selecting variables", len(views), self.verbose) as advance:
            return choose_modes(study, splits, views, n_modes, self.penalty, advance)

    def _settings(self, automatic: list[Setting]) -> list[Setting]:
        """The `automatic` settings, with those that the user fixed put in."""
        fixed: dict[str, Any] = {
            name: float(value)
            for name in ("regression_weight", "noise")
            if (value := getattr(self, name)) != "auto"
        }
        trained = [setting for setting in automatic if setting.modes_train or not fixed]
        return list(dict.fromkeys(setting._replace(**fixed) for setting in trained))

    def _plan(
        self,
        study: Study,
        splits: list[Split],
        settings: list[Setting],
        *,
        row_size: int,
        from_scratch: bool = False,
        started: bool = True,
    ) -> Plan:
        longer = _FROM_SCRATCH if from_scratch else 1
        steps = max(_STEPS_PER_CHECK * longer, study.n_rows // (2 * _BATCH_SIZE))
        most_checks = _MOST_CHECKS
        if not isinstance(self.max_steps, str):
            most_checks = -(-self.max_steps // steps)
            steps = self.max_steps // most_checks
        return Plan(
            settings=settings,
            voters=other_folds(splits),
            started=started,
            beta=self.beta,
            learning_rate=self.learning_rate,
            batch_size=min(_BATCH_SIZE, *(len(train) for train, _ in splits)),
            steps_per_check=steps,
            most_checks=most_checks,
            from_scratch=from_scratch,
            row_size=row_size,
            seed=study.seed,
        )

    def _conclude(
        self,
        study: Study,
        splits: list[Split],
        job: Any,
        choice: Choice,
        module: "ConditionalModule",
    ) -> LatentFit:
        """Read the model of the whole study, and the folds' held-out figures, off `module`."""
        self._coder_: Autoencoder | Bijection = job.coder(module)
        outcome, x = module.outcome(module.kept), study.whole.x
        encoded = self._coder_.encode(study.whole.features)
        n_found, n_latents = int(module.data.found[-1].sum()), encoded.shape[1]
        self._separation_ = _separation(encoded, n_found)
        weights = x.new_zeros(x.shape[1], n_latents)
        weights[module.data.columns, :n_found] = module.kept.weights[-1, :, :n_found].double()
        residuals = outcome.latents[-1].double() @ self._separation_ - x @ weights
        n_left = max(study.whole.features.shape[1] - n_latents, 1)
        noise = max(job.held_out_error(module) / n_left, 1e-10 * job.views[-1].scale ** 2) ** 0.5
        folds = zip(outcome.latents, module.data.test_rows, strict=False)
        unseen = torch.cat([latents[rows, n_found:] for latents, rows in folds]).double()
        self._prior_ = Prior.fit(residuals, unseen, noise)

        scores = [
            (x_scores[0], y_scores[0])
            for x_scores, y_scores in module.held_out(module.kept, outcome)
        ]
        padding = (0, self.n_components - module.n_modes)
        scores = [(nn.functional.pad(a, padding), nn.functional.pad(b, padding)) for a, b in scores]
        held_out = held_out_figures(scores, splits, study.groups, study.sites)
        penalty = choice.modes[-1].penalty
        tuning = self._record(module, choice)
        return LatentFit(encoded @ self._separation_, weights, held_out, penalty, tuning)

    def _record(self, module: "ConditionalModule", choice: Choice) -> dict[str, np.ndarray]:
        """Set what training chose, and give the table of all that was tried."""
        plan, (check, setting) = module.plan, module.choices[-1].tolist()
        history = as_numpy(module.history[: int(module.n_checks)]).astype(np.float64)
        steps = np.arange(len(history)) * plan.steps_per_check
        self.n_steps_ = int(steps[check])
        self.regression_weight_, self.noise_, _ = plan.settings[setting]
        curves = dict(zip(("loss", "score", "reconstruction"), history[:, setting].T, strict=True))
        self.history_ = {"step": steps, **curves}
        weights, noises, _ = np.array(plan.settings).T
        trained = {
            "penalty": np.full(len(weights), choice.modes[-1].penalty),
            "regression_weight": weights,
            "noise": noises,
            "n_selected": np.full(len(weights), float(module.kept.weights[-1].any(1).sum())),
            "score": history[1:, :, 1].max(0),
        }
        untrained = np.full(len(choice.table["score"]), np.nan)
        return {
            name: np.r_[choice.table.get(name, untrained), part] for name, part in trained.items()
        }

    def _finished_copy(
        self,
        study: Study,
        splits: list[Split],
        job: Any,
        choice: Choice,
        module: "ConditionalModule",
    ) -> "NeuralModel":
        model = copy.copy(self)
        model.checkpoint_dir = None
        model._finish(study, model._conclude(study, splits, job, choice, module))
        return model

    def _fingerprint(self, study: Study, splits: list[Split]) -> str:
        """A digest of all that decides the fit, but not of where or how it runs."""
        incidental = ("checkpoint_dir", "cv", "device", "n_processes", "random_state", "verbose")
        settings = {
            name: value
            for name, value in self.get_params().items()
            if name not in incidental and isinstance(value, int | float | str | None)
        }
        digest = hashlib.sha256(repr((type(self).__name__, settings, study.seed)).encode())
        rows = study.y.reshape(study.n_rows, -1)
        confounds = [] if study.confounds is None else [study.confounds.values]
        for part in (study.x, rows[:, :: rows.shape[1] // 1024 + 1], *confounds):
            digest.update(as_numpy(part).tobytes())
        for _, test in splits:
            digest.update(test.tobytes())
        return digest.hexdigest()


def _separation(latents: Tensor, n_found: int) -> Tensor:
    """The (d, d) map that takes the modes out of the other latents, so that B is zero on those."""
    first, rest = (latents - latents.mean(0)).tensor_split([n_found], dim=1)
    separation = identity(latents.shape[1], latents)
    if n_found:
        inverse = torch.linalg.pinv(first.mT @ first, hermitian=True)
        separation[:n_found, n_found:] = -inverse @ first.mT @ rest
    return separation
