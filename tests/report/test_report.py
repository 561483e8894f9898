"""The report says what was done, keeps users' text as text, and works in a browser."""

import re
from copy import copy
from dataclasses import replace
from html import unescape
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold

import plicca
from plicca import datasets, plots
from plicca.report import (
    CanonicalResults,
    CompletionResults,
    GraphResults,
    Study,
    methods,
    write_report,
)
from plicca.report.modes import verdict
from plicca.report.wording import decimal, interval

MARKUP = "<script>ran=1</script>"
ODD = '"><i id=ran>{{7*7}} $\\frac{$\x01脳'


def text_of(path):
    page = re.sub(r"(?s)<(style|script)>.*?</\1>", "", path.read_text("utf-8"))
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def results(device):
    data = datasets.make_study(
        120, 5, 4, correlations=[0.9], n_active=2, family_sizes=[2], n_sites=2, random_state=0
    )
    X = pd.DataFrame(data.X, columns=[MARKUP, ODD, "=SUM(A1)", "d", "e"])
    X.iloc[0, 4] = np.nan
    X["sex"] = np.where(data.Y[:, 0] > 0, "F", "M")
    y = pd.DataFrame(data.Y * [1, 1, 1, 1e4], columns=[MARKUP, ODD, "c", "volume"])
    design = {"groups": data.families, "confounds": pd.DataFrame({"site": data.sites.astype(str)})}
    model = plicca.SparseCCA(1, cv=2, device=device, random_state=0).fit(X, y, **design)
    shared = {**design, "random_state": 0}
    return CanonicalResults(
        model,
        X,
        y,
        **design,
        test=plicca.permutation_test(model, X, y, n_permutations=99, **shared),
        bootstrap=plicca.bootstrap(model, X, y, n_resamples=4, **shared),
        learning_curve=plicca.learning_curve(model, X, y, sizes=[0.6, 1.0], cv=2, **shared),
    )


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    study = Study(
        f"</title>{MARKUP}",
        dropped={f"not in {MARKUP}.csv": ["007", MARKUP]},
        settings={"data": {MARKUP: ODD, "missing": [-9999]}},
        notes=[f"Decimal commas were read in {MARKUP}"],
        warnings=[MARKUP],
    )
    path = tmp_path_factory.mktemp("run") / "report.html"
    before = dict(matplotlib.rcParams), pyplot.get_fignums()
    assert write_report(path, results, study) == path
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before
    return path


def test_the_table_of_modes_holds_the_models_numbers(page, results):
    model = results.model
    held_out, ends = decimal(model.cv_correlations_[0]), interval(model.cv_intervals_[0])
    assert f"1 {held_out} {ends} 0.010 {decimal(model.train_correlations_[0])}" in text_of(page)
    weight, loading = decimal(model.x_weights_[0, 0]), decimal(model.x_loadings_[0, 0])
    stability = results.bootstrap.selection_frequency[0]
    assert f"{MARKUP} {stability:.0%} {weight} {loading}" in text_of(page)


def test_all_parts_are_there(page):
    text = text_of(page)
    for part in (
        "120 observations used, 2 dropped",
        f"007, {MARKUP}",
        "Stability.",
        "Traversal of mode 1.",
        "Covariates and scores of mode 1.",
        "Loadings of Y on mode 1.",
        "Reconstructions.",
        "Tuning.",
        "Learning curve.",
        "data.missing [-9999]",
        f"plicca {plicca.__version__}",
    ):
        assert part in text
    assert "not computed" not in text
    assert "so their r is optimistic. in sample" in text


def test_the_methods_follow_the_fit(page, results):
    text = text_of(page)
    for done in (
        f"Decimal commas were read in {MARKUP}.",
        "Missing values of X (1) were replaced by their prediction from the confounds",
        "Confounds (site) were regressed out",
        "2-fold cross-validation, in which each of 60 groups stayed whole",
        "99 permutations of whole groups.",
        "4 bootstrap resamples of whole groups",
    ):
        assert done in text

    plain = plicca.SparseCCA(1, 2, penalty=0, cv=3).fit(results.X.iloc[:, :3], results.y)
    text = " ".join(methods.describe(CanonicalResults(plain, results.X, results.y)))
    assert "least squares" in text and "fixed in advance" in text and "No bootstrap" in text
    for not_done in ("lasso", "Confounds", "Missing", "groups", "chosen by", "categorical"):
        assert not_done not in text


def test_the_methods_own_up_to_a_stage_that_was_not_refitted(results):
    X, y = results.X.iloc[:, :3], results.y.to_numpy()
    for reducer, said in ((PCA(2), "refitted in each"), (FrozenEstimator(PCA(2).fit(y)), "before")):
        model = plicca.SparseCCA(1, 2, penalty=0, cv=2, reducer=reducer).fit(X, y)
        text = " ".join(methods.describe(CanonicalResults(model, X, y)))
        assert re.search(f"reduced by PCA; this stage was [a-z ]*{said}", text)


def test_the_methods_describe_a_streamed_target(results, monkeypatch):
    monkeypatch.setattr("plicca.cca.study.MOST_VALUES_IN_MEMORY", 10)
    X, y = results.X.iloc[:, :3], results.y.to_numpy()
    model = plicca.SparseCCA(1, 2, penalty=0, cv=2).fit(X, y)
    text = " ".join(methods.describe(CanonicalResults(model, X, y)))
    assert "256 leading principal axes" in text and "StreamedSubspace" not in text


def test_an_empty_model_and_what_was_not_computed_are_said_plainly(results, tmp_path, device):
    empty = plicca.SparseCCA(n_latents=2, penalty=9, cv=2, device=device).fit(results.X, results.y)
    text = text_of(write_report(tmp_path / "r.html", CanonicalResults(empty, results.X, results.y)))
    for said in (
        "No mode was found",
        "1 not found not found not computed not found",
        "No permutation test was run",
        "No bootstrap was run",
        "No learning curve was computed",
    ):
        assert said in text
    assert "Traversal" not in text


def test_inputs_in_their_less_usual_forms(tmp_path, device):
    data = datasets.make_study(60, 4, 3, correlations=[0.9], n_sites=2, random_state=0)
    confounds = {"site": data.sites.astype(str)}
    model = plicca.SparseCCA(1, cv=list(KFold(2).split(data.X)), device=device, random_state=0)
    model.fit(data.X, data.Y, confounds=confounds)
    view = plots.TableView(pd.Index(["insula", "cuneus", "pole"]))
    results = CanonicalResults(model, data.X, data.Y, confounds=confounds, view=view)
    text = text_of(write_report(tmp_path / "r.html", results))
    assert "on 2 given splits" in text and "cuneus" in text and "Reconstructions" in text


def test_a_mode_that_may_be_noise_is_not_sold(results):
    weak = copy(results.model)
    weak.cv_intervals_ = np.array([[-0.1, 0.3]])
    assert "may be noise" in verdict(replace(results, model=weak, test=None), 0)
    assert "not significant" in verdict(replace(results, test=SimpleNamespace(p_values=[0.06])), 0)


@pytest.mark.parametrize("name", ["ConditionalVAE", "ConditionalFlow"])
def test_a_loaded_neural_model_stands_beside_the_linear_one(name, tmp_path, device):
    rings = datasets.make_rings(80, size=8, n_covariates=3, random_state=0)
    shared = {"n_components": 1, "cv": 2, "device": device, "random_state": 0}
    getattr(plicca, name)(max_steps=4, **shared).fit(rings.X, rings.y).save(tmp_path / "model")
    linear = plicca.SparseCCA(**shared).fit(rings.X, rings.y)
    model = plicca.load(tmp_path / "model", device=device)
    results = CanonicalResults(model, rings.X, rings.y, linear=linear)
    text = text_of(write_report(tmp_path / "r.html", results))
    assert f"{decimal(model.train_correlations_[0])} {decimal(linear.cv_correlations_[0])}" in text
    assert "Training." in text and ("normalizing flow" in text) == (name == "ConditionalFlow")
    assert "ridge smoothers" in text and "partial tests pruned" in text


def test_matrices_over_time(tmp_path, device):
    data = datasets.make_spd_curves(60, n_covariates=4, n_informative=2, n_times=4, random_state=0)
    model = plicca.RiemannianCCA(1, 3, cv=2, device=device, random_state=0).fit(data.X, data.y)
    text = text_of(write_report(tmp_path / "r.html", CanonicalResults(model, data.X, data.y)))
    assert "of size 4 × 3 × 3" in text and "affine-invariant" in text and "Traversal" in text


@pytest.mark.parametrize(("method", "said"), [("shrunken", "EM"), ("truncated", "eigenvalues")])
def test_completion(method, said, tmp_path, device):
    curves = datasets.make_fragments(30, n_times=12, random_state=0).values
    model = plicca.CovarianceCompletion(method=method, cv=2, device=device).fit(curves)
    results = CompletionResults(model, curves, time_label=r"$\frac{$", value_label=MARKUP)
    text = text_of(write_report(tmp_path / "r.html", results))
    assert f"{np.isfinite(curves).sum()} visits of 30 subjects" in text and said in text
    assert f"{model.domain_.mean():.0%} of the covariance observed" in text


def test_graphs_of_groups(tmp_path, device):
    curves = datasets.make_network(3, n_samples=30, n_nodes=6, n_times=8, random_state=0).curves
    models = {
        group: plicca.FunctionalGraphicalLasso(n_edges=count, device=device).fit(curves)
        for group, count in ((MARKUP, 3), ("control", 0))
    }
    names = [f"{MARKUP}{node}" for node in range(6)]
    path = write_report(tmp_path / "r.html", GraphResults(models, names=names))
    text, (one, other, *_) = text_of(path), models[MARKUP].edges().iloc[0]
    assert f"{MARKUP}{one} {MARKUP}{other}" in text and MARKUP not in path.read_text("utf-8")
    assert f"{MARKUP} control 0 3 0" in text and "differences were not tested" in text
    assert "60 subjects used" in text and "No edge was found (control)" in text
    assert "chosen to give 3 edges" in text and "chosen to give 0 edges" in text
    assert list(models["control"].node_names_) == list("012345")


def test_a_graph_from_a_covariance_claims_no_subjects(tmp_path, device):
    covariance = datasets.make_process(n_samples=2, n_times=20).covariance
    model = plicca.ContinuousGraphicalModel(5, device=device).fit_covariance(covariance)
    text = text_of(write_report(tmp_path / "r.html", GraphResults(model)))
    assert "With a given covariance" in text and "subjects used" not in text
    assert f"{model.adjacency_.sum() // 2} edges" in text


def test_bad_input_leaves_no_file(results, tmp_path):
    for bad, cause in (
        (results.model, "wrap the model"),
        (replace(results, confounds=None), "fitted with confounds"),
        (GraphResults({}), "models is empty"),
    ):
        with pytest.raises(plicca.InputError, match=cause):
            write_report(tmp_path / "r.html", bad)
    assert not list(tmp_path.iterdir())


def test_users_text_stays_text_and_nothing_is_fetched(page, browser):
    assert MARKUP not in page.read_text("utf-8")
    browser.open(page)
    assert browser.evaluate("[typeof ran, document.scripts.length]") == ["undefined", 1]
    assert browser.evaluate("document.title") == f"</title>{MARKUP}"
    cells = browser.evaluate("[...document.querySelectorAll('td')].map(cell => cell.textContent)")
    assert MARKUP in cells and ODD in cells
    requested = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in requested if not url.startswith("data:")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == []


def test_every_picture_shows_and_fits_a_phone(page, browser):
    browser.open(page, width=400)
    widths = browser.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 12 and min(widths) > 300
    assert browser.evaluate("document.documentElement.scrollWidth") == 400
    assert browser.evaluate("document.querySelectorAll('a[download$=svg]').length") >= 6


def test_the_slider_moves_the_traversal(page, browser):
    shown = "[...document.querySelectorAll('.slider img')].filter(i => i.offsetWidth)"
    state = f"[{shown}.map(i => i.dataset.step), document.querySelector('output').value]"
    browser.open(page)
    pictures = set()
    for across, step in ((0.01, "−2 SD"), (0.5, "0 SD"), (0.99, "+2 SD")):
        browser.click(".slider input", across)
        assert browser.evaluate(state) == [[step], step]
        pictures.add(browser.screenshot(".slider img:not([hidden])"))
    assert len(pictures) == 3

    browser.click(".slider button")
    moved = """new Promise(done => new MutationObserver(() => done(true))
        .observe(document.querySelector('output'), {childList: true}))"""
    assert browser.evaluate(moved)
