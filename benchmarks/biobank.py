"""A study of biobank size from a mapped file: `python -m benchmarks.biobank [ROWS] [COLUMNS]`.

It writes ROWS × COLUMNS single-precision values (10 GB by default) to the temporary folder, and
fits the tuned VAE to a quarter of the rows and to all. Memory is read from /proc, so on Linux only.
"""

import re
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch

import plicca
from benchmarks.common import print_table

N_FACTORS, N_COVARIATES, N_TEST = 40, 150, 1000


def simulate(n_rows, patterns, generator):
    """Three of forty factors follow two covariates each, with a correlation of 0.71."""
    X = torch.randn(n_rows, N_COVARIATES, generator=generator)
    factors = torch.randn(n_rows, N_FACTORS, generator=generator)
    factors[:, 5:8] += (X[:, :3] + X[:, 3:6]) / 2**0.5
    noise = torch.randn(n_rows, patterns.shape[1], generator=generator)
    return X.numpy(), noise.addmm_(factors, patterns).numpy()


def peak_anonymous_memory(work):
    """The largest anonymous memory of this process while `work` runs, in GB."""
    peak, done = 0.0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e9)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return peak


def main(n_rows=40_000, n_columns=64_000):
    generator = torch.Generator().manual_seed(0)
    patterns = torch.randn(N_FACTORS, n_columns, generator=generator)
    patterns /= torch.arange(1, N_FACTORS + 1).sqrt()[:, None]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "y.npy"
        stored = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, n_columns))
        X = np.empty((n_rows, N_COVARIATES))
        for first in range(0, n_rows, 500):
            rows = slice(first, first + 500)
            X[rows], stored[rows] = simulate(len(X[rows]), patterns, generator)
        stored.flush()
        y = np.load(path, mmap_mode="r")

        def row(n):
            model, start = plicca.ConditionalVAE(3, random_state=0), time.perf_counter()
            peak = peak_anonymous_memory(lambda: model.fit(X[:n], y[:n]))
            seconds = time.perf_counter() - start
            score = model.score(*simulate(N_TEST, patterns, generator))
            return [f"{n:,} × {n_columns:,}", seconds, peak, score, int(model.selected_.sum())]

        header = [
            "Y",
            "s",
            "anonymous memory, GB",
            "sum of correlations (true 2.12)",
            "selected of 6",
        ]
        print_table(header, map(row, (n_rows // 4, n_rows)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
