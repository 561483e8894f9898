"""False positives, power and coverage over simulated studies.

    python -m benchmarks.inference --model sparse_cca --studies 400 --results inference.jsonl

Each study has its own seed and one line in the results file, so a stopped run goes on where it
was. `--studies 0` prints the tables of what the file holds.
"""

import argparse
import json
import zlib
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binom

import plicca
from benchmarks.common import print_table
from plicca.datasets import make_spd_curves, make_study

LEVEL = 0.05
MODELS = {
    "sparse_cca": lambda: plicca.SparseCCA(),
    # It finds every mode sought in any data, so the test's level is not hidden by empty fits.
    "classical_cca": lambda: plicca.SparseCCA(penalty=0, n_latents=3),
    "riemannian_cca": lambda: plicca.RiemannianCCA(),
    "vae": lambda: plicca.ConditionalVAE(),
    "flow": lambda: plicca.ConditionalFlow(),
}
SMALL = {"n": 120, "p": 10, "q": 3, "correlations": ()}
FAMILIES = {**SMALL, "n": 180, "family_sizes": (3,), "family_share": 0.8}
UNEQUAL = {**FAMILIES, "family_sizes": (1, 1, 1, 2, 3, 8), "size_effect": 0.5}
SITES = {**SMALL, "n_sites": 4, "site_effect": 1.0, "site_spread": 0.4}
PLANTED = {"n": 200, "p": 10, "q": 4, "n_active": 2, "correlations": (0.8, 0.55)}


def null_case(model, seed, design, given=(), mode=0):
    """The p-value of the first mode that is not there. `given` is what the test is told."""
    study = make_study(**design, random_state=seed)
    sites = study.sites.astype(str)
    known = {"groups": study.families, "blocks": sites, "confounds": sites}
    model.set_params(n_components=mode + 1)
    extra = {name: known[name] for name in given}
    test = plicca.permutation_test(model, study.X, study.Y, random_state=seed + 1, **extra)
    return {"p_values": [test.p_values[mode]]}


def power_case(model, seed):
    """Simulation A.1 of Buenfil (2025). Models for tables get the curves' four tangent scores."""
    curves = make_spd_curves(300, n_times=10, random_state=seed)
    y = curves.y if isinstance(model, plicca.RiemannianCCA) else tangent_scores(curves)
    test = plicca.permutation_test(model, curves.X, y, random_state=seed + 1)
    return {"p_values": test.p_values.tolist()}


def tangent_scores(curves):
    whitener = np.linalg.inv(np.linalg.cholesky(curves.mean))
    values, vectors = np.linalg.eigh(whitener @ curves.y @ whitener.mT)
    logs = vectors * np.log(values)[..., None, :] @ vectors.mT
    return np.einsum("ntij,ktij->nk", logs, whitener @ curves.components @ whitener.mT)


def correlation_case(model, seed, design):
    """Whether `cv_intervals_` hold the fitted model's correlation on 10,000 new rows."""
    study = make_study(**design, random_state=seed)
    groups = study.families if "family_sizes" in design else None
    model.set_params(random_state=seed + 1).fit(study.X, study.Y, groups=groups)
    new = make_study(**{**design, "n": 10_000, "family_sizes": (1,)}, random_state=seed + 2)
    truth, (low, high) = model.correlations(new.X, new.Y), model.cv_intervals_.T
    centre, reach = np.arctanh(model.cv_correlations_), 1.96 / np.sqrt(len(study.X) - 3)
    fisher = np.tanh(centre + reach) - np.tanh(centre - reach)
    # A mode that was not found has the interval [0, 0], which holds trivially.
    found = slice(model.n_components_)
    return {
        "covered": ((low <= truth) & (truth <= high))[found].tolist(),
        "width / Fisher's": ((high - low) / fisher)[found].tolist(),
    }


def loading_case(model, seed, n_resamples):
    """Whether the bootstrap's intervals hold the population's weights and loadings."""
    study = make_study(**PLANTED, random_state=seed)
    model.set_params(random_state=seed + 1).fit(study.X, study.Y)
    boot = plicca.bootstrap(model, study.X, study.Y, n_resamples=n_resamples, random_state=seed + 2)
    signs = np.where((model.x_loadings_ * study.x_loadings).sum(0) < 0, -1, 1)
    figures = {}
    for name, truth, interval in [
        ("X weights", study.x_loadings * signs, boot.x_weights_interval),
        ("X loadings", study.x_loadings * signs, boot.x_loadings_interval),
        ("Y loadings", study.y_loadings * signs, boot.y_loadings_interval),
    ]:
        covered = (interval[..., 0] <= truth) & (truth <= interval[..., 1])
        figures[f"{name} covered"] = [covered.mean()]
        figures[f"non-zero {name} covered"] = [covered[truth != 0].mean()]
    kept = boot.y_loadings_thresholded != 0
    figures["maps with a false entry"] = (kept & (study.y_loadings == 0)).any(0).tolist()
    figures["true entries kept"] = [kept[study.y_loadings != 0].mean()]
    return figures


def cases(n_resamples):
    def null(design, *given, mode=0):
        return partial(null_case, design=design, given=given, mode=mode)

    return {
        "noise": null(SMALL),
        "families": null(FAMILIES, "groups"),
        "families-naive": null(FAMILIES),
        "unequal-groups": null(UNEQUAL, "groups"),
        "sites-as-confounds": null(SITES, "confounds"),
        "sites-as-blocks": null(SITES, "blocks"),
        "sites-naive": null(SITES),
        "second-mode": null({**SMALL, "correlations": (0.95,)}, mode=1),
        "second-mode-wide": null({**SMALL, "n": 100, "p": 200, "correlations": (0.95,)}, mode=1),
        "power": power_case,
        "correlations": partial(correlation_case, design=PLANTED),
        "correlations-families": partial(correlation_case, design={**FAMILIES, **PLANTED}),
        "correlations-wide": partial(correlation_case, design={**PLANTED, "n": 100, "p": 200}),
        "loadings": partial(loading_case, n_resamples=n_resamples),
    }


def read_results(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(model, chosen, n_studies, path):
    done = {(row["model"], row["case"], row["study"]) for row in read_results(path)}
    for study in range(n_studies):
        for name, case in chosen.items():
            if (model, name, study) in done:
                continue
            # A naive case sees the very studies of its informed twin.
            seed = zlib.crc32(name.split("-")[0].encode()) + 10 * study
            row = {"model": model, "case": name, "study": study}
            row["figures"] = case(MODELS[model](), seed)
            with path.open("a") as file:
                print(json.dumps(row), file=file)


def print_tables(path):
    studies = defaultdict(list)
    for row in read_results(path):
        studies[row["model"], row["case"]].append(row["figures"])
    tests, intervals = [], []
    for key, rows in studies.items():
        if "p_values" in rows[0]:
            p_values = np.array([row["p_values"] for row in rows])
            rates = ", ".join(f"{rate:.3f}" for rate in (p_values <= LEVEL).mean(0))
            limit = binom.ppf(0.975, len(rows), LEVEL) / len(rows)
            tests.append([*key, len(rows), rates, "" if key[1] == "power" else f"{limit:.3f}"])
            continue
        for name in rows[0]:
            values = np.concatenate([row[name] for row in rows])
            intervals.append([*key, len(rows), name, f"{values.mean():.3f}"])
    print_table(["model", "case", "studies", "rejected at 5%", "limit of sampling error"], tests)
    print_table(["model", "case", "studies", "figure", "mean"], intervals)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, default="sparse_cca")
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=list(cases(0)), default=list(cases(0)))
    parser.add_argument("--resamples", type=int, default=200, help="for the case 'loadings'")
    arguments = parser.parse_args()
    known = cases(arguments.resamples)
    names = {"loadings": f"loadings-{arguments.resamples}-resamples"}
    chosen = {names.get(name, name): known[name] for name in arguments.cases}
    run(arguments.model, chosen, arguments.studies, arguments.results)
    print_tables(arguments.results)


if __name__ == "__main__":
    main()
