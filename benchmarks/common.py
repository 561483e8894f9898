"""Timing, tables and real data for the benchmarks."""

import os
import statistics
import time
from pathlib import Path


def data_folder(name):
    default = Path(__file__).parent.parent.parent / "shared" / "data"
    folder = Path(os.environ.get("PLICCA_DATA", default)) / name
    if not folder.is_dir():
        raise SystemExit(f"The data set {name} is not under PLICCA_DATA; see docs/data.md.")
    return folder


def timed(function, repeats=5, budget=3.0):
    """The median seconds of up to `repeats` calls, fewer once `budget` is spent, and the result."""
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def print_table(header, rows):
    """Print Markdown, a row as soon as it is ready."""

    def line(cells):
        texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
        print("| " + " | ".join(texts) + " |", flush=True)

    line(header)
    line(["---"] * len(header))
    for row in rows:
        line(row)
    print()
