import numpy as np
import pandas as pd
import pytest

from plicca.io import DataSettings, read_curves, read_table


def test_abide(real_data, read, refused):
    folder = real_data("abide-thickness")
    files = {
        "x": folder / "Phenotypic_V1_0b_preprocessed1.csv",
        "y": [folder / f"{side}.aparc.a2009s_table_thickness.tsv" for side in ("lh", "rh")],
        "x_columns": ["FIQ", "AGE_AT_SCAN", "anat_*", "func_*", "ADOS_*"],
    }
    refused(r"'FIQ' holds -9999.*data\.missing", **files)
    study = read(**files, missing=[-9999], confounds="SITE_ID")
    assert [name for name, _ in study.dropped] == ["no_filename"] * 77
    people = pd.read_csv(files["x"], na_values=[-9999], index_col="FILE_ID").loc[study.ids]
    np.testing.assert_array_equal(study.x.FIQ, people.FIQ)
    sides = [pd.read_csv(path, sep="\t", index_col=0).loc[study.ids] for path in files["y"]]
    np.testing.assert_allclose(study.y, np.hstack([side.iloc[:, :74] for side in sides]))
    with pytest.warns(UserWarning, match="CURRENT_MED_STATUS"):
        assert len(read_table(files["x"])) == 1112


@pytest.mark.parametrize(
    ("x", "y", "width"), [("fou", "pix", 240), ("mor", "fou", 76), ("pix", "mor", 6)]
)
def test_mfeat_keeps_its_label_out_of_y(real_data, read, x, y, width):
    paths = [real_data("mfeat") / f"mfeat-{name}.csv" for name in (x, y)]
    study = read(x=paths[0], y=paths[1], x_exclude="0.1")
    np.testing.assert_allclose(study.y, pd.read_csv(paths[1]).iloc[:, :width])


def test_arrays_with_ids(real_data, read):
    folder = real_data("abide-nyu-timeseries")
    study = read(x=folder / "phenotype_NYU.csv", y=folder / "timeseries.npz", x_columns="SEX")
    assert (study.y.shape, len(study.dropped)) == ((172, 176, 111), 12)
    folder = real_data("sudmex-caudate-vertices")
    study = read(x=folder / "participants.csv", y=folder / "caudate_thickness.npz", x_columns="age")
    assert (study.y.shape, study.missing) == ((138, 6940), {"age": 2})
    folder = real_data("dti-tracts")
    files = {"x": folder / "covariates.csv", "y": folder / "profiles.npz"}
    study = read(**files, key="cca", groups="ID", incomplete="drop")
    assert (study.y.shape, len(set(study.groups))) == ((376, 93), 142)


def test_several_x_tables(real_data, read):
    folder = real_data("nutrimouse")
    study = read(x=[folder / "gene.csv", folder / "diet.csv"], y=folder / "lipid.csv")
    assert (study.x.shape, study.y.shape, study.x.diet.nunique()) == ((40, 121), (40, 21), 5)


def test_curves(real_data):
    def curves(folder, name, **given):
        return read_curves(DataSettings(y=real_data(folder) / name, **given))

    spectra = curves("strawberry-purees", "MIR_Fruit_purees.csv", labels="target")
    assert (spectra.values.shape, spectra.times[-1]) == ((983, 235), 1802.564)
    bones = curves("bone-density", "spnbmd.csv", times="age", value="spnbmd")
    assert (len(bones.ids), len(bones.long[0])) == (423, 1003)
    eeg = curves("eeg-alcohol-erp", "erp.npz", labels="group", nodes="channels", times="time_s")
    assert (eeg.values.shape, (eeg.labels == "control").sum()) == ((98, 64, 64), 36)
    assert np.isnan(curves("dti-tracts", "profiles.npz", key="rcst").values).sum() == 738
