"""The wide timing's jobs for the readers, the report and the command line."""

import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import pandas as pd
from matplotlib.figure import Figure

import plicca
from benchmarks.readers import CASES
from benchmarks.wide_jobs import SEED, Job, shape_of
from benchmarks.wide_models import make, study
from plicca import datasets, report
from plicca.geometry import icosphere
from plicca.io import DataSettings, read_curves, read_mesh, read_study


def new_folder(bench):
    return Path(tempfile.mkdtemp(dir=bench.folder))


def readers(bench):
    for name, peer, write, _, (n_subjects, *rest), *_ in CASES:
        shape = max(n_subjects // 25, 2) * bench.scale, *rest
        given, by_hand = write(new_folder(bench), *shape)
        ours = partial(read_study, DataSettings(**given))
        yield Job(f"read {name}", "×".join(map(str, shape)), ours, {peer: by_hand})

    visits = datasets.make_fragments(2000 * bench.scale, n_times=30, n_visits=5, random_state=SEED)
    table = pd.DataFrame(dict(zip(["id", "age", "value"], visits.long(), strict=True)))
    table.to_csv(path := bench.folder / "visits.csv", index=False)
    ours = partial(read_curves, DataSettings(y=path, y_id="id", times="age", value="value"))
    peer = {"pandas": lambda: pd.read_csv(path).pivot_table("value", "id", "age")}
    yield Job("read a long table", shape_of(table), ours, peer)

    vertices, faces = icosphere(round(30 * bench.scale**0.5))
    nib.freesurfer.write_geometry(mesh := bench.folder / "lh.pial", vertices, faces)
    peer = {"nibabel": partial(nib.freesurfer.read_geometry, mesh)}
    yield Job("read a mesh", shape_of(vertices), partial(read_mesh, mesh), peer)


def draw_empty_figures(page):
    for _ in range(page.read_text(encoding="utf-8").count("<img")):
        Figure().add_subplot().figure.savefig(io.BytesIO(), format="svg")


def reports(bench):
    path, n = bench.folder / "report.html", 110 * bench.scale
    rings = datasets.make_rings(n, size=28, random_state=SEED)
    cca = make(bench, plicca.SparseCCA, 1, n_latents=8).fit(rings.X, rings.y)
    curves = datasets.make_fragments(n, n_times=24, noise=0.1, random_state=SEED).values
    covariance = make(bench, plicca.CovarianceCompletion, 3).fit(curves)
    network = datasets.make_network(3, 60, 6 * bench.scale, 12, random_state=SEED).curves
    graph = make(bench, plicca.FunctionalGraphicalLasso, n_edges=6 * bench.scale).fit(network)
    for name, data, results in [
        ("canonical", rings.y, report.CanonicalResults(cca, rings.X, rings.y)),
        ("completion", curves, report.CompletionResults(covariance, curves)),
        ("graph", network, report.GraphResults(graph)),
    ]:
        ours = partial(report.write_report, path, results, report.Study(name))
        floor = {"as many empty figures": partial(draw_empty_figures, path)}
        yield Job(f"report, {name}", shape_of(data), ours, floor, floor=True)


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def commands(bench):
    X, y = study(240 * bench.scale, 25, 30)
    for name, values in {"x": X, "y": y}.items():
        table = pd.DataFrame(values).add_prefix(name)
        table.to_csv(bench.folder / f"{name}.csv", index_label="id")
    files = [f"data.{name}={bench.folder / name}.csv" for name in "xy"]
    size, device, runs = shape_of(X, y), f"device={bench.device}", []
    command = partial(python, "-m", "plicca")
    bare = {"starting Python": partial(python, "-c", "pass")}
    imports = {"importing torch and sklearn": partial(python, "-c", "import torch, sklearn.base")}

    def train():
        runs.append(new_folder(bench))
        settings = ["model=sparse_cca", "data.x_id=id", "data.y_id=id", "inference.n_resamples=0"]
        command("train", *settings, *files, device, "verbose=false", f"out={runs[-1]}")

    def use(name, file, *settings):
        return lambda: command(name, runs[0], *settings, f"out={new_folder(bench) / file}")

    yield Job("plicca train", size, train, imports, floor=True)
    yield Job("plicca apply", size, use("apply", "new.csv", *files, device), imports, floor=True)
    if bench.scale == 1:
        yield Job("plicca traverse", size, use("traverse", "y.png", device), imports, floor=True)
        yield Job("plicca gather", "1 run", use("gather", "runs.csv"), bare, floor=True)
        yield Job("plicca --help", "", partial(command, "--help"), bare, floor=True)
        yield Job("plicca train --help", "", partial(command, "train", "--help"), bare, floor=True)
