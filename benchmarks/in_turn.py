"""The tuned VAE at full size, beside its folds and settings run in turn as plain Lightning modules.

python -m benchmarks.in_turn [--device D]
"""

import argparse
import logging
import warnings

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from sklearn.metrics import f1_score

import plicca
from benchmarks.common import print_table, timed
from benchmarks.recipe import perceptron
from benchmarks.references import FOLDS, canonical_sum
from plicca.datasets import make_cortex
from plicca.neural import ProximalGradient

N_MODES, N_LATENTS, BATCH_SIZE = 3, 128, 128
# plicca's own schedule for networks that have no start in closed form.
STEPS_PER_CHECK, PATIENCE, MOST_CHECKS = 100, 3, 16


class PlainModule(LightningModule):
    """One conditional VAE with plicca's widths and loss. `held_out` rows say when to stop."""

    def __init__(self, rows, held_out, setting, penalty):
        super().__init__()
        self.automatic_optimization = False
        (self.x, self.y), self.held_out, self.penalty = rows, held_out, penalty
        self.regression_weight, self.noise = setting
        self.encoder = perceptron([self.y.shape[1], N_LATENTS, N_LATENTS, 2 * N_LATENTS])
        self.decoder = perceptron([N_LATENTS, N_LATENTS, N_LATENTS, self.y.shape[1]])
        self.weights = torch.nn.Parameter(torch.zeros(self.x.shape[1], N_MODES))
        self.scores = []

    def configure_optimizers(self):
        curvature = torch.linalg.matrix_norm(self.x, 2) ** 2 / len(self.x)
        networks = [*self.encoder.parameters(), *self.decoder.parameters()]
        proximal = ProximalGradient([self.weights], 1 / curvature, self.penalty)
        return torch.optim.Adam(networks, 3e-3, fused=True), proximal

    def training_step(self, *_):
        batch = torch.randint(len(self.x), (BATCH_SIZE,), device=self.device)
        x, y = self.x[batch], self.y[batch]
        means, log_variances = self.encoder(y + self.noise * torch.randn_like(y)).chunk(2, 1)
        means, variances = (means - means.mean(0)) / means.std(0), log_variances.clamp(-14, 1).exp()
        drawn = means + variances.sqrt() * torch.randn_like(means)
        loss = y.shape[1] / 2 * (self.decoder(drawn) - y).square().mean().log()
        modes, rest = means.tensor_split([N_MODES], 1)
        missed = modes - x @ self.weights.detach()
        spread = torch.cat([missed, rest], 1).square().mean(0) + variances.mean(0)
        loss += (spread.log() - variances.log().mean(0)).sum() / 2
        loss += (self.regression_weight - 1) * missed.square().mean(0).sum() / 2
        loss += (modes.detach() - x @ self.weights).square().mean(0).sum() / 2
        self.zero_grad()
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()

    def on_train_epoch_end(self):
        if self.held_out is not None:
            self.scores.append(self.score(*self.held_out))
            self.trainer.should_stop = len(self.scores) - 1 - np.argmax(self.scores) >= PATIENCE

    @torch.no_grad()
    def score(self, new_x, new_y):
        self.to(new_x.device)
        pairs = [(self.x, self.y), (new_x, new_y)]
        sides = [s for x, y in pairs for s in (x @ self.weights, self.encoder(y)[:, :N_MODES])]
        return canonical_sum(*(side.double().cpu().numpy() for side in sides), N_MODES)


def trained(module, n_checks):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = Trainer(
        accelerator=module.x.device.type,
        devices=1,
        max_epochs=n_checks,
        enable_model_summary=False,
        **quiet,
    )
    trainer.fit(module, list(range(STEPS_PER_CHECK)))
    return module


def in_turn(x, y, settings, penalty):
    """Every fold with every setting, then all rows with the best."""
    tried = []
    for setting in settings:
        folds = [
            trained(PlainModule((x[a], y[a]), (x[b], y[b]), setting, penalty), MOST_CHECKS).scores
            for a, b in FOLDS.split(range(len(x)))
        ]
        n_checks = round(np.mean([np.argmax(scores) + 1 for scores in folds]))
        tried.append((np.mean([max(scores) for scores in folds]), setting, n_checks))
    _, setting, n_checks = max(tried)
    return trained(PlainModule((x, y), None, setting, penalty), n_checks)


def rows(device):
    data, old, new = make_cortex(n=3000, random_state=7), slice(1000), slice(1000, None)
    basis = plicca.SurfaceBasis(data.vertices, data.faces, 1000, device=device).fit(data.y[old])
    plicca.ConditionalVAE(1, max_steps=1, device=device).fit(data.X[:50], data.y[:50, :50])
    model = plicca.ConditionalVAE(N_MODES, N_LATENTS, reducer=basis, device=device, random_state=0)
    ours, _ = timed(lambda: model.fit(data.X[old], data.y[old]), repeats=1)
    score, f1 = model.score(data.X[new], data.y[new]), f1_score(data.support, model.selected_)
    yield ["`ConditionalVAE`", score, f1, ours, 1]

    x, y = (torch.as_tensor(v, device=device).float() for v in (data.X, basis.transform(data.y)))
    x, y = (x - x[old].mean(0)) / x[old].std(0), y / y[old].std()
    table = np.c_[model.tuning_["regression_weight"], model.tuning_["noise"]]
    settings = table[np.isfinite(table).all(1)].tolist()
    torch.manual_seed(0)
    theirs, plain = timed(lambda: in_turn(x[old], y[old], settings, model.penalty_), repeats=1)
    f1 = f1_score(data.support, plain.weights.any(1).cpu())
    yield ["plain modules in turn", plain.score(x[new], y[new]), f1, theirs, theirs / ours]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    header = ["fit", "sum of correlations", "F1", "s", "over plicca's"]
    print_table(header, rows(parser.parse_args().device))
