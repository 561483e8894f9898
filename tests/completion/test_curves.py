import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from plicca import Curves, InputError
from plicca.datasets import make_fragments


def test_subjects_keep_their_first_order_and_visits_are_sorted():
    curves = Curves.from_long(list("bacba"), [3, 2, np.nan, 1, 2], [1, 2, np.nan, 4, 5])
    assert list(curves.subjects) == list("bac")
    assert_array_equal(curves.counts(), [2, 2, 0])
    assert_array_equal(curves.time, [1, 3, 2, 2])
    assert_array_equal(curves.value, [4, 1, 2, 5])
    again = curves[[1, 0, 1]]
    assert list(again.subjects) == list("aba")
    assert_array_equal(again.value, [2, 5, 4, 1, 2, 5])


def test_dates_and_durations_become_days():
    dates = pd.Series(pd.to_datetime(["1970-01-02", "1970-01-05"]))
    assert_array_equal(Curves.from_long([0, 0], dates, [1, 2]).time, [1, 4])
    assert_array_equal(Curves.from_long([0, 0], dates - dates[0], [1, 2]).time, [0, 3])


def test_thinning_spreads_the_visits():
    curves = Curves.from_long([0] * 9 + [1] * 2, range(11), range(11)).at_most(3)
    assert_array_equal(curves.time, [0, 3, 6, 9, 10])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0, 1], [0, 1], [1]), "time has 2 rows and value has 1"),
        (([0], [0, 1], [1, 2]), "subject has shape"),
        ((["a", np.nan], [0, 1], [1, 2]), "subject is missing at row 1"),
        (([0, 1], [0, np.nan], [1, 2]), "time has NaN at row 1"),
        (([0, 1], [0, 1], [np.inf, 2]), "value has infinity at row 0"),
        (([0, 1], ["week 1", "week 2"], [1, 2]), "time must be"),
        (([0, 1], pd.Series([0, 1]), pd.Series([1, 2], [1, 0])), "different indexes"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises(InputError, match=message):
        Curves.from_long(*columns)


@pytest.mark.parametrize(
    ("kernel", "n_intervals", "on", "off"),
    [("K1", 3, 1.3080, 0.0381), ("K2", 9, 0.1614, 0.0053), ("K3", 3, 5.7930, 0.0021)],
)
def test_the_simulator_has_the_published_norms(kernel, n_intervals, on, off):
    data = make_fragments(3000, kernel, n_intervals=n_intervals, random_state=0)
    assert (data.covariance**2 * data.domain).mean() == pytest.approx(on, rel=0.01)
    assert (data.covariance**2 * ~data.domain).mean() == pytest.approx(off, rel=0.03)
    assert abs(np.cov(data.curves.T) - data.covariance).max() < 0.1 * data.covariance.max()


def test_a_pivoted_table_is_at_the_times_of_its_labels():
    values = np.arange(6.0).reshape(2, 3)
    dates = pd.to_datetime(["1970-01-01", "1970-01-02", "1970-01-31"])
    for labels, times in [([0, 1, 30], [0, 1, 30]), (dates, [0, 1, 30]), (None, [0, 0.5, 1])]:
        assert Curves.from_array(pd.DataFrame(values, columns=labels)).columns.tolist() == times
