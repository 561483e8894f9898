"""The conditional VAE and flow: `python -m benchmarks.neural [PART ...]`, by default all parts."""

import sys
import time

import numpy as np
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score

import plicca
from benchmarks import studies
from benchmarks.common import print_table, timed
from benchmarks.recipe import recipe_seconds
from benchmarks.references import canonical_sum, kernel_reference, linear_reference
from plicca import ConditionalFlow, ConditionalVAE
from plicca.datasets import make_cortex, make_rings

MODELS = {"conditional VAE": ConditionalVAE, "conditional flow": ConditionalFlow}


def error(model, y):
    return float(np.mean((model.decode(model.encode(y)) - y) ** 2))


def rings():
    """Table B.1 of Buenfil (2025): medians of five seeds."""

    def fits(data, seed):
        plain = FrozenEstimator(plicca.PlainVAE(2, random_state=seed).fit(data.y))
        yield "plain VAE, then sparse CCA", plicca.SparseCCA(2, 2, reducer=plain, random_state=seed)
        for name, kind in MODELS.items():
            yield name, kind(2, n_latents=2, random_state=seed)

    results, truth = {}, []
    for seed in range(5):
        data, new = make_rings(250, random_state=seed), make_rings(2500, random_state=100 + seed)
        truth.append(canonical_sum(data.X[:, :2], data.factors, new.X[:, :2], new.factors, 2))
        for name, model in fits(data, seed):
            model.fit(data.X, data.y)
            figures = model.score(new.X, new.y), error(model, new.y)
            results.setdefault(name, []).append([*figures, f1_score(data.support, model.selected_)])
    rows = [
        [name, *np.median(found, 0).tolist(), f"{sum(f1 == 1 for *_, f1 in found)} of 5"]
        for name, found in results.items()
    ]
    print_table(
        ["model", "sum of correlations", "reconstruction error", "F1", "exact support"],
        [*rows, ["the true factors", float(np.median(truth)), "", "", ""]],
    )


def real():
    """Held-out sums of correlations beside both references: means of three 70/30 splits."""

    def row(name):
        X, y, n_modes = getattr(studies, name)()
        figures = []
        for seed in range(3):
            parts = studies.split(X, y, seed)
            fitted = [kind(n_modes, random_state=seed).fit(*parts[:2]) for kind in MODELS.values()]
            references = linear_reference(*parts, n_modes), kernel_reference(*parts, n_modes)
            figures.append([*references, *(model.score(*parts[2:]) for model in fitted)])
        linear, kernel, vae, flow = np.mean(figures, 0).tolist()
        return [name, len(X), n_modes, linear, kernel, vae, f"{vae / kernel:.1%}", flow]

    names = ["abide", "mfeat", "morphology", "digit_halves", "spectra", "nutrimouse"]
    header = ["data", "rows", "modes", "linear", "kernel", "VAE", "VAE / kernel", "flow"]
    print_table(header, map(row, names))


def reconstruction():
    """Held-out error over that of PCA with as many latents: means of three 70/30 splits."""

    def row(name, n_latents):
        X, y, n_modes = getattr(studies, name)()
        figures = []
        for seed in range(3):
            old_X, old_y, new_X, new_y = studies.split(X, y.reshape(len(y), -1), seed)
            model = ConditionalVAE(n_modes, n_latents, random_state=seed).fit(old_X, old_y)
            pca = PCA(n_latents, random_state=0).fit(old_y)
            plain = np.mean((pca.inverse_transform(pca.transform(new_y)) - new_y) ** 2)
            figures.append([error(model, new_y) / plain, model.score(new_X, new_y)])
        return [name, n_latents, *np.mean(figures, 0).tolist()]

    header = ["data", "latents", "error over PCA's", "sum of correlations"]
    print_table(header, (row(*case) for case in [("abide", 10), ("mfeat", 20)]))


def noise():
    """Forty columns of noise beside ABIDE's, and studies that are noise throughout."""
    X, y, n_modes = studies.abide()
    chosen, figures, sizes = [], [], []
    for seed in range(5):
        padded = np.c_[X, np.random.default_rng(seed).normal(size=(len(X), 40))]
        model = ConditionalVAE(n_modes, random_state=seed).fit(padded, y)
        chosen.append(int(model.selected_[X.shape[1] :].sum()))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        model = ConditionalVAE(2, random_state=seed)
        model.fit(rng.normal(size=(200, 50)), rng.normal(size=(200, 30)))
        figures.append(model.cv_correlations_[0])
        sizes.append(model.selected_.sum())
    rows = [
        ["ABIDE with 40 noise columns: those selected, five seeds", chosen],
        ["200 × 50 × 30 of noise: mean first `cv_correlations_`, 20 seeds", np.mean(figures)],
        ["the same: mean number of columns selected", np.mean(sizes)],
    ]
    print_table(["case", "result"], rows)


def convolutions():
    """Both architectures on images, one split each."""
    data, new = make_rings(250, size=32, random_state=0), make_rings(1000, size=32, random_state=1)
    X, y, _ = studies.mfeat()
    cases = [
        ("rings, 32 × 32", 2, 2, (data.X, data.y, new.X, new.y)),
        ("half of mfeat", 10, 20, studies.split(X[::2], y[::2], 0)),
    ]

    def rows():
        for name, n_modes, n_latents, (X, y, new_X, new_y) in cases:
            for architecture in ("perceptron", "convolutional"):
                model = ConditionalVAE(
                    n_modes, n_latents, architecture=architecture, random_state=0
                )
                model.fit(X, y)
                yield [name, architecture, model.score(new_X, new_y), error(model, new_y)]

    print_table(["data", "architecture", "sum of correlations", "reconstruction error"], rows())


def cortex():
    """1,000 subjects × 32,492 vertices, 150 covariates, 1,000 coefficients and 128 latents."""
    data = make_cortex(n=3000, random_state=7)
    old, new = slice(1000), slice(1000, None)
    start = time.perf_counter()
    basis = plicca.SurfaceBasis(data.vertices, data.faces, 1000)
    coefficients = basis.fit_transform(data.y[old])
    print(f"The basis took {time.perf_counter() - start:.3g} s, or its cache did.\n")
    recipe = recipe_seconds(data.X[old], coefficients, 128, widths=(512, 256))
    covariates = data.X[:, data.support]
    truth = canonical_sum(covariates[old], data.factors[old], covariates[new], data.factors[new], 3)

    def row(name, kind):
        model = kind(3, n_latents=128, reducer=basis, random_state=0)
        seconds, _ = timed(lambda: model.fit(data.X[old], data.y[old]), repeats=1)
        score, f1 = model.score(data.X[new], data.y[new]), f1_score(data.support, model.selected_)
        return [name, score, f"{score / truth:.1%}", f1, seconds, recipe, recipe / seconds]

    header = [
        "model",
        "sum of correlations",
        "of the true factors'",
        "F1",
        "s",
        "recipe, s",
        "ratio",
    ]
    print_table(
        header, (row(*model) for model in ({"SparseCCA": plicca.SparseCCA} | MODELS).items())
    )


def speed():
    """The whole default fit beside the published recipe's single untuned one."""
    data = make_rings(250, random_state=0)
    X, y, _ = studies.abide()
    cases = [("rings", data.X, data.y, 2, 2), ("ABIDE", X, y, 3, "auto")]
    ConditionalVAE(1, max_steps=1).fit(X[:50], y[:50])

    def rows():
        for name, X, y, n_modes, n_latents in cases:
            recipe = recipe_seconds(X, y, 10 if n_latents == "auto" else n_latents)
            for label, kind in MODELS.items():
                model = kind(n_modes, n_latents, random_state=0)
                seconds, _ = timed(lambda model=model, X=X, y=y: model.fit(X, y), repeats=3)
                yield [name, label, seconds, recipe, recipe / seconds]

    print_table(["data", "model", "tuned fit, s", "recipe, s", "ratio"], rows())


PARTS = {
    part.__name__: part
    for part in (rings, real, reconstruction, noise, convolutions, cortex, speed)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(f"{name}: {PARTS[name].__doc__}\n")
        PARTS[name]()
