import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from plicca import CovarianceCompletion, Curves, InputError
from plicca.datasets import make_fragments
from plicca.plots.completion import plot_covariance, plot_curves

NOT_MATH = r"$\cost$"


@pytest.fixture(scope="module")
def study():
    subject, time, value = make_fragments(40, n_times=12, noise=0.1, random_state=0).long()
    curves = Curves.from_long([f"{NOT_MATH}{number}" for number in subject], time, value)
    yield CovarianceCompletion(random_state=0).fit(curves), curves
    plt.close("all")


def test_the_covariance_is_drawn_with_its_domain(study):
    ax = plot_covariance(study[0], time_label=NOT_MATH)
    ax.figure.canvas.draw()
    mesh, outline = ax.collections
    assert_allclose(mesh.get_array(), study[0].covariance_)
    assert "observed domain" in outline.get_label()
    assert_allclose(plot_covariance(study[0], correlation=True).collections[0].get_array().max(), 1)


def test_subjects_are_drawn_with_their_visits(study):
    model, curves = study
    given = plt.subplots()[1]
    assert plot_curves(model, curves, [f"{NOT_MATH}5"], value_label=NOT_MATH, ax=given) is given
    given.figure.canvas.draw()
    _, line, visits = given.lines
    assert_allclose(line.get_ydata(), model.predict(curves)[5])
    assert_allclose(visits.get_ydata(), curves[5].value)
    assert len(plot_curves(model, np.ones((9, 12))).collections) == 3
    with pytest.raises(InputError, match="'nobody'"):
        plot_curves(model, curves, ["nobody"])
    with pytest.raises(InputError, match="subjects is empty"):
        plot_curves(model, curves, [])
