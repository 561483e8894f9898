import numpy as np
import pytest
from matplotlib.figure import Figure

from plicca import ContinuousGraphicalModel, FunctionalGraphicalLasso, InputError
from plicca.datasets import make_network, make_process
from plicca.plots.graphs import (
    plot_graph,
    plot_graphs,
    plot_log_norms,
    plot_resolutions,
    plot_strengths,
)

NAMES = ["$\\broken{$", "b", "c", "d", "e", "f"]


@pytest.fixture(scope="module")
def models():
    curves = make_process("K2", 100, 36, random_state=0).curves
    network = make_network(3, n_nodes=6, n_times=12, random_state=0).curves
    return {
        "interval": ContinuousGraphicalModel(6).fit(curves),
        "image": ContinuousGraphicalModel(6).fit(curves.reshape(-1, 6, 6)),
        "lasso": FunctionalGraphicalLasso(n_edges=4).fit(network, node_names=NAMES),
        "$\\empty{$": FunctionalGraphicalLasso(n_edges=0).fit(network, node_names=NAMES),
    }


@pytest.mark.parametrize("plot", [plot_strengths, plot_graph, plot_log_norms])
def test_every_model_is_drawn_on_the_axes_given(models, plot):
    figure = Figure(dpi=30)
    for ax, model in zip(figure.subplots(1, 4), models.values(), strict=True):
        assert plot(model, ax) is ax
    figure.draw_without_rendering()


def test_groups_share_a_scale_and_show_their_names_and_edges(models):
    figure = Figure()
    row = plot_graphs(models, figure.subplots(1, 4))
    figure.draw_without_rendering()
    assert [text.get_text() for text in row[2].texts] == NAMES
    assert len(row[2].collections[0].get_segments()) == 4
    assert row[3].get_title() == "$\\empty{$: no edges"
    assert len({ax.child_axes[0].get_ylim() for ax in row}) == 1


def test_positions_go_by_name(models):
    places = {name: (index, -index) for index, name in enumerate(NAMES[::-1])}
    ax = plot_graph(models["lasso"], Figure().subplots(), positions=places)
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), [5, 4, 3, 2, 1, 0])
    with pytest.raises(InputError, match="no place"):
        plot_graph(models["lasso"], ax, positions={"b": (0, 0)})


def test_the_histogram_counts_every_pair_and_marks_the_threshold(models):
    ax = plot_log_norms(models["interval"], Figure().subplots())
    assert sum(bar.get_height() for bar in ax.patches) == 15
    assert ax.lines[0].get_xdata()[0] == np.log10(models["interval"].threshold_)


def test_finer_resolutions_lie_on_top(models):
    curves = make_process("K2", 100, 36, random_state=0).curves
    fits = ContinuousGraphicalModel().fit_resolutions(curves, (12, 3))
    ax = plot_resolutions(fits, Figure().subplots())
    assert [mesh.get_array().count() for mesh in ax.collections] == [7, 34]
    with pytest.raises(InputError, match="side by side"):
        plot_resolutions([models["image"]], ax)
