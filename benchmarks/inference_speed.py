"""What the permutation test and the bootstrap cost: `python -m benchmarks.inference_speed`.

scikit-learn's loop is timed on its first resamples and scaled, unless `--full` is given.
"""

import argparse
from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale

import plicca
from benchmarks.common import print_table, timed
from plicca.datasets import make_study

N_RESAMPLES = 200
PEER_RESAMPLES = 10


def peer_bootstrap(X, Y, n_resamples, n_penalties):
    """Selection frequencies by a loop that retunes the penalty, with copies in one fold."""
    rng, selected = np.random.default_rng(0), []
    for _ in range(n_resamples):
        rows = rng.integers(len(X), size=len(X))
        folds = list(GroupKFold(5).split(rows, groups=rows))
        lasso = MultiTaskLassoCV(alphas=n_penalties, cv=folds)
        lasso.fit(scale(X[rows]), PCA(whiten=True).fit_transform(Y[rows]))
        selected.append(lasso.coef_.any(0))
    return np.mean(selected, 0)


def permutation_rows(study, with_vae):
    small = make_study(200, random_state=0)
    runs = [(plicca.SparseCCA, study), (plicca.SparseCCA, small)]
    if with_vae:
        runs.append((plicca.ConditionalVAE, small))
    for kind, data in runs:
        model = kind(random_state=0).fit(small.X, small.Y)
        fit, _ = timed(partial(model.fit, data.X, data.Y))
        test, _ = timed(partial(plicca.permutation_test, model, data.X, data.Y, random_state=0))
        yield (
            kind.__name__,
            "{}×{}×{}".format(*data.X.shape, data.Y.shape[1]),
            fit,
            test,
            test / fit,
        )


def bootstrap_rows(study, peer_resamples):
    true = study.x_loadings.any(1)

    def row(name, seconds, frequency):
        return name, seconds, frequency[true].mean(), frequency[~true].mean()

    for n_latents in (12, "auto"):
        model = plicca.SparseCCA(n_latents=n_latents)
        run = partial(plicca.bootstrap, model, study.X, study.Y, n_resamples=N_RESAMPLES)
        seconds, boot = timed(partial(run, random_state=0), repeats=1)
        yield row(f"plicca, n_latents={n_latents!r}", seconds, boot.selection_frequency)
    for n_penalties in (50, 100):
        run = partial(peer_bootstrap, study.X, study.Y, peer_resamples, n_penalties)
        seconds, frequency = timed(run, repeats=1)
        name = f"scikit-learn, 12 latents, {n_penalties} penalties"
        yield row(name, seconds * N_RESAMPLES / peer_resamples, frequency)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--vae", action="store_true", help="also time the test of the VAE")
    arguments = parser.parse_args()
    study = make_study(1003, 150, 12, correlations=(0.7, 0.5), n_active=5, random_state=0)
    header = ["model", "n×p×q", "one fit (s)", "999 permutations (s)", "in fits"]
    print_table(header, permutation_rows(study, arguments.vae))
    header = ["200 resamples", "seconds", "true columns selected", "others selected"]
    print_table(header, bootstrap_rows(study, N_RESAMPLES if arguments.full else PEER_RESAMPLES))


if __name__ == "__main__":
    main()
