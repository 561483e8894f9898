import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plicca
from plicca.runs.folder import RunFolder

# Dies by SIGKILL when the third checkpoint is written but not yet in its place.
KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from plicca.runs.cli import main

replace = pathlib.Path.replace

def replace_or_die(partial, target):
    if target.name == "step-000050.ckpt":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, target)

pathlib.Path.replace = replace_or_die
main(sys.argv[1:])
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_result(train, quick, monkeypatch):
    from plicca.neural.module import ConditionalModule

    neural = ["model=vae", "model.max_steps=50", "model.cv=2", "model.noise=0.3"]
    neural += ["model.regression_weight=10", "model.learning_rate=1e-4"]
    neural += ["inference.linear_reference=false"]
    line = [sys.executable, "-c", KILLED_WHILE_WRITING, "train", *quick, *neural, "out=killed"]
    assert subprocess.run(line, timeout=600).returncode == -signal.SIGKILL
    assert list(Path("killed/checkpoints").glob(".partial-*"))
    assert plicca.load("killed").selected_[0]

    steps, step = [], ConditionalModule.training_step
    monkeypatch.setattr(
        ConditionalModule, "training_step", lambda *given: steps.append(1) or step(*given)
    )
    assert train(*neural, "out=killed").status == 0
    assert len(steps) == 25 and not list(Path("killed").rglob(".partial-*"))
    assert train(*neural, "out=whole").status == 0
    for name in ("metrics.json", "scores.csv", "weights.csv"):
        assert Path("killed", name).read_text() == Path("whole", name).read_text()


def test_no_finished_stage_is_done_again(train, monkeypatch):
    asked = ["inference.n_permutations=99", "inference.n_resamples=3"]
    assert train(*asked, "out=whole").status == 0
    with monkeypatch.context() as patch:
        patch.setattr("plicca.runs.tables.scores", interrupt)
        stopped = train(*asked)
    assert stopped.status == 130 and "resumes" in stopped.err
    monkeypatch.setattr(plicca.SparseCCA, "fit", None)
    assert train(*asked).status == 0
    assert [path.name for path in Path("runs").iterdir()] == ["sparse_cca"]
    for name in ("metrics.json", "weights.csv"):
        assert Path("runs/sparse_cca", name).read_text() == Path("whole", name).read_text()


def test_a_damaged_stage_is_done_again(tmp_path):
    folder, values = RunFolder(tmp_path, {}, ""), np.arange(4.0)
    folder.stage("test", lambda: {"values": values})
    file = tmp_path / "stages" / "test.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert np.array_equal(folder.stage("test", lambda: {"values": values})["values"], values)


@pytest.mark.parametrize("finished", [True, False])
def test_other_settings_or_data_are_refused(train, study, monkeypatch, finished):
    with monkeypatch.context() as patch:
        if not finished:
            patch.setattr("plicca.runs.tables.scores", interrupt)
        train("out=run")
    before = contents("run")
    assert "model.n_components=2, not 1" in train("out=run", "model.n_components=1").refusal()
    _, thickness = study
    thickness.iloc[0, 0] += 0.01
    thickness.iloc[::-1].to_csv("thickness.csv")
    assert "other data" in train("out=run").refusal()
    assert contents("run") == before


def test_a_finished_run_is_shown_again_and_not_changed(train):
    first = train("out=run")
    before = contents("run")
    again = train("out=run", "title=Another title")
    assert again.status == 0 and again.out.endswith(first.out) and contents("run") == before


def test_runs_without_out_get_a_folder_each(train):
    assert train().status == train().status == 0
    assert sorted(path.parent.name for path in Path("runs").glob("*/metrics.json")) == [
        "sparse_cca",
        "sparse_cca-2",
    ]


def test_two_runs_at_once_never_share_a_folder(train):
    first = RunFolder.first_free(Path("runs/same"), {}, "data")
    with first.writing():
        second = RunFolder.first_free(Path("runs/same"), {}, "data")
        with second.writing():
            assert (first.path.name, second.path.name) == ("same", "same-2")
            assert "Another run is writing" in train("out=runs/same").refusal()
    assert json.loads(Path("runs/same/run.json").read_text())["status"] == "finished"


def test_the_users_own_files_are_left_alone(train):
    Path("mine").mkdir()
    Path("mine/log.txt").write_text("mine")
    assert train("out=mine", "model.n_components=0").status == 1
    Path("mine/scores.csv").write_text("mine")
    assert "scores.csv" in train("out=mine").refusal()
    assert list(contents("mine").values()) == [b"mine", b"mine"]
