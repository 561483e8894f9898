"""What the wide timing is made of: a job, and the rivals that many jobs share."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

import plicca
from plicca.core.device import resolve_device

# The other benchmarks, by which the code was tuned, do not draw their data with this seed.
SEED = 4721


@dataclass(frozen=True)
class Bench:
    """The size (1 or 10), device and scratch folder of one pass through a feature's jobs."""

    scale: int
    device: str
    folder: Path


@dataclass(frozen=True)
class Job:
    """One call of plicca, and named rivals: peers that do the job, or else a `floor` under it."""

    name: str
    size: str
    ours: Callable
    rivals: dict[str, Callable]
    floor: bool = False


def shape_of(*arrays):
    return ", ".join("×".join(map(str, array.shape)) for array in arrays)


def products(bench, name, size, ours, *shapes, dtype=torch.float64):
    """A job beside products of (m, k) by (k, n) matrices, one for each (m, k, n) of `shapes`."""
    options = {"dtype": dtype, "device": resolve_device(bench.device)}
    pairs = [(torch.ones(m, k, **options), torch.ones(k, n, **options)) for m, k, n in shapes]

    def multiply():
        # Reading an entry waits for a GPU to finish.
        return [float((left @ right)[0, 0]) for left, right in pairs]

    return Job(name, size, ours, {"products": multiply}, floor=True)


def storage(bench, model, size):
    """Saving and loading a fitted model, beside pickle, which is what the peers offer."""
    name, ours, theirs = type(model).__name__, bench.folder / "model", bench.folder / "pickled"
    dump = {"pickle": lambda: theirs.write_bytes(pickle.dumps(model))}
    yield Job(f"{name}.save", size, lambda: model.save(ours), dump)
    unpickle = {"pickle": lambda: pickle.loads(theirs.read_bytes())}
    yield Job(f"load, {name}", size, lambda: plicca.load(ours, device=bench.device), unpickle)
