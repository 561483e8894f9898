"""Writes the current format's example files: `python -m tests.saved.make`, once for each format."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from torch import nn

import plicca
from plicca.core.modelfile import FORMAT_VERSION
from plicca.geometry import icosphere


def own_networks():
    return {"encoder": nn.Linear(6, 2), "decoder": nn.Linear(2, 6)}


def inputs():
    """Made by arithmetic, so that they do not depend on a library's random streams."""

    def scattered(*shape, offset):
        return np.sin(1e-2 * (offset + np.arange(np.prod(shape))) ** 2).reshape(shape)

    X = pd.DataFrame(scattered(60, 3, offset=100), columns=["age", "iq", "pain"])
    y = scattered(60, 6, offset=900) + np.outer(X["age"], [3, 2, 0, 0, 1, 0])
    roots = np.eye(2) + 0.1 * y[:, :4].reshape(-1, 2, 2)
    curves = scattered(60, 12, offset=2000).cumsum(1)
    starts = np.arange(60)[:, None] % 7
    return {
        "X": X.assign(arm=np.resize(["a", "b"], 60)),
        "sites": np.resize(["north", "south", "west"], 60),
        "y": y,
        "images": y.reshape(-1, 2, 3),
        "matrices": np.stack([roots @ roots.mT, roots.mT @ roots], 1),
        "maps": np.tile(y, 2) + 0.1 * curves,
        "curves": curves,
        "fragments": np.where(np.abs(np.arange(12) - starts - 2.5) < 3, curves, np.nan),
        "channels": curves.reshape(-1, 3, 4),
    }


def examples():
    """Each kind of file: its unfitted model, and the input that is its Y."""
    quick = {"n_components": 1, "cv": 2, "random_state": 0}
    neural = quick | {"max_steps": 2}
    basis = plicca.SurfaceBasis(*icosphere(1), n_components=6, cache=None)
    return {
        "sparse_cca": (plicca.SparseCCA(**quick, harmonize=True), "y"),
        "pca_reducer": (plicca.SparseCCA(**quick, reducer=PCA(3)), "y"),
        "surface": (plicca.SparseCCA(**quick, reducer=basis), "maps"),
        "riemannian_cca": (plicca.RiemannianCCA(**quick), "matrices"),
        "curves_with_gaps": (plicca.RiemannianCCA(**quick, manifold="euclidean"), "fragments"),
        "vae": (plicca.ConditionalVAE(**neural), "y"),
        "convolutional": (plicca.ConditionalVAE(**neural, architecture="convolutional"), "images"),
        "own_networks": (plicca.ConditionalVAE(**neural, **own_networks()), "y"),
        "flow": (plicca.ConditionalFlow(**neural), "y"),
        "flow_on_vae": (plicca.ConditionalFlow(**neural, n_latents=2), "y"),
        "plain_vae": (plicca.PlainVAE(2, random_state=0), "y"),
        "fpca": (plicca.RiemannianFPCA(2), "matrices"),
        "completion": (plicca.CovarianceCompletion(random_state=0), "fragments"),
        "continuous_graph": (plicca.ContinuousGraphicalModel(n_cells=4, random_state=0), "curves"),
        "functional_glasso": (plicca.FunctionalGraphicalLasso(penalty=0.2), "channels"),
    }


def confounds_for(model, data):
    return {"confounds": data["sites"]} if getattr(model, "harmonize", False) else {}


def numbers(model, y, data):
    """Results that rest on all of a model's saved state."""
    if hasattr(model, "strength_"):
        parts = [model.strength_, model.adjacency_]
    elif hasattr(model, "traverse"):
        X, extra = data["X"], confounds_for(model, data)
        parts = [*model.transform(X, y, **extra), model.decode(model.encode(y, **extra))]
        parts += [model.predict(X, **extra), model.cv_intervals_, model.y_loadings_]
        parts += [model.score_samples(X, y)] if hasattr(model, "sample") else []
    else:
        parts = [model.inverse_transform(model.transform(y))]
    return np.concatenate([np.ravel(part[:3]) for part in parts]).astype(float)


def main():
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    data, expected = inputs(), {}
    for name, (model, target) in examples().items():
        y = data[target]
        if hasattr(model, "traverse"):
            model.fit(data["X"], y, **confounds_for(model, data))
        else:
            model.fit(y)
        model.save(folder / f"{name}.safetensors")
        expected[f"{name}.safetensors"] = numbers(model, y, data)
    with tempfile.TemporaryDirectory() as checkpoints:
        model = examples()["flow"][0].set_params(checkpoint_dir=checkpoints, regression_weight=10)
        model.set_params(noise=0.1).fit(data["X"], data["y"])
        shutil.copy(max(Path(checkpoints).iterdir()), folder / "flow.ckpt")
    expected["flow.ckpt"] = numbers(model, data["y"], data)
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main()
