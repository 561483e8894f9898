import json
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import yaml

import plicca
from plicca.runs.folder import OUTPUTS


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def assert_only_known_outputs(folder):
    assert {path.name for path in Path(folder).iterdir()} <= {*OUTPUTS, "run.json", ".lock"}


def test_a_study_goes_from_files_to_a_full_folder(command, study, device):
    done = command(
        "train",
        *["model=vae", "data.x=people.csv", "data.y=thickness.csv", "data.x_id=ID", "data.y_id=ID"],
        *["data.x_columns=[age,iq]", "data.confounds=[site]", "data.groups=family"],
        *["data.missing=[-9999]", "out=runs/study", "model.max_steps=5", "model.cv=2"],
        *("model.n_components=1", f"device={device}"),
    )
    assert done.status == 0, done.err
    folder = Path("runs/study")
    for name in ("scores.csv", "weights.csv", "report.html", "figures/traversal.png"):
        assert (folder / name).stat().st_size
    assert_only_known_outputs(folder)
    found = metrics(folder)
    assert (found["n_subjects"], found["selected"], found["missing"]) == (60, ["age"], {"iq": 1})
    assert found["correlations"][0] > 0.7 and found["linear_correlations"][0] > 0.7
    assert found["p_values"][0] < 0.01
    assert "held-out r" in done.out and "iq 1" in done.out and "Training" in done.err

    model = plicca.load(folder)
    assert model.cv_correlations_.tolist() == found["correlations"]
    assert b"runs/study" not in (folder / "model.safetensors").read_bytes()
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert config["model"].keys() == {"_target_", *model.get_params()}
    checkpoint = next(folder.glob("checkpoints/*.ckpt"))
    assert command("traverse", checkpoint).status == 0
    assert (folder / "traversal.png").read_bytes().startswith(b"\x89PNG")
    assert command("apply", folder, "data.x=people.csv", "data.y=thickness.csv").status == 0
    assert np.isfinite(pd.read_csv(folder / "applied.csv")["log_density"]).all()


def test_a_run_gives_what_python_gives(train, study, device):
    people, thickness = study
    assert (
        train("out=run", "data.x_columns=[age,iq,hand]", "model.penalty=0.01", "seed=3").status == 0
    )
    scores = pd.read_csv("run/scores.csv", dtype={"id": str}).set_index("id")
    X = people.set_index("ID").loc[scores.index, ["age", "iq", "hand"]].replace(-9999, np.nan)
    model = plicca.SparseCCA(penalty=0.01, random_state=3, device=device)
    expected = model.fit_transform(X, thickness.loc[scores.index])
    np.testing.assert_allclose(scores, np.hstack(expected), atol=1e-8)
    np.testing.assert_allclose(metrics("run")["correlations"], model.cv_correlations_, atol=1e-8)
    reopened = plicca.load("run").transform(X, thickness.iloc[:, ::-1])
    np.testing.assert_allclose(scores, np.hstack(reopened), atol=1e-8)
    weights = pd.read_csv("run/weights.csv")
    assert weights["column"].tolist() == ["age", "iq", "hand", "hand"]
    np.testing.assert_allclose(weights[["weight_1", "weight_2"]], model.x_weights_, atol=1e-8)
    loadings = pd.read_csv("run/maps/loadings.csv", index_col=0)
    assert loadings.index.tolist() == thickness.columns.tolist()
    np.testing.assert_allclose(loadings["mode_1"], model.y_loadings_[:, 0], atol=1e-8)


def test_inference_reaches_the_files_and_the_table(train):
    asked = ["n_permutations=99", "n_resamples=5", "learning_curve=[0.5,1.0]"]
    done = train("out=run", "data.blocks=site", *(f"inference.{key}" for key in asked))
    found = metrics("run")
    assert found["p_values"][0] == 0.01 and found["selection_frequency"]["age"] == 1
    assert pd.read_csv("run/modes.csv")["p_value"].tolist() == found["p_values"]
    assert pd.read_csv("run/learning_curve.csv")["n_training"].tolist() == [24, 48]
    age = pd.read_csv("run/weights.csv").iloc[0]
    assert 0 < age["weight_low_1"] <= age["weight_high_1"]
    assert "p-value" in done.out and "age 100%" in done.out
    assert Path("run/maps/loadings_thresholded.csv").exists()


def test_an_empty_model_is_a_result(command, quick):
    done = command("train", *quick, "model.penalty=100", "out=run")
    assert done.status == 0 and "Selected 0 of 2" in done.out
    assert metrics("run")["correlations"] == [0, 0] and Path("run/report.html").exists()
    assert "no mode" in command("traverse", "run").refusal()


def test_volumes_come_back_as_volumes(train, command, study):
    people, _ = study
    affine, mask = np.diag([2.0, 2, 3, 1]), np.zeros((4, 5, 3), np.uint8)
    mask[1:, 1:4] = 1
    nibabel.save(nibabel.Nifti1Image(mask, affine), "mask.nii")
    rng = np.random.default_rng(0)
    for name, age in zip(people["ID"], people["age"], strict=True):
        volume = rng.normal(age / 10, 1, mask.shape).astype(np.float32)
        nibabel.save(nibabel.Nifti1Image(volume, affine), f"sub-{name}.nii")
    done = train("data.y=sub-{id}.nii", "data.mask=mask.nii", "model.n_components=1", "out=run")
    assert done.status == 0, done.err
    loadings = nibabel.load(next(Path("run/maps").glob("loadings*.nii")))
    np.testing.assert_array_equal(loadings.affine, affine)
    np.testing.assert_array_equal(loadings.get_fdata().squeeze() > 0, mask)
    assert command("traverse", "run", "steps=[2]", "out=volume.svg").status == 0
    assert "Slice (mm)" in Path("volume.svg").read_text()


def test_time_series_become_connectivity_in_the_run_and_in_apply(train, command, study):
    people, _ = study
    series = np.random.default_rng(0).normal(size=(len(people), 80, 3))
    series[..., 1] += (people[["age"]].to_numpy() - 40) / 15 * series[..., 0]
    np.savez("series.npz", series=series, ID=people["ID"].to_numpy(str))
    files = ["data.x=people.csv", "data.y=series.npz"]
    done = train(
        *files, "data.y_id=ID", "model=riemannian_cca", "connectivity.window=40", "out=run"
    )
    assert done.status == 0, done.err
    frames = np.load("run/maps/traversal_mode_1.npy")
    assert frames.shape == (5, 2, 3, 3) and np.linalg.eigvalsh(frames).min() > 0
    assert command("apply", "run", *files, "out=new.csv").status == 0
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv("run/scores.csv"), atol=1e-6)


def test_simulated_surfaces_have_test_figures(command, undrawn, device):
    small = ["n=60", "n_test=30", "n_covariates=12", "frequency=3"]
    done = command(
        *("train", "experiment=cortex", "model=sparse_cca", "model.n_latents=10", "out=run"),
        *(f"simulation.{key}" for key in small),
        *("reducer.n_components=20", "reducer.cache=null", f"device={device}"),
        *("inference.n_permutations=0", "inference.n_resamples=0"),
    )
    assert done.status == 0, done.err
    found = metrics("run")
    assert (found["n_subjects"], found["n_test"], len(found["test_correlations"])) == (60, 30, 3)
    assert plicca.load("run").reducer.n_components == 20 and "test-set r" in done.out


def test_fragments_are_completed_and_new_ones_predicted(command, undrawn, device):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"child": np.repeat(np.arange(40), 3)})
    visits["age"] = np.repeat(rng.integers(8, 13, 40), 3) + np.tile([0, 1, 2], 40)
    visits["bmd"] = visits["age"] / 10 + np.repeat(rng.normal(size=40), 3) + rng.normal(0, 0.1, 120)
    visits.to_csv("visits.csv", index=False)
    visits[:3].to_csv("first.csv", index=False)
    columns = ["data.y_id=child", "data.times=age", "data.value=bmd", f"device={device}"]
    done = command("train", "model=completion", "data.y=visits.csv", *columns, "out=run")
    assert done.status == 0, done.err
    assert_only_known_outputs("run")
    covariance = pd.read_csv("run/maps/covariance.csv", index_col=0)
    np.testing.assert_allclose(covariance, plicca.load("run").covariance_)
    assert command("apply", "run", "data.y=first.csv", "out=new.csv").status == 0
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv("run/predictions.csv")[:7])
    assert "no modes" in command("traverse", "run").refusal()


def test_each_class_gets_its_own_graph(command, undrawn, device):
    curves = np.random.default_rng(0).normal(size=(80, 3, 4))
    curves[:40, 1] += 2 * curves[:40, 0]
    curves[40:, 2] += 2 * curves[40:, 0]
    np.savez("eeg.npz", erp=curves, group=np.repeat(["ill", "well"], 40), names=["Fz", "Cz", "Pz"])
    done = command(
        *("train", "model=functional_glasso", "model.n_edges=1", "data.y=eeg.npz", "data.key=erp"),
        *("data.labels=group", "data.nodes=names", "out=run", f"device={device}"),
    )
    assert done.status == 0, done.err
    assert_only_known_outputs("run")
    edges = pd.read_csv("run/edges.csv", index_col="graph")[["first", "second"]]
    assert edges.loc[["ill", "well"]].to_numpy().tolist() == [["Fz", "Cz"], ["Fz", "Pz"]]
    pairs = pd.read_csv("run/weights.csv", index_col="graph").query("selected")
    assert pairs[["first", "second"]].equals(edges)
    assert set(pd.read_csv("run/scores.csv")["graph"]) == {"ill", "well"}
    well = metrics("run")["graphs"][1]
    assert well["graph"] == "well" and plicca.load(Path("run", well["file"])).adjacency_[0, 2]


@pytest.mark.parametrize("name", ["a=1, b", "Zürich (2024)", "it's [x]", "1e3"])
def test_awkward_paths_work_in_every_command(train, command, name):
    Path(name).mkdir()
    Path("people.csv").rename(f"{name}/p=1,é.csv")
    x = f"data.x={name}/p=1,é.csv"
    assert train(x, f"out={name}").status == 0
    assert command("apply", name, x, f"out={name}/new, 1.csv").status == 0
    assert command("gather", name).status == 0
    assert Path(name, "new, 1.csv").exists() and Path(name, "gathered.csv").exists()


def test_names_stay_text(train, study):
    people, _ = study
    people.rename(columns={"age": "=SUM(A1)", "iq": "[red]QI é"}).to_csv("people.csv", index=False)
    done = train("data.x_columns=[=SUM(A1),[red]QI é]", "model.penalty=0", "out=run")
    assert "[red]QI é" in done.out
    assert Path("run/weights.csv").read_text().splitlines()[1].startswith("'=SUM(A1),'=SUM(A1)")


@pytest.mark.filterwarnings("always")
def test_a_warning_is_shown_once_and_kept(train, monkeypatch):
    fit = plicca.SparseCCA.fit

    def fit_and_warn(*given):
        for gap in (0.1, 2e-5):
            warnings.warn(f"It stopped {gap} short.", stacklevel=1)
        return fit(*given)

    monkeypatch.setattr(plicca.SparseCCA, "fit", fit_and_warn)
    assert train("out=run").err == "Warning: It stopped 0.1 short.\n"
    assert metrics("run")["warnings"] == ["It stopped 0.1 short."]
