from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from plicca.io import Layout, read_study

N = 30


@pytest.fixture
def people(write):
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(18, 60, N), "iq": rng.normal(100, 15, N).round()}
    columns |= {"sex": np.resize(["f", "m"], N), "site": np.resize([1, 2, 3], N)}
    table = pd.DataFrame({"participant_id": [f"sub-{i:02}" for i in range(1, N + 1)], **columns})
    table.to_csv("x.csv", index=False)
    return table


@pytest.fixture
def brains(people):
    table = pd.DataFrame({"ID": people.participant_id, "a": people.age / 8, "b": people.iq / 16})
    table[::-1].to_csv("y.csv", index=False)
    return table


def assert_aligned(study):
    np.testing.assert_array_equal(study.y[:, 0], study.x.age / 8)


@pytest.mark.parametrize(
    "spell",
    [str, str.upper, lambda s: s[4:], lambda s: int(s[4:]), lambda s: float(s[4:])],
    ids=["same", "capitals", "no prefix", "no zeros", "from a spreadsheet"],
)
def test_subjects_are_joined_by_id_in_any_spelling(people, brains, read, spell):
    brains.assign(ID=brains.ID.map(spell))[:0:-1].to_csv("y.csv", index=False)
    study = read(x="x.csv", y="y.csv")
    assert_aligned(study)
    assert study.ids == people.participant_id.tolist()[1:]
    assert study.dropped == [("sub-01", "not in y.csv")]
    assert list(study.x) == ["age", "iq", "sex", "site"]
    assert study.x.dtypes.astype(str).tolist() == ["float64", "float64", "category", "category"]


def test_ids_that_differ_only_in_zeros_are_not_confused(write, read):
    x = write("x.csv", "id,age\n007,8\n7,16\n07,24\n")
    study = read(x=x, y=write("y.csv", "id,a\n7,2\n007,1\n"))
    assert_aligned(study)
    assert study.dropped == [("07", "not in y.csv")]


def test_ids_are_found_under_any_name(people, brains, read):
    codes = np.random.default_rng(1).permutation(9000)[:N]
    people.assign(participant_id=codes).rename(columns={"participant_id": "code"}).to_csv("x.csv")
    brains.assign(ID=codes).rename(columns={"ID": "code"})[::-1].to_csv("y.csv")
    study = read(x="x.csv", y="y.csv")
    assert_aligned(study)
    assert (study.x.shape, study.y.shape) == ((N, 4), (N, 2))


def test_unnamed_ids_that_hardly_match_never_fall_back_to_position(write, read, refused):
    def table(name, codes):
        return write(f"{name}.csv", f"code,{name}\n" + "".join(f"{c},{c / 8}\n" for c in codes))

    x = table("x", range(100, 140))
    assert len(read(x=x, y=table("y", range(130, 170))).ids) == 10
    refused("No IDs match", x=x, y=table("y", range(200, 240)))
    np.save("y.npy", np.eye(40))
    assert list(read(x=x, y="y.npy").x) == ["x"]
    assert read(y=x).y_names == ["x"]


def test_hemispheres_join_too(people, brains, read):
    brains[["ID", "a"]].set_axis(["lh.aparc.thickness", "a"], axis=1)[2:].to_csv("lh.csv")
    brains[["ID", "b"]].set_axis(["rh.aparc.thickness", "a"], axis=1)[::-1].to_csv("rh.csv")
    for y_id in (None, "lh.aparc.thickness", ["lh.aparc.thickness", "rh.aparc.thickness"]):
        study = read(x="x.csv", y=["lh.csv", "rh.csv"], y_id=y_id)
        np.testing.assert_array_equal(study.y, brains[["a", "b"]][2:])
        assert (study.y_names, len(study.dropped)) == (["a_1", "a_2"], 2)


def test_a_duplicate_is_an_error_only_if_it_takes_part(people, brains, read, refused):
    pd.concat([people, people[:3].assign(participant_id=["none", "none", ""])]).to_csv("x.csv")
    assert len(read(x="x.csv", y="y.csv").dropped) == 3
    pd.concat([people, people[4:5]]).to_csv("x.csv", index=False)
    refused("x.csv has the duplicated ID 'sub-05'", x="x.csv", y="y.csv")


def test_visits_stay_together(write, read, refused):
    x = write("x.csv", "id,visit,age,arm\na,1,8,p\na,2,16,q\nb,1,24,p\nc,1,32,q\n")
    y = write("y.csv", "id,visit,a\nc,1,4\na,2,2\nb,1,3\na,1,1\n")
    refused("duplicated ID 'a'", x=x, y=y, x_id="id", groups="id")
    study = read(x=x, y=y, x_id=["id", "visit"])
    assert_aligned(study)
    assert study.groups.tolist() == ["a", "a", "b", "c"]
    refused("'a' has rows in two groups", x=x, y=y, x_id=["id", "visit"], groups="arm")


def test_files_without_ids_match_by_position_or_not_at_all(people, brains, read, refused):
    np.save("y.npy", brains[["a", "b"]])
    assert_aligned(read(x="x.csv", y="y.npy", x_id="participant_id"))
    np.save("short.npy", np.ones((N - 1, 2)))
    refused("30 rows and short.npy has 29", x="x.csv", y="short.npy")
    refused("different orders", x="x.csv", y=["y.csv", "y.npy"])
    people[["age"]].to_csv("x.csv")
    brains[["a"]][::-1].to_csv("y.csv")
    refused("number the rows in different orders", x="x.csv", y="y.csv")


def test_arrays_carry_ids_or_get_them_from_a_list(people, brains, read, write):
    values, ids = brains[["a", "b"]].to_numpy()[::-1], brains.ID.tolist()[::-1]
    np.savez("y.npz", thickness=values, subjects=ids)
    savemat("y.mat", {"Y": values.T, "names": np.array(ids, dtype=object)})
    np.save("y.npy", values)
    assert_aligned(read(x="x.csv", y="y.npz"))
    assert_aligned(read(x="x.csv", y="y.mat", subject_axis=-1))
    for header in ("", "subject\n"):
        assert_aligned(read(x="x.csv", y="y.npy", y_id=write("ids.txt", header + "\n".join(ids))))


def test_x_may_be_an_array(write, read):
    np.save("x.npy", np.eye(4)[:, :3])
    np.savez("both.npz", X=np.eye(4)[:, :2], Y=np.eye(4))
    assert list(read(x="x.npy", y="both.npz").x) == ["x0", "x1", "x2"]
    assert list(read(x="both.npz", y="both.npz").x) == ["X0", "X1"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"x_columns": ["agee"]}, "data.x_columns.*Did you mean 'age'"),
        ({"y_exclude": "rh_*"}, "data.y_exclude"),
        ({"x_id": "participant"}, "Did you mean 'participant_id'"),
        ({"y_id": "IDD"}, "data.y_id.*Did you mean 'ID'"),
        ({"groups": "sight"}, "data.groups.*Did you mean 'site'"),
        ({"x_id": "sex", "y_id": "ID"}, "No IDs match"),
        ({"x_columns": "age", "confounds": "age"}, "both"),
        ({"shape": [3, 3]}, "needs 9 values"),
        ({"incomplete": "dorp"}, "Did you mean 'drop'"),
    ],
)
def test_wrong_settings_are_named(brains, refused, given, cause):
    refused(cause, x="x.csv", y="y.csv", **given)


def test_what_is_no_covariate_stays_out_of_x(people, brains, read):
    extra = {"SUB_ID": 50_000 + 3 * np.arange(N), "X": np.arange(N) + 7, "empty": np.nan}
    extra |= {"seen": "2021-03-04", "remark": [f"note {i}" for i in range(N)]}
    people.assign(**extra).to_csv("x.csv")
    study = read(x="x.csv", y="y.csv", confounds="site", blocks="sex")
    assert list(study.x) == ["age", "iq"]
    assert all(f"'{name}'" in " ".join(study.notes) for name in extra)
    assert list(read(x="x.csv", y="y.csv", x_columns=["X", "AGE"]).x) == ["X", "age"]


def test_no_column_is_on_both_sides(people, brains, read, refused):
    brains.assign(age=people.age).to_csv("y.csv")
    assert read(x="x.csv", y="y.csv").y_names == ["a", "b"]
    assert list(read(x="y.csv", y="y.csv", y_columns=["a", "b"]).x) == ["age"]
    assert read(x="y.csv", y="y.csv", x_columns="age").y_names == ["a", "b"]
    refused("both X and Y", x="x.csv", y="y.csv", x_columns="age", y_columns="a*")


def test_gaps(people, brains, read, refused):
    people.loc[0, "iq"], people.loc[1, "site"], people.loc[2, "sex"] = np.nan, np.nan, None
    people.to_csv("x.csv")
    brains.loc[3, "b"] = np.nan
    brains.to_csv("y.csv")
    refused("NaN.*'sub-04' in column 'b'", x="x.csv", y="y.csv")
    study = read(x="x.csv", y="y.csv", confounds="site", groups="sex", incomplete="drop")
    assert_aligned(study)
    assert sorted(name for name, _ in study.dropped) == ["sub-02", "sub-03", "sub-04"]
    assert study.missing == {"iq": 1}
    assert study.confounds.site.tolist() == [str(int(s)) for s in people.site.drop([1, 2, 3])]
    assert study.groups.tolist() == people.sex.drop([1, 2, 3]).tolist()
    assert np.isnan(read(x="x.csv", y="y.csv", incomplete="keep").y).sum() == 1


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("iq", [-9999]),
        ("iq", [999, 999]),
        ("iq", [-99]),
        ("iq", [-9999, -8888, 9999]),
        ("iq", [999.9]),
        ("iq", [1e20]),
        ("iq", [-1, -1]),
        ("iq", [-1000]),
        ("site", [-9999]),
        ("sex", [-9999]),
    ],
)
def test_a_code_never_enters_silently(people, brains, read, refused, column, codes):
    people = people.astype(object)
    people.loc[: len(codes) - 1, column] = codes
    people.to_csv("x.csv")
    refused(rf"column '{column}'.*data\.missing", x="x.csv", y="y.csv")
    assert read(x="x.csv", y="y.csv", missing=codes).missing == {column: len(codes)}
    assert read(x="x.csv", y="y.csv", not_missing=codes).missing == {}


def test_a_code_may_hold_for_one_column(write, read):
    study = read(x=write("x.csv", "id,iq,pain\na,99,99\nb,101,3\n"), missing=["pain:99"])
    assert study.missing == {"pain": 1}


def test_codes_in_y(people, brains, read, refused):
    brains.loc[2, "b"] = -9999
    brains.to_csv("y.csv")
    np.save("y.npy", brains[["a", "b"]].to_numpy(np.float32))
    for y in ("y.csv", "y.npy"):
        refused(r"-9999.*data\.missing", x="x.csv", y=y)
        assert len(read(x="x.csv", y=y, missing=-9999, incomplete="drop").y) == N - 1


@pytest.mark.parametrize("n_rows", [25, 400])
def test_skewed_data_raise_no_alarm(write, read, n_rows):
    rng, shape = np.random.default_rng(0), (n_rows, 150)
    scales = 10 ** rng.uniform(0, 4, shape[1])
    blocks = [
        (scales * rng.lognormal(0, 1, shape)).round(),
        rng.negative_binomial(0.5, 1 / (1 + scales), shape),
        rng.normal(100, 15, shape).round(),
        rng.poisson(0.3, shape),
        rng.choice([-1, 1], shape),
    ]
    for block in blocks:
        np.save("a.npy", block)
        assert (read(x="a.npy").x.shape, read(y="a.npy").y.shape) == (shape, shape)


def test_new_subjects_are_put_in_the_order_of_the_fit(people, brains, read, refused, tmp_path):
    study = read(x="x.csv", y="y.csv", x_id="participant_id", confounds="site", groups="sex")
    study.layout.save(tmp_path)
    layout = Layout.load(tmp_path)
    assert "sub-" not in repr(layout)
    people[["site", "iq", "participant_id", "age"]][4:5].to_csv("new_x.csv", sep=";", index=False)
    brains[["b", "ID", "a"]].assign(more=1.5)[4:6].to_csv("new_y.csv", index=False)

    both = read_study(replace(layout.settings, x="new_x.csv", y="new_y.csv"), layout)
    pd.testing.assert_frame_equal(both.x, study.x[4:5].reset_index(drop=True))
    assert (both.ids, both.confounds.site[0]) == (["sub-05"], "2")
    np.testing.assert_array_equal(both.y, study.y[4:5])
    assert read_study(replace(layout.settings, x="new_x.csv"), layout).y is None
    alone = read_study(replace(layout.settings, y="new_y.csv"), layout)
    assert (alone.x, alone.ids) == (None, ["sub-05", "sub-06"])

    brains[["ID", "a"]].to_csv("new_y.csv")
    refused("lacks.*'b'", layout, y="new_y.csv")
    people[["age", "site"]].to_csv("new_x.csv")
    refused("lacks.*'iq'", layout, x="new_x.csv")
    people.assign(iq=-9999)[:1].to_csv("new_x.csv")
    refused("-9999", layout, x="new_x.csv")


def test_maps_of_a_table_are_a_table(brains, read):
    (path,) = read(y="y.csv").layout.write_maps(np.array([[0.5, -1]]), "loadings", ["mode_1"])
    assert path.read_text().split() == ["name,mode_1", "a,0.5", "b,-1.0"]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("Proband", "Nummer"), ("code", "code"), ("ID", "nr")]
)
def test_shuffled_numbers_under_any_name_are_ids(people, read, ours, theirs):
    numbers = 100 + 3 * np.arange(N)
    people[["age", "iq"]].assign(**{ours: numbers}).to_csv("x.csv", index=False)
    y = pd.DataFrame({"left": people["age"] / 7, "right": people["iq"] / 7, theirs: numbers})
    y.sample(frac=1, random_state=0).to_csv("y.csv", index=False)
    study = read(x="x.csv", y="y.csv")
    assert study.ids == list(map(str, numbers)) and "same numbers" in " ".join(study.notes)
    np.testing.assert_allclose(study.y, study.x / 7)


@pytest.mark.parametrize("code", [99, -1, -9])
def test_a_short_code_among_fractions_is_refused_but_not_among_counts(read, refused, write, code):
    values = np.linspace(2.01, 2.93, N)
    pd.DataFrame({"insula": [code, *values]}).to_csv("y.csv", index=False)
    refused(f"'insula' holds {code} ", y="y.csv")
    pd.DataFrame({"count": [code, *values.round()]}).to_csv("y.csv", index=False)
    assert read(y="y.csv").y[0, 0] == code


def test_one_negative_code_in_a_positive_covariate_is_refused(people, refused):
    people.assign(iq=[-9, *np.linspace(80, 120, N - 1).round()]).to_csv("x.csv", index=False)
    refused("'iq' holds -9 ", x="x.csv")


def test_a_few_remarks_are_no_covariate(people, read):
    people.assign(notes=["moved", "late", *[None] * (N - 2)]).to_csv("x.csv", index=False)
    assert list(read(x="x.csv").x) == ["age", "iq", "sex", "site"]


def test_the_totals_of_an_aseg_table_are_no_regions(read, write):
    header = "Measure:volume\tLeft-Caudate\tCSF\tlhCortexVol\tBrainSegVol-to-eTIV\tSurfaceHoles\n"
    rows = "".join(f"s{k}\t3{k}.5\t1{k}.5\t25{k}.1\t0.7{k}\t{k}\n" for k in range(4))
    assert read(y=write("aseg.txt", header + rows)).y_names == ["Left-Caudate", "CSF"]


@pytest.mark.parametrize("entry", ["maps", "maps/*_gm.npy", "maps/{id}_gm.npy"])
def test_a_folder_of_files_is_read_in_the_order_of_their_numbers(read, write, entry):
    write("maps/1_gm.json", "{}")
    write("maps/README.txt", "Grey matter")
    for row in range(12):
        np.save(f"maps/{row}_gm.npy", [row, 0.5])
    study = read(x=write("x.csv", "dose\n" + "".join(f"{k}.5\n" for k in range(12))), y=entry)
    assert study.ids == list(map(str, range(12)))
    np.testing.assert_array_equal(study.y.sum(1), study.x["dose"])


def test_evident_families_stay_together_unasked(people, read):
    families = [*(f"f{row // 2}" for row in range(N - 2)), None, None]
    people.assign(Family_ID=families).to_csv("x.csv", index=False)
    study = read(x="x.csv")
    assert "Family_ID" not in study.x and len(study.ids) == N
    assert study.groups[0] == study.groups[1] and len(set(study.groups)) == N // 2 + 1
    assert read(x="x.csv", x_exclude="Family_ID").groups is None
    with pytest.warns(UserWarning, match="data.groups=Family_ID"):
        assert read(x="x.csv", x_columns="age").groups is None
    people.assign(family=np.resize(["rose", "pea"], N)).to_csv("x.csv", index=False)
    assert read(x="x.csv").groups is None
