"""Riemannian CCA and FPCA: python -m benchmarks.riemannian [accuracy|real|speed|memory|surface]."""

import argparse
import resource
import sys

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.decomposition import PCA

import plicca
from benchmarks.common import data_folder, print_table, timed
from plicca.cca import tangent
from plicca.datasets import make_cortex
from plicca.geometry.meshes import as_mask, laplace_beltrami

SIZES = [(1000, 50, 3), (1003, 20, 10), (200, 5, 64), (172, 1, 111)]


def sample_covariances(n, n_times, m, dtype=np.float64):
    """Covariances of 2 m + 10 samples, about a matrix that differs between subjects."""
    rng = np.random.default_rng(0)
    shared = np.eye(m) + 0.5 * rng.normal(size=(m, m)) / np.sqrt(m)
    matrices = np.empty((n, n_times, m, m), dtype)
    for subject in matrices:
        own = np.eye(m) + 0.3 * rng.normal(size=(m, m)) / np.sqrt(m)
        series = shared @ own @ rng.normal(size=(n_times, m, 2 * m + 10))
        subject[:] = series @ series.mT / series.shape[-1]
    return matrices


def abide():
    folder = data_folder("abide-nyu-timeseries")
    stored = np.load(folder / "timeseries.npz")
    table = pd.read_csv(folder / "phenotype_NYU.csv", na_values=[-9999]).set_index("FILE_ID")
    return stored["timeseries"], table.loc[stored["file_id"]].reset_index()


def speed_row(label, curves):
    from pyriemann.tangentspace import TangentSpace

    def peer():
        vectors = np.hstack([TangentSpace().fit_transform(at) for at in curves.swapaxes(0, 1)])
        return PCA(12, random_state=0).fit_transform(vectors), vectors

    ours, scores = timed(lambda: plicca.RiemannianFPCA(12, random_state=0).fit_transform(curves))
    theirs, (peer_scores, vectors) = timed(peer, repeats=3)
    n_times = curves.shape[1]
    explained = np.square(scores).sum() * n_times / np.square(peer_scores).sum()
    rows = tangent.TangentSpace().fit_transform(curves).cpu().numpy()
    difference = abs(rows * np.sqrt(n_times) - vectors).max()
    return label, curves.shape[:3], ours, theirs, theirs / ours, difference, explained


def speed():
    def rows():
        for size in SIZES:
            yield speed_row("simulated", sample_covariances(*size))
        yield speed_row("ABIDE", plicca.connectivity(abide()[0])[:, None])

    header = ["data", "(n, times, m)", "plicca (s)", "pyRiemann + PCA (s)", "times faster"]
    print_table([*header, "largest difference", "variance explained, ratio"], rows())


def memory(layout):
    """One layout for each process, since the peak of a process never falls."""
    size, dtype = {
        "curves": ((1640, 20, 64), np.float64),
        "static": ((32800, 1, 64), np.float64),
        "single": ((65600, 1, 64), np.float32),
    }[layout]
    curves = sample_covariances(*size, dtype)
    plicca.RiemannianFPCA().fit(curves[:20])
    unit = 1 if sys.platform == "darwin" else 1024
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    plicca.RiemannianFPCA().fit_transform(curves)
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit
    row = size, curves.dtype, curves.nbytes / 1e9, extra / curves.nbytes
    print_table(["(n, times, m)", "type", "input (GB)", "peak beyond it, in inputs"], [row])


def surface():
    data = make_cortex(random_state=0)
    basis = plicca.SurfaceBasis(data.vertices, data.faces, cache=None)
    first, _ = timed(lambda: basis.fit(data.y), repeats=1)
    refit, _ = timed(lambda: basis.fit(data.y))
    transform, _ = timed(lambda: basis.transform(data.y))
    stiffness, mass = laplace_beltrami(data.vertices, data.faces, as_mask(None, len(data.vertices)))
    scale = sparse.diags_array(mass**-0.5)
    operator, shift = sparse.csc_array(scale @ stiffness @ scale), -1 / mass.sum()
    peer, (values, _) = timed(lambda: eigsh(operator, 1000, sigma=shift), repeats=1)
    difference = abs(np.sort(values)[1:] / basis.eigenvalues_[1:] - 1).max()
    header = ["first fit (s)", "eigsh (s)", "times faster", "eigenvalues differ by", "refit (s)"]
    print_table(
        [*header, "transform of 1,000 maps (s)"],
        [(first, peer, peer / first, difference, refit, transform)],
    )


def real():
    def row(label, X, y, manifold="spd", **extra):
        model = plicca.RiemannianCCA(manifold=manifold, random_state=0).fit(X, y, **extra)
        modes = zip(model.cv_correlations_, model.cv_intervals_, strict=True)
        found = [f"{r:.2f} ({low:.2f} to {high:.2f})" for r, (low, high) in modes]
        return label, len(X), *found, ", ".join(X.columns[model.selected_])

    def rows():
        series, table = abide()
        X = table[["AGE_AT_SCAN", "SEX", "DX_GROUP", "FIQ", "VIQ", "PIQ"]]
        motion = table[["func_mean_fd"]]
        for label, settings in [
            ("correlations", {}),
            ("covariances", {"kind": "covariance"}),
            ("correlations in 2 windows", {"n_windows": 2}),
        ]:
            matrices = plicca.connectivity(series, **settings)
            yield row(f"ABIDE, {label}", X, matrices, confounds=motion)
        folder = data_folder("dti-tracts")
        profiles = np.load(folder / "profiles.npz")["rcst"]
        table = pd.read_csv(folder / "covariates.csv")
        X, whole = table[["case", "sex", "pasat", "visit.time"]], ~np.isnan(profiles).any(1)
        yield row("rcst, gaps filled", X, profiles, "euclidean", groups=table["ID"])
        yield row(
            "rcst, whole only", X[whole], profiles[whole], "euclidean", groups=table.ID[whole]
        )

    print_table(["data", "rows", "mode 1", "mode 2", "selected"], rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "real", "speed", "memory", "surface"])
    parser.add_argument("--n", type=int, default=500, help="accuracy: training subjects")
    parser.add_argument("--trials", type=int, default=15, help="accuracy: populations drawn")
    parser.add_argument("--layout", choices=["curves", "static", "single"], default="curves")
    options = parser.parse_args()
    print(f"torch threads: {torch.get_num_threads()}\n")
    if options.what == "accuracy":
        from benchmarks.riemannian_simulation import accuracy

        accuracy(options.n, options.trials)
    elif options.what == "memory":
        memory(options.layout)
    else:
        {"real": real, "speed": speed, "surface": surface}[options.what]()
