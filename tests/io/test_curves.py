from dataclasses import replace

import numpy as np
import pytest

from plicca.io import DataSettings, read_curves


def curves(layout=None, **given):
    return read_curves(DataSettings(**given), layout)


@pytest.mark.parametrize("times", ["0;0,5;2;10", "t_0;t_0.5;t_2;t_10", "0 h;0.5 h;2 h;10 h"])
def test_a_wide_table_has_its_times_in_the_header(write, times):
    rows = "a;1,5;2;;4;ill;30\nb;5;6,5;7;8;well;41\nc;1;1;1;1;;52\n"
    data = curves(y=write("y.csv", f"id;{times};group;age\n{rows}"), labels="group")
    assert data.times.tolist() == [0, 0.5, 2, 10]
    np.testing.assert_array_equal(data.values, [[1.5, 2, np.nan, 4], [5, 6.5, 7, 8]])
    assert (data.ids, data.labels.tolist()) == (["a", "b"], ["ill", "well"])
    assert data.dropped == [("c", "no value of group")]
    assert "'age'" in " ".join(data.notes)


def test_a_long_table(write, refused):
    rows = "02,9.5,1,f\n01,11,2,m\n02,10.5,3,f\n03,12,,m\n"
    path = write("y.csv", f"subject,age,bmd,sex\n{rows}")
    data = curves(y=path, times="age", value="bmd", labels="sex")
    assert [part.tolist() for part in data.long] == [["02", "01", "02"], [9.5, 11, 10.5], [1, 2, 3]]
    np.testing.assert_array_equal(data.values, [[1, 3, np.nan], [np.nan, np.nan, 2]])
    assert (data.ids, data.labels.tolist(), data.dropped[0][0]) == (["02", "01"], ["f", "m"], "03")
    refused("long table", reader=read_curves, y=path)
    refused("data.times", reader=read_curves, y=path, value="bmd")
    refused("several values", reader=read_curves, y=path, times="age", value="bmd", labels="age")


def test_a_long_table_of_several_nodes(write, refused):
    rows = [
        f"{s},{n},{t},{s}{t}{int(n == 'Fz')}\n" for s in "12" for n in ("Fz", "Cz") for t in "01"
    ]
    given = {"value": "uv", "nodes": "channel"}
    data = curves(y=write("y.csv", "id,channel,time,uv\n" + "".join(rows)), **given)
    assert data.values.tolist() == [[[101, 111], [100, 110]], [[201, 211], [200, 210]]]
    again = curves(
        data.layout, y=write("y.csv", "id,channel,time,uv\n" + "".join(rows[::-1])), **given
    )
    assert again.node_names == data.node_names == ["Fz", "Cz"]
    np.testing.assert_array_equal(again.values[::-1], data.values)
    twice = write("y.csv", "id,channel,time,uv\n" + "".join(rows + rows[:1]))
    refused("two values for subject '1', node 'Fz'", reader=read_curves, y=twice, **given)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_names_or_times_tell_which_axis_is_which(write, refused, order):
    values = np.arange(24.0).reshape(4, 2, 3)
    beside = {"group": list("aabb"), "channels": ["Fz", "Cz"], "seconds": [0, 0.1, 0.4]}
    np.savez("y.npz", erp=values.transpose(order), **beside)
    data = curves(y="y.npz", labels="group", nodes="channels", times="seconds")
    np.testing.assert_array_equal(data.values, values)
    assert (data.node_names, data.times.tolist()) == (["Fz", "Cz"], [0, 0.1, 0.4])
    again = read_curves(replace(data.layout.settings, y="y.npz"), data.layout)
    np.testing.assert_array_equal(again.values, values)
    refused("data.times has 4 entries", reader=read_curves, y="y.npz", times=[0, 1, 2, 3])


def test_each_subject_or_each_node_may_have_a_file(write):
    for name in "ab":
        write(f"{name}.csv", "V1,V2\n1.5,4\n2,5\n3,6\n")
    data = curves(y="{id}.csv", times=write("times.txt", "0 2 4\n"))
    assert data.values[0].tolist() == [[1.5, 2, 3], [4, 5, 6]]
    assert (data.node_names, data.times.tolist()) == (["V1", "V2"], [0, 2, 4])
    left, right = write("l.txt", "id,0,5\na,1,2\nb,3,4\n"), write("r.txt", "id,0,5\nb,7,8\na,5,6\n")
    assert curves(y=[left, right], nodes=["l", "r"]).values[0].tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize("given", [{}, {"y_id": "subject"}, {"times": "time"}])
def test_a_long_table_of_three_columns_needs_no_settings(write, given):
    data = curves(y=write("y.csv", "subject,Time,bmd\n02,9.5,1\n01,11,2\n02,10.5,3\n"), **given)
    assert [part.tolist() for part in data.long] == [["02", "01", "02"], [9.5, 11, 10.5], [1, 2, 3]]


def test_a_long_table_with_a_named_id_asks_for_its_other_columns(write, refused):
    path = write("y.csv", "ID,age,bmd\n02,9.5,1\n01,11,2\n02,10.5,3\n")
    refused("data.times and data.value", reader=read_curves, y=path, y_id="ID")
