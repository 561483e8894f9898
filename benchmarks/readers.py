"""Each reader beside the library call that a user would write by hand.

    python -m benchmarks.readers [--cpu]

The peers only load. plicca also finds the dialect, checks every cell, grid and affine, and reads
the IDs. `--cpu` counts processor time rather than wall time.
"""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import nibabel as nib
import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import loadmat, savemat

from benchmarks.common import print_table, timed
from plicca.io import DataSettings, read_study

RNG = np.random.default_rng(0)


def table(rows, columns):
    frame = pd.DataFrame(RNG.normal(size=(rows, columns)).round(5)).add_prefix("region_")
    return pd.concat([pd.Series([f"sub-{i:06}" for i in range(rows)], name="id"), frame], axis=1)


def values_of(frame):
    return frame.drop(columns="id").to_numpy()


def text(folder, rows, columns, **dialect):
    table(rows, columns).to_csv(path := folder / "y.csv", index=False, **dialect)
    return {"y": path}, lambda: values_of(pd.read_csv(path, **dialect))


def decimal_commas(folder, rows, columns):
    return text(folder, rows, columns, sep=";", decimal=",")


def workbook(folder, rows, columns):
    table(rows, columns).to_excel(path := folder / "y.xlsx", index=False)
    return {"y": path}, lambda: values_of(pd.read_excel(path))


def parquet(folder, rows, columns):
    duckdb.from_df(table(rows, columns)).write_parquet(path := str(folder / "y.parquet"))
    return {"y": path}, lambda: values_of(duckdb.read_parquet(path).df())


def array(ending, save, load):
    def case(folder, *shape):
        save(path := folder / f"y{ending}", RNG.standard_normal(shape, np.float32))
        return {"y": path}, lambda: load(path)

    return case


def each_subject(ending, save, load):
    def case(folder, count, *shape):
        paths = [folder / f"{i}{ending}" for i in range(count)]
        for path in paths:
            save(path, RNG.standard_normal(shape, np.float32))
        return {"y": folder / f"{{id}}{ending}"}, lambda: np.stack([load(path) for path in paths])

    return case


def save_volume(path, values):
    nib.Nifti1Image(values, np.eye(4)).to_filename(path)


def save_gifti(path, values):
    nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)]).to_filename(path)


def save_cifti(path, values):
    brain = nib.cifti2.BrainModelAxis.from_mask(np.ones(len(values)), "cortex_left")
    nib.Cifti2Image(values[None], (nib.cifti2.ScalarAxis(["x"]), brain)).to_filename(path)


def save_png(path, values):
    Image.fromarray((128 + 20 * values).astype(np.uint8)).save(path)


def load_volume(path):
    return nib.load(path).get_fdata(dtype=np.float32)


stacked_nifti = array(
    ".nii.gz",
    lambda path, values: save_volume(path, np.moveaxis(values, 0, -1)),
    lambda path: np.ascontiguousarray(np.moveaxis(load_volume(path), -1, 0)),
)
npz = array(".npz", lambda path, y: np.savez_compressed(path, y=y), lambda path: np.load(path)["y"])
mat = array(".mat", lambda path, y: savemat(path, {"y": y}), lambda path: loadmat(path)["y"])
gifti = each_subject(".func.gii", save_gifti, lambda path: nib.load(path).agg_data())
cifti = each_subject(".dscalar.nii", save_cifti, lambda path: load_volume(path)[0])
curv = each_subject(".thickness", nib.freesurfer.write_morph_data, nib.freesurfer.read_morph_data)
png = each_subject(".png", save_png, lambda path: np.asarray(Image.open(path), np.float32))
series = each_subject(".1D", lambda path, y: np.savetxt(path, y, "%.5f"), np.loadtxt)
nifti = each_subject(".nii.gz", save_volume, load_volume)

CASES = [
    ("CSV", "pandas", text, (200, 70), (20_000, 150), (200, 20_000)),
    ("CSV, decimal commas", "pandas", decimal_commas, (200, 70), (10_000, 150)),
    ("Excel", "pandas", workbook, (100, 30), (1000, 70)),
    ("Parquet", "DuckDB", parquet, (200, 70), (20_000, 150)),
    (".npy", "NumPy", array(".npy", np.save, np.load), (200, 70), (1000, 20_000)),
    (".npz", "NumPy", npz, (200, 70), (500, 10_000)),
    (".mat", "SciPy", mat, (200, 70), (1000, 20_000)),
    ("NIfTI, stacked", "nibabel", stacked_nifti, (20, 16, 16, 16), (40, 48, 48, 48)),
    ("NIfTI, per subject", "nibabel", nifti, (20, 16, 16, 16), (40, 48, 48, 48)),
    ("GIFTI", "nibabel", gifti, (20, 642), (100, 32_492)),
    ("CIFTI", "nibabel", cifti, (20, 642), (20, 32_492)),
    ("FreeSurfer", "nibabel", curv, (20, 642), (100, 163_842)),
    ("PNG", "Pillow", png, (20, 28, 28), (500, 128, 128)),
    ("Series as text", "NumPy", series, (20, 100, 10), (50, 200, 111)),
]


def processor_time(function):
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 0.5:
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def rows(measure):
    for name, peer, make, *sizes in CASES:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                given, by_hand = make(Path(folder), *size)
                theirs, expected = measure(by_hand)
                ours, study = measure(lambda given=given: read_study(DataSettings(**given)))
            order = np.argsort([int(name.removeprefix("sub-")) for name in study.ids])
            np.testing.assert_allclose(study.y[order], expected, rtol=1e-6)
            shape = " × ".join(f"{length:,}" for length in size)
            yield name, shape, 1000 * ours, peer, 1000 * theirs, round(theirs / ours, 2)


if __name__ == "__main__":
    measure = processor_time if "--cpu" in sys.argv else lambda f: timed(f, budget=1.0)
    header = ["format", "size", "plicca (ms)", "peer", "peer (ms)", "peer / plicca"]
    print_table(header, rows(measure))
