"""The figures of a canonical model show its numbers, and leave everything else alone."""

from copy import copy
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image
from sklearn.exceptions import NotFittedError

import plicca
from plicca import datasets, plots
from plicca.geometry import icosphere

NOT_MATH = r"cost_$\frac{$_usd"
RNG = np.random.default_rng(0)
MASK = RNG.random((5, 6, 7)) > 0.3
KINDS = {
    "table": ((148,), plots.TableView([f"{NOT_MATH} {j}" for j in range(148)], label=NOT_MATH)),
    "curve": ((30,), plots.CurveView(np.arange(30), NOT_MATH)),
    "vector curve": ((30, 2), plots.CurveView()),
    "image": ((9, 12), plots.ImageView(label=NOT_MATH)),
    "volume": ((MASK.sum(),), plots.VolumeView(MASK, np.eye(4))),
    "matrix": ((4, 4), plots.MatrixView([NOT_MATH, "b", "c", "d"])),
    "matrices": ((7, 4, 4), plots.MatrixView()),
    "surface": ((42,), plots.SurfaceView(*icosphere(2), pixels=40)),
    "vertices": ((2000,), plots.VertexView()),
    "one value": ((), None),
}


@pytest.fixture(scope="module")
def study(device):
    data = datasets.make_study(80, 6, 4, correlations=[0.9], n_active=2, random_state=0)
    X = pd.DataFrame(data.X, columns=[NOT_MATH, *"bcdef"])
    X["sex"] = np.where(data.Y[:, 0] > 0, "F", "M")
    model = plicca.SparseCCA(cv=2, device=device, random_state=0).fit(X, data.Y)
    boot = plicca.bootstrap(model, X, data.Y, n_resamples=4, random_state=0)
    return SimpleNamespace(model=model, X=X, y=data.Y, boot=boot)


def assert_whole(axes):
    """The figure renders, and nothing sticks out of it."""
    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert drawn.x0 > -0.03 and drawn.y0 > -0.03
    assert drawn.x1 < width + 0.03 and drawn.y1 < height + 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_y_is_drawn_whole_and_labelled(kind, planted):
    shape, view = KINDS[kind]
    fit = planted(np.random.default_rng(1).normal(size=shape))
    loadings = fit.model.y_loadings_
    boot = SimpleNamespace(
        y_loadings_thresholded=loadings * (loadings > 0),
        y_loadings_interval=np.stack([loadings - 0.1, loadings + 0.1], -1),
    )
    for axes in (
        plots.traversal(fit.model, 0, [-2, 2], view=view),
        plots.y_loadings(fit.model, bootstrap=boot, view=view),
        plots.reconstructions(fit.model, fit.y, [5], view=view),
    ):
        assert_whole(axes)
        last = np.ravel(axes)[-1]
        assert last.get_xlabel()
        assert last.child_axes[0].get_ylabel() if last.images else last.get_ylabel()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_subtle_change_fills_the_colour_scale(unit, planted):
    pattern = np.zeros((6, 5))
    pattern[1, 3] = 1e-4 * unit
    model = planted(pattern, base=unit * RNG.uniform(1, 4, (6, 5))).model
    grid = plots.traversal(model, 0, [-2, 0, 2])
    frames = model.traverse(0, [-2, 0, 2])
    for step in range(3):
        np.testing.assert_allclose(grid[0, step].images[0].get_array(), frames[step])
    low, _, high = (ax.images[0] for ax in grid[1])
    assert high.norm(high.get_array())[1, 3] > 0.99 and low.norm(low.get_array())[1, 3] < 0.01
    assert abs(high.norm(high.get_array())[0, 0] - 0.5) < 0.02


def test_reconstructions_match_rows_and_columns_by_name(planted):
    fit = planted(np.arange(1.0, 5), wrap=lambda y: pd.DataFrame(y, columns=list("abcd")))
    shuffled = fit.y.iloc[::-1, ::-1]
    (ax,) = plots.reconstructions(fit.model, shuffled, [0]).flat
    observed, rebuilt = ax.lines[0].get_xydata().T
    np.testing.assert_allclose(observed, fit.y.iloc[-1] - fit.y.mean())
    np.testing.assert_allclose(rebuilt, observed, atol=0.2)


def test_weights_stand_beside_their_names_and_intervals(study):
    ax = plots.x_weights(study.model, 0, bootstrap=study.boot)
    assert_whole(ax)
    rows = [list(study.model.x_names_).index(label.get_text()) for label in ax.get_yticklabels()]
    assert sorted(rows) == list(np.flatnonzero(study.model.x_weights_[:, 0])) and 0 in rows
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(study.model.x_weights_[rows, 0])
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, study.boot.x_weights_interval[rows, 0])
    widths = [bar.get_width() for bar in plots.x_loadings(study.model).patches]
    assert widths == pytest.approx(study.model.x_loadings_[rows, 0])


def test_stability_has_one_bar_for_a_categorical_column(study):
    ax = plots.stability(study.model, study.boot)
    assert_whole(ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    drawn = {names[round(bar.get_center()[1])]: bar.get_width() for bar in ax.patches}
    assert drawn == dict(zip(study.X.columns, study.boot.selection_frequency, strict=True))


def test_correlations_keep_held_out_and_in_sample_apart(study):
    model = study.model
    ax = plots.correlations(model, linear=model)
    found = slice(model.n_components_)
    drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
    np.testing.assert_array_equal(drawn["Held out"], model.cv_correlations_[found])
    np.testing.assert_array_equal(drawn["In sample"], model.train_correlations_[found])
    ends = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_array_equal(ends, model.cv_intervals_[found])


def test_scores_take_tensors_and_say_when_they_are_flat():
    x = torch.tensor([[0.0, 0], [1, 0], [2, 0]], requires_grad=True)
    assert plots.scores(x, -x).texts[0].get_text() == "r = -1.00, n = 3"
    assert "do not vary" in plots.scores(x, x, 1).texts[0].get_text()


def test_tuning_draws_the_best_score_at_each_value(study):
    model = copy(study.model)
    model.penalty_ = 0.01
    model.tuning_ = {
        "penalty": np.array([0, 0.01, 0.01, 1, np.nan, np.inf]),
        "score": np.array([0.1, 0.5, 0.3, 0.2, 0.9, 0]),
    }
    ax = plots.tuning(model)
    drawn = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert drawn["Best"] == [[0, 0.1], [0.01, 0.5], [1, 0.2]] and drawn["Chosen"][0][0] == 0.01
    assert ax.get_xlim()[0] <= 0
    assert_whole(ax)


def test_training_and_learning_curves():
    history = {"step": [0, 25, 50], "loss": [np.nan, 2.0, 1.0]}
    curve, chosen = plots.training(SimpleNamespace(history_=history, n_steps_=25), "loss").lines
    assert curve.get_xydata().tolist() == [[25, 2], [50, 1]] and chosen.get_xdata()[0] == 25
    values = np.array([[0.3, 0.1], [0.6, 0.2]])
    learned = SimpleNamespace(sizes=[20, 40], correlations=values, standard_errors=values / 10)
    assert plots.learning_curve(learned).lines[1].get_xydata().tolist() == [[20, 0.1], [40, 0.2]]


def test_given_axes_are_returned_and_no_global_state_changes(study, tmp_path):
    before, model = dict(matplotlib.rcParams), study.model
    for draw in (plots.x_weights, plots.x_loadings, plots.y_loadings, plots.tuning):
        ax = Figure().subplots()
        assert draw(model, ax=ax) is ax
    axes = Figure().subplots(1, 2)
    assert list(plots.traversal(model, axes=axes).flat) == list(axes)
    plots.save_traversal(tmp_path / "modes.png", model)
    assert Image.open(tmp_path / "modes.png").convert("L").getextrema() != (255, 255)
    assert pyplot.get_fignums() == [] and dict(matplotlib.rcParams) == before


def test_what_cannot_be_drawn_is_refused_with_the_cause(study, tmp_path, device):
    empty = plicca.SparseCCA(penalty=9, cv=2, device=device).fit(study.X, study.y)
    for call, cause in [
        (lambda: plots.traversal(empty), "no mode to draw"),
        (lambda: plots.x_weights(study.model, 7), "mode must be"),
        (lambda: plots.traversal(study.model, steps=[]), "steps is empty"),
        (lambda: plots.traversal(study.model, axes=Figure().subplots(3)), "needs 1 × 2 axes"),
        (lambda: plots.reconstructions(study.model, study.y, [80]), "rows must"),
        (lambda: plots.tuning(study.model, "penalti"), "Did you mean 'penalty'"),
        (lambda: plots.training(study.model), "no training curve"),
    ]:
        with pytest.raises(plicca.InputError, match=cause):
            call()
    for draw in (plots.traversal, plots.correlations, plots.tuning):
        with pytest.raises(NotFittedError):
            draw(plicca.SparseCCA())
    assert [text.get_text() for text in plots.correlations(empty).texts] == ["not found"] * 2
    plots.save_traversal(tmp_path / "none.png", empty)
    assert (tmp_path / "none.png").is_file()
