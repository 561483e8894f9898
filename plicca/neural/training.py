"""Running a module in Lightning: quietly, in one process or several, with checkpoints to resume."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from plicca.core.errors import InputError
from plicca.core.files import atomic
from plicca.core.modelfile import CHECKPOINT_KEY, describe
from plicca.core.progress import progress
from plicca.neural.module import ConditionalModule

_CHECKPOINTS_KEPT = 2


@dataclass
class Checkpoints(Callback):
    """Writes a checkpoint after each check, with the whole model that `finish` makes of the best.

    `fingerprint` stands for the data and the settings, so that only the same fit is resumed.
    """

    folder: Path
    fingerprint: str
    finish: Callable[[Any], Any]

    def __post_init__(self) -> None:
        self._described: tuple[list[list[int]], Any] | None = None

    def save(self, trainer: Trainer, module: ConditionalModule) -> None:
        """Write one checkpoint, and delete those that it makes needless."""
        step = (int(module.n_checks) - 1) * module.plan.steps_per_check
        trainer.save_checkpoint(self.folder / f"step-{step:06d}.ckpt", weights_only=False)
        if trainer.is_global_zero:
            for old in _existing(self.folder)[:-_CHECKPOINTS_KEPT]:
                old.unlink()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        """Add the model, post-hoc CCA included."""
        if not trainer.is_global_zero:
            return
        choices = pl_module.choices.tolist()
        if self._described is None or self._described[0] != choices:
            self._described = choices, describe(self.finish(pl_module))
        checkpoint[CHECKPOINT_KEY] = self._described[1]
        checkpoint["fingerprint"] = self.fingerprint


def _existing(folder: Path) -> list[Path]:
    """The folder's checkpoints, oldest first."""
    return sorted(folder.glob("step-*.ckpt"))


def last_checkpoint(folder: Path, fingerprint: str) -> Path | None:
    """The checkpoint from which to resume, if there is one. That of another fit is refused."""
    paths = _existing(folder)
    if not paths:
        return None
    try:
        saved = torch.load(paths[-1], map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError):
        raise InputError(f"{paths[-1]} is damaged; delete it to resume from before it.") from None
    if saved.get("fingerprint") != fingerprint:
        raise InputError(
            f"checkpoint_dir {folder} holds a fit with other data, settings or random_state; "
            "choose another folder, or give the same ones to resume."
        )
    return paths[-1].resolve()


def train(
    module: ConditionalModule,
    description: str,
    *,
    n_processes: int = 1,
    verbose: bool | int = False,
    checkpoints: Checkpoints | None = None,
    resume: Path | None = None,
) -> None:
    """Train `module` in place until it is done."""
    device, plan = module.data.x.device, module.plan
    if resume is not None:
        saved = torch.load(resume, map_location=device, weights_only=True)
        module.load_state_dict(saved["state_dict"])
        if module.is_done():
            return
    with _quiet(), progress(description, plan.most_checks, verbose) as advance:
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0]
            if device.type == "cuda" and n_processes == 1
            else n_processes,
            strategy="auto" if n_processes == 1 else _distributed(module),
            # Its own environment keeps a cluster's variables from claiming this process.
            plugins=[LightningEnvironment(), _AtomicFiles()],
            callbacks=[_Epochs(checkpoints, advance if n_processes == 1 else None)]
            + ([checkpoints] if checkpoints else []),
            max_epochs=-1,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                steps = list(range(plan.steps_per_check))
                trainer.fit(module, steps, ckpt_path=resume, weights_only=True)
        except SystemExit:
            # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
            if trainer.interrupted:
                raise KeyboardInterrupt from None
            raise
    # The trainer's parts refer to it in cycles, which would keep all the folds' data in memory
    # until Python's next full collection, many fits later.
    vars(trainer).clear()
    module.trainer = None
    module.to(device)


class _Epochs(Callback):
    """An epoch is the stretch between two checks."""

    def __init__(self, checkpoints: Checkpoints | None, advance: Callable[[], None] | None) -> None:
        self.checkpoints, self.advance = checkpoints, advance

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if trainer.world_size > 1:
            # A spawned worker does not inherit `_quiet`, and ends with the fit.
            warnings.filterwarnings("ignore", module=r"lightning\.")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: int, batch_idx: int
    ) -> None:
        if batch + 1 < pl_module.plan.steps_per_check:
            return
        pl_module.check()
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(
            pl_module.is_done(), all=False
        )
        if self.checkpoints:
            self.checkpoints.save(trainer, pl_module)
        if self.advance:
            self.advance()


class _AtomicFiles(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # Through a Python file, a full disk is an OSError that says so.
        with atomic(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)


def _distributed(module: ConditionalModule) -> DDPStrategy:
    # The buffers hold the data, which every process already has.
    return DDPStrategy(
        start_method="spawn",
        broadcast_buffers=False,
        find_unused_parameters=module.has_own_networks,
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back Lightning's advice, which concerns options that plicca's users do not set."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
