from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def read(path):
    return pd.read_csv(path, dtype={"id": str}).set_index("id")


def test_apply_matches_columns_by_name_and_takes_either_side(train, command, study):
    people, thickness = study
    train("out=run", "data.confounds=[site]", "model.n_components=1")
    people[5:9].iloc[:, ::-1].to_csv("new.csv", index=False)
    thickness[5:9].iloc[::-1, ::-1].to_csv("new_y.csv")
    assert command("apply", "run", "data.x=new.csv", "data.y=new_y.csv").status == 0
    assert command("apply", "run/model.safetensors", "data.x=new.csv").status == 0
    expected = read("run/scores.csv").loc[["005", "006", "007", "008"]]
    np.testing.assert_allclose(read("run/applied.csv").sort_index(), expected)
    np.testing.assert_allclose(read("run/applied-2.csv"), expected[["x_score_1"]])
    assert "data.x" in command("apply", "run", "data.y=new_y.csv").refusal()

    train("out=plain", "data.x_columns=[age,iq,hand]", "model.penalty=0", "model.whiten=false")
    assert command("apply", "plain", "data.y=new_y.csv", "out=y.csv").status == 0
    scores = read("y.csv")
    np.testing.assert_allclose(
        scores, read("plain/scores.csv").loc[scores.index, ["y_score_1", "y_score_2"]]
    )


def test_bad_arguments_to_apply_and_traverse(train, command):
    train("out=run", "model.n_components=1")
    Path("cut.safetensors").write_bytes(Path("run/model.safetensors").read_bytes()[:100])
    for arguments, expected in [
        (["apply", "run"], "data.x=FILE"),
        (["apply", "run", "data.x=people.csv", "out=people.csv"], "exists"),
        (["apply", "run", "data.x=thickness.csv"], "'age'"),
        (["traverse"], "one run's folder"),
        (["traverse", "run", "mode=2"], "from 1 to 1"),
        (["traverse", "run", "step=[1]"], "Did you mean 'steps='?"),
        (["traverse", "run", "out=picture.doc"], ".png"),
        (["traverse", "cut.safetensors"], "truncated"),
        (["gather", "absent"], "no run"),
        (["gather", "run", "out=people.csv"], "exists"),
    ]:
        assert expected in command(*arguments).refusal()


def test_nothing_in_a_runs_folder_is_instantiated(train, command):
    train("out=run", "model.n_components=1")
    Path("run/config.yaml").write_text("_target_: os.mkdir\n_args_: [ran]\n")
    record = Path("run/run.json")
    record.write_text(record.read_text().replace("plicca.SparseCCA", "os.mkdir"))
    assert command("traverse", "run").status == 0
    assert command("apply", "run", "data.x=people.csv").status == 0
    assert command("gather", "run").status == 0
    assert not Path("ran").exists()


def test_a_sweep_is_gathered_and_resumed(train, command):
    sweep = ["model.n_components=1,2", "--multirun", "model.penalty=0.1"]
    assert train(*sweep).status == 0
    assert train(*sweep).out.count("nothing was changed") == 2
    (folder,) = Path("runs").iterdir()
    assert command("gather", folder).status == command("gather", folder).status == 0
    table = pd.read_csv(folder / "gathered.csv")
    assert table["model.n_components"].tolist() == [1, 2] and "model.penalty" not in table
    assert (table["correlations_1"] > 0.7).all() and table["selected"].str.contains("age").all()


def test_a_failing_job_does_not_stop_a_sweep(train, command):
    done = train("-m", "model.n_components=0,1", "out=sweep")
    assert done.status == 1 and "Job 0 failed: n_components must be" in done.err
    assert command("gather", "sweep").status == 0
    table = pd.read_csv("sweep/gathered.csv")
    assert table["status"].tolist() == ["failed", "finished"]
    assert table["error"][0].startswith("n_components must be")
    assert train("-m", "model.n_components=2,1", "out=sweep").status == 0
    assert command("gather", "sweep").status == 0
    assert pd.read_csv("sweep/gathered.csv")["status"].tolist() == ["finished"] * 2


@pytest.mark.parametrize(
    ("launcher", "n_cells"),
    [
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], [3, 4]),
        (["hydra/launcher=submitit_local"], [3]),
    ],
    ids=["joblib", "submitit"],
)
def test_launchers_give_each_job_a_folder(command, launcher, n_cells):
    np.save("curves.npy", np.random.default_rng(0).normal(size=(60, 12)).cumsum(1))
    sweep = ["model=continuous_graph", f"model.n_cells={','.join(map(str, n_cells))}"]
    done = command("train", "--multirun", *launcher, *sweep, "data.y=curves.npy", "out=é,1")
    assert done.status == 0, done.err
    assert command("gather", "é,1").status == 0
    table = pd.read_csv("é,1/gathered.csv")
    assert table["n_nodes"].tolist() == n_cells
    for job in range(len(n_cells)):
        assert Path("é,1", str(job), "report.html").exists()


def test_a_copy_of_a_runs_config_repeats_the_run(train, command):
    train("out=run", "seed=5")
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/again.yaml").write_bytes(Path("run/config.yaml").read_bytes())
    assert command("train", "--config-dir", "mine", "experiment=again", "out=again").status == 0
    assert Path("again/scores.csv").read_text() == Path("run/scores.csv").read_text()


@pytest.mark.filterwarnings("always")
def test_apply_warns_once_of_a_new_site(train, command, study):
    assert train("data.confounds=[site]", "out=run").status == 0
    study[0].assign(site="new").to_csv("later.csv", index=False)
    done = command("apply", "run", "data.x=later.csv", "data.y=thickness.csv")
    assert done.status == 0 and done.err.count("fit never saw") == 1
