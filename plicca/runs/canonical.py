"""The run of a canonical model: the fit, what says whether its modes are real, and its results."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import plicca
from plicca import inference
from plicca.core.errors import InputError
from plicca.geometry import MANIFOLDS
from plicca.io import Study, write_table
from plicca.io.store import scratch_as_default
from plicca.runs import tables
from plicca.runs.folder import STAGE_FOLDER
from plicca.runs.inputs import SimulatedStudy, paired_study
from plicca.runs.job import Job
from plicca.runs.settings import Settings, build_model, is_neural

_RESAMPLES = 200
# A linear fit to at most this many values of X and Y is quick enough to repeat unasked.
_QUICK_VALUES = 2_000_000
_COST_OF_A_FIRST_STAGE = 10


def prepare(settings: Settings) -> tuple[Study, Any]:
    """The study and the unfitted model."""
    study = paired_study(settings)
    shape = study.y.shape[1:]
    if settings["model"].get("manifold") == "spd" and (len(shape) < 2 or shape[-1] != shape[-2]):
        raise InputError(
            f"model=riemannian_cca takes square matrices, but a subject's Y has shape {shape}; "
            "give connectivity.enabled=true for time series, model.manifold=euclidean for "
            "curves, or data.shape for matrices saved as rows."
        )
    return study, build_model(settings, study)


def work(job: Job, study: Study, unfitted: Any) -> dict[str, Any]:
    """Do the stages that are left, write the results and return the figures for metrics.json."""
    from plicca.report import CanonicalResults
    from plicca.runs.pictures import Scene, write_figures, write_maps

    if study.y_names and study.y.ndim == 2 and not isinstance(study.y, np.memmap):
        # The saved model then knows Y's columns by name.
        study = replace(study, y=pd.DataFrame(study.y, columns=study.y_names, copy=False))

    def fit(model: Any) -> None:
        model.fit(study.x, study.y, study.groups, study.confounds, study.times)

    # With these in place, an unfinished run's checkpoints can be drawn and applied.
    study.layout.save(job.path)
    scene = Scene.of(study, job.settings["axes"])
    scene.save(job.path)

    model = job.fitted(unfitted, fit)
    linear = _linear_model(model, job.settings)
    if linear is not None:
        file = Path(STAGE_FOLDER, "linear.safetensors")
        linear = job.fitted(linear, fit, file, "Fitting the linear model, for comparison")
    results = CanonicalResults(
        model,
        study.x,
        study.y,
        groups=study.groups,
        confounds=study.confounds,
        blocks=study.blocks,
        view=scene.view(model),
        linear=linear,
        **_infer(job, study, model),
    )
    metrics = _metrics(results, study)
    _write_tables(job.path, results, study, metrics)
    job.tell("Drawing")
    steps = job.settings["traversal"]["steps"]
    write_maps(job.path / "maps", results, study.layout, steps)
    write_figures(job.path / "figures", results, steps)
    job.write_report(results, study)
    return metrics


def _default_resamples(settings: Settings, study: Study, model: Any) -> int:
    """Each resample costs a fit, and a few give poor intervals; so it is many, or none."""
    if is_neural(settings["model"]):
        return 0
    plain = model.get_params(deep=False).get("reducer", "its own") is None
    size = model.n_features_in_ * len(study.ids) + study.y.size * (
        1 if plain else _COST_OF_A_FIRST_STAGE
    )
    return _RESAMPLES if size <= _QUICK_VALUES and not np.isnan(np.asarray(study.y)).any() else 0


def _linear_model(model: Any, settings: Settings) -> Any:
    """The linear model with which a neural one is compared."""
    if not (is_neural(settings["model"]) and settings["inference"]["linear_reference"]):
        return None
    names = ("n_components", "cv", "harmonize", "device", "random_state")
    shared = {name: getattr(model, name) for name in names}
    manifold = getattr(model.reducer, "manifold", None)
    if manifold in MANIFOLDS:
        return plicca.RiemannianCCA(manifold=manifold, **shared)
    return plicca.SparseCCA(**shared)


def _infer(job: Job, study: Study, model: Any) -> dict[str, Any]:
    """The test, the bootstrap and the learning curve, as far as the settings ask for them."""
    asked = job.settings["inference"]

    def stage(function: Callable[..., Any], result: type, off: str, **options: Any) -> Any:
        def compute() -> dict[str, Any]:
            try:
                with scratch_as_default(job.settings["data"]["scratch"]):
                    return vars(function(model, study.x, study.y, **shared, **options))
            except InputError as error:
                raise InputError(f"{error} (inference.{off} skips this stage.)") from None

        return result(**job.folder.stage(function.__name__, compute))

    shared = {
        "groups": study.groups,
        "confounds": study.confounds,
        "times": study.times,
        "random_state": job.settings["seed"],
        "n_jobs": asked["n_jobs"],
        "verbose": job.settings["verbose"],
    }
    n_resamples = asked["n_resamples"]
    if n_resamples == "auto":
        n_resamples = _default_resamples(job.settings, study, model)
    found = {}
    if asked["n_permutations"]:
        found["test"] = stage(
            inference.permutation_test,
            inference.PermutationResult,
            "n_permutations=0",
            blocks=study.blocks,
            n_permutations=asked["n_permutations"],
        )
    if n_resamples:
        found["bootstrap"] = stage(
            inference.bootstrap, inference.BootstrapResult, "n_resamples=0", n_resamples=n_resamples
        )
    if sizes := asked["learning_curve"]:
        found["learning_curve"] = stage(
            inference.learning_curve,
            inference.LearningCurve,
            "learning_curve=false",
            **({} if sizes is True else {"sizes": sizes}),
        )
    return found


def _metrics(results: Any, study: Study) -> dict[str, Any]:
    model, test, resamples, curve = (
        results.model,
        results.test,
        results.bootstrap,
        results.learning_curve,
    )
    names = np.array(results.X.columns, dtype=object)
    weights = model.x_weights_[:, : model.n_components_]
    strongest = np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")
    metrics = {
        "correlations": model.cv_correlations_,
        "cv_intervals": model.cv_intervals_,
        "p_values": test and test.p_values,
        "permutation_correlations": test and test.correlations,
        "n_permutations": test.n_permutations if test else 0,
        "in_sample_correlations": model.train_correlations_,
        "linear_correlations": results.linear and results.linear.cv_correlations_,
        "selected": names[model.selected_],
        "weights": {model.x_names_[row]: weights[row] for row in strongest if weights[row].any()},
        "selection_frequency": resamples
        and dict(zip(names, resamples.selection_frequency, strict=True)),
        "n_resamples": resamples.n_resamples if resamples else 0,
        "learning_curve": curve
        and {key: getattr(curve, key) for key in ("sizes", "correlations", "standard_errors")},
        "n_groups": None if study.groups is None else len(set(study.groups)),
        "n_covariates": len(names),
        "n_components": model.n_components_,
        "n_latents": model.n_latents_,
        "penalty": model.penalty_,
        "n_imputed": model.n_imputed_,
        "missing": study.missing,
    }
    return metrics | (_against_truth(model, study) if isinstance(study, SimulatedStudy) else {})


def _against_truth(model: Any, study: SimulatedStudy) -> dict[str, Any]:
    selected, support = model.selected_, np.asarray(study.support)
    figures = {"selection_f1": 2 * (selected & support).sum() / (selected.sum() + support.sum())}
    if study.test is not None:
        x, y = study.test
        figures["n_test"] = len(x)
        figures["test_correlations"] = model.correlations(x, y)
        figures["test_reconstruction_error"] = np.mean((model.decode(model.encode(y)) - y) ** 2)
    return figures


def _write_tables(folder: Path, results: Any, study: Study, metrics: dict[str, Any]) -> None:
    model = results.model
    scores = model.transform(study.x, study.y, confounds=study.confounds)
    write_table(tables.scores(study.ids, *scores), folder / "scores.csv")
    write_table(tables.weights(model, results.X, results.bootstrap), folder / "weights.csv")
    write_table(tables.modes(metrics), folder / "modes.csv")
    if results.learning_curve is not None:
        write_table(tables.learning_curve(results.learning_curve), folder / "learning_curve.csv")
