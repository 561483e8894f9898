from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from plicca.runs.cli import main

N_SUBJECTS = 60


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def refusal(self):
        """The message of a failure, which has to be one line."""
        assert self.status == 1
        assert len(self.err.splitlines()) == 1, self.err
        return self.err


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `plicca ...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)

    def run(*arguments):
        capfd.readouterr()
        return Outcome(main([str(argument) for argument in arguments]), *capfd.readouterr())

    return run


@pytest.fixture
def study(tmp_path):
    """Writes people.csv and thickness.csv, whose first regions follow age, in different orders."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "ID": [f"{row:03d}" for row in range(N_SUBJECTS)],
            "age": rng.normal(40, 10, N_SUBJECTS),
            "iq": rng.normal(100, 15, N_SUBJECTS),
            "hand": rng.choice(["left", "right"], N_SUBJECTS),
            "site": np.resize(["a", "b", "c"], N_SUBJECTS),
            "family": np.arange(N_SUBJECTS) // 2,
        }
    )
    values = rng.normal(2.5, 0.1, (N_SUBJECTS, 5))
    values[:, :2] -= 0.02 * (people[["age"]].to_numpy() - 40)
    thickness = pd.DataFrame(values, people["ID"], [f"region{k}" for k in "ABCDE"])
    people.loc[3, "iq"] = -9999
    people.to_csv(tmp_path / "people.csv", index=False)
    thickness.iloc[::-1].to_csv(tmp_path / "thickness.csv")
    return people, thickness


@pytest.fixture
def quick(study, device):
    """The arguments of a quick linear run on `study`."""
    return [
        "model=sparse_cca",
        "data.x=people.csv",
        "data.y=thickness.csv",
        "data.x_columns=[age,iq]",
        "data.x_exclude=[family]",
        "data.missing=[-9999]",
        "inference.n_permutations=0",
        "inference.n_resamples=0",
        "verbose=false",
        f"device={device}",
    ]


@pytest.fixture
def undrawn(monkeypatch):
    """Skips the figures and the report, which take most of a small run's time."""
    monkeypatch.setattr("plicca.runs.pictures.write_figures", lambda *_: None)
    monkeypatch.setattr("plicca.report.write_report", lambda *_: None)


@pytest.fixture
def train(command, quick, undrawn):
    """Runs the quick linear model with further arguments."""
    return lambda *arguments: command("train", *quick, *arguments)
