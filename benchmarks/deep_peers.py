"""cca-zoo's deep models, timed to the held-out correlation of the default `ConditionalVAE`.

python -m benchmarks.deep_peers [--cpu] [--cap FITS]
"""

import argparse
import time

import numpy as np
import torch
from cca_zoo import deep
from sklearn.decomposition import PCA
from torch import nn

from benchmarks import studies
from benchmarks.common import print_table
from benchmarks.references import canonical_sum
from plicca import ConditionalVAE

# A peer has peaked once it has gone without gain for as long as its best took, plus these seconds.
PATIENCE = 1.0
WIDTH, BATCH, DROPOUT, LEARNING_RATE = 256, 256, 0.2, 3e-3
# Each model, and whether its encoder of X is linear, as ours is.
PEERS = [
    (deep.DCCA, True),
    (deep.DCCANOI, True),
    (deep.DCCAE, True),
    (deep.DCCA, False),
    (deep.DCCAE, False),
]


def perceptron(n_in, n_out, dropout=DROPOUT):
    return nn.Sequential(
        nn.Dropout(dropout), nn.Linear(n_in, WIDTH), nn.GELU(), nn.Linear(WIDTH, n_out)
    )


def build(kind, linear, p, q, k):
    torch.manual_seed(0)
    encoders = [nn.Linear(p, k) if linear else perceptron(p, k, 0.0), perceptron(q, k)]
    extra = {"decoders": [perceptron(k, size, 0.0) for size in (p, q)]}
    return kind(k, encoders, learning_rate=LEARNING_RATE, **(extra if kind is deep.DCCAE else {}))


def standardised(old, new):
    old, new = old.reshape(len(old), -1), new.reshape(len(new), -1)
    return [torch.from_numpy((rows - old.mean(0)) / old.std(0)).float() for rows in (old, new)]


def whitened(old, new):
    """A linear encoder learns correlated columns slowly, and loses nothing by this."""
    pca = PCA(whiten=True).fit(old)
    return standardised(pca.transform(old), pca.transform(new))


@torch.no_grad()
def held_out_sum(model, views, new_views):
    """As cca-zoo advises, a linear CCA of the training encodings gives the canonical variates."""
    model.eval()
    encodings = [z.double().numpy() for z in (*model(views), *model(new_views))]
    model.train()
    return canonical_sum(*encodings, model.n_components)


def race(model, views, new_views, target, cap, clock):
    """The best held-out sum, the seconds of training to reach it, and why training stopped.

    The clock runs only during the steps, and the held-out rows themselves say when to stop.
    """
    optimizer, n = model.configure_optimizers(), len(views[0])
    spent, best, reached, epoch, next_check = 0.0, -np.inf, 0.0, 0, 1
    while True:
        start, epoch = clock(), epoch + 1
        for rows in torch.randperm(n).tensor_split(max(round(n / BATCH), 1)):
            optimizer.zero_grad()
            model.loss({"views": [view[rows] for view in views]})["objective"].backward()
            optimizer.step()
        spent += clock() - start
        if epoch < next_check and spent < cap:
            continue
        next_check = 1.1 * epoch
        if (score := held_out_sum(model, views, new_views)) > best:
            best, reached = score, spent
        if best >= target:
            return best, reached, "equal"
        if spent >= cap:
            return best, reached, "time cap"
        if spent > 2 * reached + PATIENCE:
            return best, reached, "peaked"


def rows(cap, clock):
    for name, load in {"ABIDE": studies.abide, "mfeat": studies.mfeat}.items():
        X, y, k = load()
        X, y, new_X, new_y = studies.split(X, y, 0)
        ours = ConditionalVAE(k, device="cpu", random_state=0)
        start = clock()
        ours.fit(X, y)
        seconds, target = clock() - start, ours.score(new_X, new_y)
        yield [name, "ConditionalVAE", "linear, sparse", target, seconds, ""]
        for kind, linear in PEERS:
            covariates = (whitened if linear else standardised)(X, new_X)
            views, new_views = zip(covariates, standardised(y, new_y), strict=True)
            model = build(kind, linear, X.shape[1], y[0].size, k)
            result = race(model, views, new_views, target, cap * seconds, clock)
            yield [name, kind.__name__, "linear" if linear else "perceptron", *result]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    parser.add_argument("--cap", type=float, default=1.0, help="a peer's time, in fits of ours")
    options = parser.parse_args()
    # The first fit in a process pays for imports.
    ConditionalVAE(1, cv=2, max_steps=1, device="cpu").fit(
        *np.random.default_rng(0).random((2, 30, 4))
    )
    header = ["data", "model", "map of X", "held-out sum of correlations", "s", "stopped"]
    print_table(header, rows(options.cap, time.process_time if options.cpu else time.perf_counter))


if __name__ == "__main__":
    main()
