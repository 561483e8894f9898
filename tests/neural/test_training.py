"""Checkpoints, resuming and several processes."""

import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plicca
from plicca import ConditionalFlow, ConditionalVAE
from plicca.neural import training


def bent_study(n=150):
    """Y lies on a curve, so that training has something to add to the start."""
    rng = np.random.default_rng(0)
    X, along = rng.normal(size=(n, 4)), rng.uniform(-2, 2, size=(n, 1))
    X[:, :1] = along + 0.3 * X[:, :1]
    return X, np.sin(along * np.arange(1, 9) / 2) + 0.05 * rng.normal(size=(n, 8))


def make(kind=ConditionalVAE, **settings):
    return kind(
        **{"n_components": 1, "n_latents": 2, "cv": 2, "max_steps": 75, "random_state": 0}
        | settings
    )


@pytest.mark.parametrize("kind", [ConditionalVAE, ConditionalFlow])
def test_an_interrupted_fit_resumes_to_the_same_model(kind, tmp_path, monkeypatch, device):
    X, y = bent_study()
    whole = make(kind, device=device).fit(X, y)
    save = training.Checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Checkpoints, "save", save_and_stop)
        make(kind, checkpoint_dir=tmp_path, device=device).fit(X, y)
    (checkpoint,) = tmp_path.iterdir()
    early = plicca.load(checkpoint, device=device)
    assert checkpoint.name == "step-000025.ckpt" and early.traverse(0).shape == (3, 8)
    assert_allclose(early.transform(X, y)[1].std(), 1)

    for _ in range(2):
        resumed = make(kind, checkpoint_dir=tmp_path, device=device).fit(X, y)
        assert_allclose(resumed.history_["loss"], whole.history_["loss"])
        assert_allclose(resumed.encode(y), whole.encode(y), atol=1e-6)
    assert len(whole.history_["step"]) > 2
    assert_allclose(plicca.load(tmp_path, device=device).encode(y), whole.encode(y), atol=1e-6)
    with pytest.raises(ValueError, match="other data, settings or random_state"):
        make(kind, checkpoint_dir=tmp_path).fit(X, y + X[:, :1])


class RecordWeights(training.Checkpoints):
    def save(self, trainer, module):
        super().save(trainer, module)
        torch.save(module.members.weights.detach(), self.folder / f"rank-{trainer.global_rank}.pt")


def test_two_processes_agree_with_each_other_and_with_one(tmp_path, monkeypatch):
    X, y = bent_study()
    monkeypatch.setattr(training, "Checkpoints", RecordWeights)
    shared = make(n_processes=2, checkpoint_dir=tmp_path, device="cpu").fit(X, y)
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2))
    assert torch.equal(first, second) and first.any() and not first.all()
    alone = make(device="cpu").fit(X, y)
    assert shared.n_steps_ > 0
    assert_array_equal(shared.selected_, alone.selected_)
    assert_allclose(shared.cv_correlations_, alone.cv_correlations_, atol=0.02)
    assert_allclose(plicca.load(tmp_path).encode(y), shared.encode(y), atol=1e-5)


def test_a_finished_fit_frees_its_folds_without_a_collection(monkeypatch):
    modules, train = [], training.train

    def watched(module, *arguments, **options):
        modules.append(weakref.ref(module))
        train(module, *arguments, **options)

    monkeypatch.setattr(training, "train", watched)
    gc.disable()
    try:
        make().fit(*bent_study())
        assert [module() for module in modules] == [None]
    finally:
        gc.enable()
