"""The wide timing's jobs for estimators and inference. Each is timed before the next is made."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import plicca
from benchmarks.graphs_continuous import thesis_strengths
from benchmarks.graphs_lasso import gglasso
from benchmarks.inference_speed import peer_bootstrap
from benchmarks.references import kernel_reference, linear_reference
from benchmarks.riemannian import sample_covariances
from benchmarks.sparse_cca import adelie, scikit_learn
from benchmarks.wide_jobs import SEED, Job, products, shape_of, storage
from plicca import datasets
from plicca.geometry.meshes import as_mask, laplace_beltrami


def make(bench, kind, *arguments, **settings):
    return kind(*arguments, device=bench.device, random_state=0, **settings)


def study(n, p, q):
    data = datasets.make_study(n, p, q, correlations=(0.8, 0.6), n_active=4, random_state=SEED)
    return data.X, data.Y


def tuned_lassos(X, latents, n_fits=1):
    """The peers' cross-validated group lassos of the latents that `latents()` computes."""

    def run(peer):
        for _ in range(n_fits):
            views = np.asfortranarray(scale(X)), np.ascontiguousarray(latents())
            peer(*views, torch.get_num_threads())

    peers = {"scikit-learn": scikit_learn} | ({"adelie": adelie} if find_spec("adelie") else {})
    return {name: partial(run, peer) for name, peer in peers.items()}


def whitened(y):
    return partial(PCA(whiten=True).fit_transform, y)


def canonical_methods(bench, model, X, y):
    """A fitted model's methods, beside the products of a linear model with as many latents."""
    (n, p), q, d, k = X.shape, y[0].size, model.n_latents_, model.n_components
    latents, size = model.encode(y), shape_of(X, y)
    dtype = torch.float32 if y.dtype == np.float32 else torch.float64
    for method, arguments, shapes in [
        (model.transform, (X, y), [(n, p, k), (n, q, k)]),
        (model.decode, (latents,), [(n, d, q)]),
        (model.predict, (X,), [(n, p, k), (n, k, q)]),
    ]:
        name = f"{type(model).__name__}.{method.__name__}"
        yield products(bench, name, size, partial(method, *arguments), *shapes, dtype=dtype)
    yield from storage(bench, model, size)


def sparse_cca(bench):
    X, y = study(350 * bench.scale, 90, 14)
    model = make(bench, plicca.SparseCCA, n_latents=14)
    lassos = tuned_lassos(X, whitened(y))
    yield Job("SparseCCA.fit, all latents", shape_of(X, y), partial(model.fit, X, y), lassos)

    X, y = study(120, 15, 10)
    rng = np.random.default_rng(SEED)
    y = y @ rng.normal(size=(10, 1500 * bench.scale)) + rng.normal(size=(120, 1500 * bench.scale))
    model = make(bench, plicca.SparseCCA)
    reference = {"scikit-learn": partial(linear_reference, X, y, X[:9], y[:9], 2)}
    yield Job("SparseCCA.fit, wide y", shape_of(X, y), partial(model.fit, X, y), reference)
    yield from canonical_methods(bench, model, X, y)


def neural(bench):
    data = datasets.make_rings(90 * bench.scale, size=20, random_state=SEED)
    X, y, size = data.X, data.y, shape_of(data.X, data.y)
    make(bench, plicca.ConditionalVAE, 1, cv=2, max_steps=1).fit(X[:30], y[:30])  # Loads Lightning.
    reference = {"kernel CCA": partial(kernel_reference, X, y, X[:9], y[:9], 2)}
    for kind in (plicca.ConditionalVAE, plicca.ConditionalFlow):
        model = make(bench, kind)
        yield Job(f"{kind.__name__}.fit", size, partial(model.fit, X, y), reference)
        yield from canonical_methods(bench, model, X, y)
    plain, (n, q) = make(bench, plicca.PlainVAE, 8), (len(y), y[0].size)
    fit = partial(plain.fit, y)
    yield products(bench, "PlainVAE.fit", shape_of(y), fit, (q, n, q), dtype=torch.float32)


def riemannian(bench):
    from nilearn.connectome import ConnectivityMeasure
    from pyriemann.tangentspace import TangentSpace

    n = 130 * bench.scale
    series = np.random.default_rng(SEED).normal(size=(n, 140, 24))
    peer = {"nilearn": partial(ConnectivityMeasure(kind="correlation").fit_transform, list(series))}
    ours = partial(plicca.connectivity, series, device=bench.device)
    yield Job("connectivity", shape_of(series), ours, peer)

    matrices = sample_covariances(n, 1, 24)[:, 0]
    model, size = make(bench, plicca.RiemannianFPCA, 10), shape_of(matrices)
    pipeline = make_pipeline(TangentSpace(), PCA(10, whiten=True, random_state=0))

    def beside_pipeline(method, values):
        ours, theirs = (partial(getattr(owner, method), values) for owner in (model, pipeline))
        return Job(f"RiemannianFPCA.{method}", size, ours, {"pyRiemann": theirs})

    yield beside_pipeline("fit", matrices)
    yield beside_pipeline("transform", matrices)
    scores = model.transform(matrices)
    yield beside_pipeline("inverse_transform", scores)
    yield from storage(bench, model, size)

    X = np.random.default_rng(SEED).normal(size=(n, 40))
    X[:, :2] += scale(scores[:, :2])
    cca, size = make(bench, plicca.RiemannianCCA, n_latents=10), shape_of(X, matrices)
    lassos = tuned_lassos(X, partial(pipeline.fit_transform, matrices))
    lassos = {f"pyRiemann + {name}": call for name, call in lassos.items()}
    yield Job("RiemannianCCA.fit", size, partial(cca.fit, X, matrices), lassos)
    there = {"pyRiemann": partial(pipeline.transform, matrices)}
    yield Job("RiemannianCCA.transform", size, partial(cca.transform, X, matrices), there)
    back = {"pyRiemann": partial(pipeline.inverse_transform, scores)}
    yield Job("RiemannianCCA.decode", size, partial(cca.decode, cca.encode(matrices)), back)
    yield Job("RiemannianCCA.predict", size, partial(cca.predict, X), back)
    yield from storage(bench, cca, size)


def surface(bench):
    frequency, n, k = round(7 * bench.scale**0.5), 200, 120
    data = datasets.make_cortex(n=n, frequency=frequency, random_state=SEED)
    basis = make(bench, plicca.SurfaceBasis, data.vertices, data.faces, k, cache=None)
    v, size = len(data.vertices), shape_of(data.y)

    def fit():
        # A mesh that was seen before would come from memory.
        basis.set_params(vertices=1.001 * basis.vertices).fit(data.y)

    def peer():
        stiffness, mass = laplace_beltrami(data.vertices, data.faces, as_mask(None, v))
        return eigsh(stiffness, k, sparse.diags_array(mass), sigma=-1 / mass.sum())

    yield Job("SurfaceBasis.fit", size, fit, {"SciPy": peer})
    single = partial(products, bench, dtype=torch.float32)
    yield single("SurfaceBasis.transform", size, partial(basis.transform, data.y), (n, v, k))
    inverse = partial(basis.inverse_transform, basis.transform(data.y))
    yield single("SurfaceBasis.inverse_transform", size, inverse, (n, k, v))
    yield from storage(bench, basis, size)


def completion(bench):
    from chompack import psdcompletion

    from benchmarks.completion import as_chordal

    times = np.linspace(0, 1, round(220 * bench.scale**0.5))
    lags = abs(times[:, None] - times)
    band = np.where(lags < 0.15, (1 + 4 * lags) * np.exp(-4 * lags) + 0.1 * (lags == 0), np.nan)
    peer = {"chompack": lambda: psdcompletion(as_chordal(band), reordered=False)}
    yield Job("complete", shape_of(band), partial(plicca.complete, band, device=bench.device), peer)

    n, t = 400 * bench.scale, 48
    data = datasets.make_fragments(n, "K3", n_times=t, n_visits=5, noise=0.2, random_state=SEED)
    curves, size = plicca.Curves.from_long(*data.long()), f"{n}×5 visits"
    model = make(bench, plicca.CovarianceCompletion, 4)
    for method, shape in [("fit", (t, n, t)), ("predict", (n, t, t)), ("transform", (n, t, 4))]:
        call = partial(getattr(model, method), curves)
        yield products(bench, f"CovarianceCompletion.{method}", size, call, shape)
    yield from storage(bench, model, size)


def graphs(bench):
    curves = datasets.make_process("K3", 260 * bench.scale, 384, random_state=SEED).curves
    model, size = make(bench, plicca.ContinuousGraphicalModel, 16), shape_of(curves)
    thesis = {"the thesis in NumPy": partial(thesis_strengths, curves, 16)}
    yield Job("ContinuousGraphicalModel.fit", size, partial(model.fit, curves), thesis)
    yield from storage(bench, model, size)

    curves = datasets.make_network(3, 120, round(9 * bench.scale**0.5), random_state=SEED).curves
    model, size = make(bench, plicca.FunctionalGraphicalLasso), shape_of(curves)
    name, fit, side = "FunctionalGraphicalLasso.fit", partial(model.fit, curves), curves[0].size
    subsamples = [(side, len(curves), side)] * model.n_subsamples
    yield products(bench, f"{name}, tuned", size, fit, *subsamples)
    model.set_params(penalty=model.penalty_, ridge=model.ridge_)
    gglasso(np.eye(60), 0.1)  # It compiles on its first call.
    peer = {"GGLasso": partial(gglasso, model.correlation_, model.penalty_)}
    yield Job(f"{name}, one penalty", size, fit, peer)
    yield from storage(bench, model, size)


def inference(bench):
    X, y = study(160 * bench.scale, 35, 8)
    model, size = make(bench, plicca.SparseCCA, n_latents=8).fit(X, y), shape_of(X, y)
    given = {"model": model, "X": X, "y": y, "random_state": 0}
    fits = {f"4 fits by {name}": call for name, call in tuned_lassos(X, whitened(y), 4).items()}
    yield Job("permutation_test", size, partial(plicca.permutation_test, **given), fits)
    loop = {"scikit-learn": partial(peer_bootstrap, X, y, 10, 50)}
    ours = partial(plicca.bootstrap, **given, n_resamples=10)
    yield Job("bootstrap, 10 resamples", size, ours, loop)
    sizes, lasso = [0.5, 1.0], MultiTaskLassoCV(alphas=50)
    ours = partial(plicca.learning_curve, **given, sizes=sizes, cv=3)
    theirs = partial(
        model_selection.learning_curve, lasso, scale(X), whitened(y)(), train_sizes=sizes, cv=3
    )
    yield Job("learning_curve", size, ours, {"scikit-learn": theirs})
