"""The methods paragraph of a canonical model. Each sentence is read off the fit or its settings."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from plicca.cca.sparse import SparseCCA
from plicca.cca.streamed import StreamedSubspace
from plicca.cca.tables import Columns
from plicca.core.folds import as_labels
from plicca.plots.choice import first_stage
from plicca.report.results import CanonicalResults
from plicca.report.wording import counted, listed

_TITLES = {
    "SparseCCA": "Sparse CCA",
    "RiemannianCCA": "Riemannian CCA",
    "ConditionalVAE": "Conditional VAE",
    "ConditionalFlow": "Conditional flow",
}
_GEOMETRIES = {
    "spd": "mapped to the tangent space at its Fréchet mean, under the affine-invariant metric",
    "sphere": "mapped to the tangent space of the sphere at its Fréchet mean",
    "euclidean": "treated as curves, each time weighted by its share of the domain",
}


def title(model: Any) -> str:
    return _TITLES.get(type(model).__name__, type(model).__name__)


def is_linear(model: Any) -> bool:
    return isinstance(model, SparseCCA)


def describe(results: CanonicalResults) -> list[str]:
    """The sentences of the paragraph, in order."""
    model = results.model
    return [
        *_data(results),
        *_reduction(model),
        *(_linear(model) if is_linear(model) else _neural(model)),
        *_validation(results),
        *_inference(results),
    ]


def folds(cv: Any) -> str:
    """The kind of cross-validation that a model's `cv` stands for."""
    if isinstance(cv, Integral):
        return f"{cv}-fold cross-validation"
    if isinstance(cv, str):
        return "leave-one-site-out cross-validation"
    if hasattr(cv, "split"):
        return f"cross-validation with the splitter {type(cv).__name__}"
    return f"cross-validation on {counted(len(cv), 'given split')}"


def origin(setting: Any) -> str:
    return "chosen by cross-validation" if isinstance(setting, str) else "fixed in advance"


def _data(results: CanonicalResults) -> list[str]:
    model = results.model
    shape = " × ".join(f"{size:,}" for size in model.y_loadings_.shape[:-1]) or "1"
    sentences = [
        f"We related {counted(model.n_features_in_, 'covariate')} (X) to a target (Y) of size "
        f"{shape} in {counted(len(results.y), 'observation')}.",
        "Covariates were standardised.",
    ]
    if len(model.x_names_) > model.n_features_in_:
        sentences.append("The levels of a categorical covariate were selected or dropped together.")
    if model.n_imputed_:
        by = "the mean" if results.confounds is None else "their prediction from the confounds"
        sentences.append(
            f"Missing values of X ({model.n_imputed_:,}) were replaced by {by}, estimated on the "
            "training rows of each split."
        )
    if results.confounds is not None:
        names = listed(Columns.of(results.confounds, "confounds").names, limit=30)
        evened = ", and the sites' variances were evened out" if model.harmonize else ""
        sentences.append(
            f"Confounds ({names}) were regressed out of both views{evened}, with estimates from "
            "the training rows of each split."
        )
    return sentences


def _reduction(model: Any) -> list[str]:
    stage = first_stage(model)
    if stage is None:
        return []
    sentences, pretrained = [], type(stage).__name__ == "Pretrained"
    if getattr(stage, "completions_", None):
        sentences.append("Gaps in Y were filled by covariance completion (Waghmare 2023).")
    if hasattr(stage, "manifold"):
        done = _GEOMETRIES[stage.manifold]
        if hasattr(stage, "n_components_"):
            done += f", and reduced to {counted(stage.n_components_, 'principal component')}"
    elif hasattr(stage, "faces"):
        functions = counted(stage.n_components_, "Laplace–Beltrami eigenfunction")
        done = f"expanded in the first {functions} of the mesh"
    elif isinstance(stage, StreamedSubspace):
        done = (
            f"projected, because of its size, on about the span of at most "
            f"{stage.n_components} leading principal axes"
        )
    else:
        done = "encoded by custom networks" if pretrained else f"reduced by {type(stage).__name__}"
    if pretrained or isinstance(getattr(model, "reducer", None), FrozenEstimator):
        when = "was fitted beforehand, so the held-out figures are only honest if it saw other rows"
    else:
        when = "was refitted in each split"
    return [*sentences, f"Y was first {done}; this stage {when}."]


def _linear(model: Any) -> list[str]:
    scaled = "whitened" if model.whiten else "unwhitened (the PLS form)"
    if model.taper_:
        scaled = f"whitened with a ridge of {model.taper_:.2g} of the first one's variance"
    components = counted(model.n_latents_, "principal component")
    sentences = [
        f"Y was summarised by {components}, {scaled}, whose number was {origin(model.n_latents)}."
    ]
    if model.penalty == 0:
        return [*sentences, "They were regressed on X by least squares, with no selection."]
    sentences.append(
        "They were regressed on X by the group lasso (asymmetric sparse CCA; Buenfil 2025) with "
        f"penalty {model.penalty_:.3g}, {origin(model.penalty)}."
    )
    if model.refit:
        sentences.append(
            "The lasso served to rank the covariates; the number kept was chosen by "
            "cross-validation, and those were refitted with a light ridge."
        )
    if model.refit and isinstance(model.penalty, str):
        sentences.append("Selection required a held-out correlation that stood out from noise.")
    return sentences


def _neural(model: Any) -> list[str]:
    latents = counted(model.n_latents_, "latent variable")
    latents += ", a number taken from the data" if model.n_latents == "auto" else ""
    sentences = [
        f"{_networks(model)} mapped Y to {latents} (Buenfil 2025; β = {model.beta:g}).",
        "Their prior is Gaussian, with a mean that is linear in X.",
    ]
    if model.penalty == math.inf:
        sentences.append("That regression was held at zero, so the fit was unsupervised.")
    else:
        sentences += _selection(model)
    return [*sentences, *_training(model)]


def _selection(model: Any) -> list[str]:
    sentences = [
        "Covariates were first predicted from Y's principal coordinates by linear and Gaussian "
        "ridge smoothers, each row's prediction being made without that row."
    ]
    if model.penalty == "auto":
        sentences.append(
            f"On those predictions, the group lasso (penalty {model.penalty_:.3g}) selected "
            "covariates, partial tests pruned them, and the rest were refitted, at a level of "
            "caution chosen by cross-validation."
        )
    elif model.penalty == 0:
        sentences.append("No covariate was penalised (a penalty of 0, fixed in advance).")
    else:
        sentences.append(
            "On those predictions, the group lasso selected covariates (penalty "
            f"{model.penalty_:.3g}, fixed in advance)."
        )
    if model.encoder is None and model.n_components_:
        sentences.append("The smoothers gave the modes from which training started.")
    return sentences


def _training(model: Any) -> list[str]:
    if model.n_steps_ == 0:
        return ["Training did not gain on held-out rows, so its start was kept."]
    sentences = [
        "The networks were trained by Adam and the regression by proximal gradient steps, and "
        f"their state after {counted(model.n_steps_, 'step')} was kept, as judged on held-out rows."
    ]
    if not model.n_components_:
        return sentences
    if model.regression_weight == model.noise == "auto" and model.regression_weight_ == 1:
        return [*sentences, "Cross-validation left the modes as the smoothers gave them."]
    return [
        *sentences,
        f"The regression had weight {model.regression_weight_:g} "
        f"({origin(model.regression_weight)}), and the input noise was {model.noise_:g} "
        f"({origin(model.noise)}).",
    ]


def _networks(model: Any) -> str:
    own = model.encoder is not None or model.decoder is not None
    networks = "convolutional networks"
    if model.architecture == "perceptron":
        networks = "perceptrons on principal coordinates"
    if not hasattr(model, "_starts_with_vae"):
        return f"A conditional variational autoencoder ({'custom networks' if own else networks})"
    flow = "A conditional normalizing flow (RealNVP)"
    if model._starts_with_vae:
        return f"{flow}, after an unsupervised variational autoencoder ({networks}),"
    return f"{flow} on principal coordinates"


def _validation(results: CanonicalResults) -> list[str]:
    model = results.model
    scheme = folds(model.cv)
    if results.groups is not None:
        n_groups = len(np.unique(as_labels(results.groups, "groups", len(results.y))))
        scheme += f", in which each of {counted(n_groups, 'group')} stayed whole"
        if isinstance(model.cv, Integral) and n_groups < int(model.cv):
            scheme = f"leave-one-group-out cross-validation over {counted(n_groups, 'group')}"
    if model.n_components_ == 0:
        return [f"No covariate was selected, and so no mode was found; the fit used {scheme}."]
    sentences = [
        "Modes were read off by a canonical correlation analysis between the latent variables and "
        f"their prediction from X; {model.n_components_} of the {model.n_components} sought "
        f"{'was' if model.n_components_ == 1 else 'were'} found, resting on "
        f"{counted(model.selected_.sum(), 'covariate')}.",
        f"Held-out correlations were pooled over {scheme}; each fold was scored at the settings "
        "that the other folds chose.",
        "Their 95% intervals are Fisher's, widened for the overlap of the training sets and, where "
        "the scores showed it, for heavy tails or dependent rows, and shifted for the final "
        "fit's gain from having all rows.",
        "Weights, loadings, scores and traversals come from the final fit to all rows.",
    ]
    if results.linear is not None:
        sentences.append(f"For comparison, {title(results.linear)} was fitted to the same rows.")
    return sentences


def _inference(results: CanonicalResults) -> list[str]:
    sentences = ["No permutation test was run."]
    unit = "rows" if results.groups is None else "whole groups"
    if results.test is not None:
        within = "" if results.blocks is None else " within blocks"
        sentences = [
            "To test the modes, the data were cut at random into parts, and each part after the "
            "first was scored by a model tuned and fitted only on earlier parts.",
            "Mode k was tested as a rank of at least k among the first k held-out score pairs, by "
            f"{results.test.n_permutations:,} permutations of {unit}{within}.",
            "The parts' p-values were joined by Stouffer's rule, and modes were tested in order, "
            "which controls the family-wise error.",
        ]
    if (boot := results.bootstrap) is None:
        sentences.append("No bootstrap was run.")
    else:
        sentences.append(
            f"Selection frequencies and {100 * boot.confidence:g}% percentile intervals come from "
            f"{boot.n_resamples:,} bootstrap resamples of {unit}, each fitted afresh, with modes "
            "matched and signs aligned; Y's loadings were thresholded by the largest standardised "
            "deviation anywhere in a map."
        )
    if (curve := results.learning_curve) is not None:
        sentences.append(
            f"The learning curve refitted the model on {len(curve.sizes)} sizes of training set in "
            f"each of {curve.fold_correlations.shape[1]} folds."
        )
    return sentences
