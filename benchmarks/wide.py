"""Time every feature on a small input and on one ten times larger, beside a peer or a floor.

python -m benchmarks.wide [--device D] [--cpu] [NAME ...]
"""

import argparse
import gc
import os
import platform
import tempfile
import time
import warnings
from pathlib import Path

import torch

from benchmarks import wide_files, wide_models
from benchmarks.common import print_table
from benchmarks.wide_jobs import Bench
from plicca.core.device import resolve_device

FEATURES = {
    feature.__name__: feature
    for feature in (
        wide_models.sparse_cca,
        wide_models.neural,
        wide_models.riemannian,
        wide_models.surface,
        wide_models.completion,
        wide_models.graphs,
        wide_models.inference,
        wide_files.readers,
        wide_files.reports,
        wide_files.commands,
    )
}
HEADER = ["job", "small", "ms", "rival, ms", "large", "ms", "rival, ms", "rival"]
HEADER += ["plicca / rival", "growth (rival's)", "mark"]


def processor_time():
    """Seconds of this process, and of the commands that it has waited for."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def least_seconds(call, clock):
    """The best of up to five calls; no call starts once 0.6 s are spent."""
    seconds = []
    # Otherwise some job pays for a collection over the objects of every library loaded so far.
    gc.freeze()
    while len(seconds) < 5 and sum(seconds) < 0.6:
        start = clock()
        call()
        seconds.append(max(clock() - start, 1e-6))
    gc.unfreeze()
    return min(seconds)


def measure(feature, scale, device, clock):
    """By job's name: the job, its seconds, and the seconds and name of its fastest rival."""
    results, known = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for job in feature(Bench(scale, device, Path(folder))):
            ours = least_seconds(job.ours, clock)
            for call in job.rivals.values():
                if call not in known:
                    known[call] = least_seconds(call, clock)
            results[job.name] = job, ours, *min((known[c], name) for name, c in job.rivals.items())
    return results


def figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def row(small, large=None):
    passes = [small, large] if large else [small]
    jobs, ours, theirs, rivals = zip(*passes, strict=True)
    cells = [
        cell
        for job, *seconds, _ in passes
        for cell in (job.size, *(figure(1000 * value) for value in seconds))
    ]
    ratios = [mine / rival for mine, rival in zip(ours, theirs, strict=True)]
    marks, growth = ["**slower**"] if max(ratios) > 1 and not jobs[0].floor else [], ""
    if large:
        my_growth, their_growth = ours[1] / ours[0], theirs[1] / theirs[0]
        growth = f"{figure(my_growth)} ({figure(their_growth)})"
        marks += ["**steep**"] if my_growth > 1.5 * max(10, their_growth) else []
    else:
        cells += [""] * 3
    rival = ("floor: " if jobs[0].floor else "") + ", then ".join(dict.fromkeys(rivals))
    return [jobs[0].name, *cells, rival, "; ".join(map(figure, ratios)), growth, " ".join(marks)]


def rows(names, device, clock):
    for name in names:
        small, large = (measure(FEATURES[name], scale, device, clock) for scale in (1, 10))
        yield from (row(result, large.get(job)) for job, result in small.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FEATURES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(FEATURES):
        parser.error(f"unknown NAME {', '.join(unknown)}; choose from {', '.join(FEATURES)}")
    device = resolve_device(options.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    warnings.filterwarnings("ignore", module="sklearn|nilearn|adelie")
    clock = processor_time if options.cpu else time.perf_counter
    print_table(HEADER, rows(options.names or FEATURES, options.device, clock))


if __name__ == "__main__":
    main()
