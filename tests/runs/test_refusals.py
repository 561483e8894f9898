import errno
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import plicca


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("model.n_component=1", "Did you mean 'n_components'?"),
        ("data.x_colums=[age]", "Did you mean 'x_columns'?"),
        ("inference.n_permutation=9", "Did you mean 'inference.n_permutations'?"),
        ("+inference.n_permutation=9", "Did you mean 'inference.n_permutations'?"),
        ("~seed", "seed"),
        ("experimnt=rings", "Did you mean 'experiment'?"),
        ("experiment=ring", "Did you mean 'rings'?"),
        ("model=sparse", "Did you mean 'sparse_cca'?"),
        ("data.x_columns=[agee]", "Did you mean 'age'?"),
        ("rings", "experiment=rings"),
        ("model=riemannian_cca", "model.manifold=euclidean"),
        ("data.y=absent.csv", "absent.csv"),
        ("data.y=null", "data.y=FILE"),
        ("data.missing=[]", "data.missing"),
        ("model.n_components=0", "n_components must be"),
        ("model.random_state=null", "random_state"),
        ("seed=1,2", "--multirun"),
        ("inference.n_resamples=1", "inference.n_resamples must be"),
        ("model.reducer=surface", "data.mesh"),
        ("out=people.csv", "people.csv"),
        ("--multirn", "--multirun"),
        ("--config-path=run", "no option"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(train, argument, expected):
    before = set(Path().iterdir())
    assert expected in train("out=run", argument).refusal()
    assert set(Path().iterdir()) == before


def test_what_the_model_refuses_is_one_line_also_with_progress_shown(train, study):
    study[0][:6].to_csv("people.csv", index=False)
    assert "too few" in train("out=run", "verbose=true").refusal()
    assert not Path("run").exists()


def test_an_absent_data_set_is_named(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PLICCA_DATA", str(tmp_path))
    message = command("train", "experiment=abide").refusal()
    assert "abide-thickness" in message and "PLICCA_DATA" in message


def test_a_mistyped_command_suggests_the_nearest(command):
    assert "Did you mean 'traverse'?" in command("travers").refusal()


def test_a_refusal_after_the_fit_blocks_no_corrected_command(train, monkeypatch):
    test = ["out=run", "inference.n_permutations=99", "data.blocks=ID"]
    assert "inference.n_permutations=0" in train(*test).refusal()
    with monkeypatch.context() as patch:
        patch.setattr(plicca.SparseCCA, "fit", None)
        assert train(*test, "inference.n_permutations=0", "out=run").status == 0
    assert train(*test, "out=other").status == 1
    assert train(*test, "out=other", "data.blocks=site", "model.n_components=1").status == 0
    assert plicca.load("other").n_components == 1


def test_a_full_disk_leaves_earlier_results_whole(train, monkeypatch):
    def full(table, path, **_):
        Path(path).write_text("id,x_sc")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("pandas.DataFrame.to_csv", full)
        assert "disk is full" in train("out=run").refusal()
    assert not [*Path("run").glob("*.csv"), *Path("run").glob(".partial*")]
    assert plicca.load("run").selected_[0]
    assert train("out=run").status == 0 and Path("run/scores.csv").exists()


def test_too_little_memory_is_said_plainly(train, monkeypatch):
    monkeypatch.setattr(plicca.SparseCCA, "fit", lambda *_: torch.empty(2**58, device="cpu"))
    assert "too little memory" in train("out=run").refusal()
    assert not Path("run").exists()


def test_a_fault_of_the_program_keeps_its_traceback(train, monkeypatch):
    monkeypatch.setattr(plicca.SparseCCA, "fit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("out=run")


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from plicca.runs.cli import main; main(['--help']); main(['train', '-h']); "
        "assert not {'torch', 'numpy', 'pandas', 'hydra', 'rich'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "traverse" in done.stdout and "abide_inference" in done.stdout


def test_a_graph_of_nodes_asks_for_several_curves(command, study):
    done = command("train", "model=functional_glasso", "data.y=thickness.csv")
    assert "data.shape=[NODES,TIMES]" in done.refusal()
