import inspect
import re
from pathlib import Path

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.utils import get_class
from hypothesis import given
from hypothesis import strategies as st

import plicca
from plicca.runs.folder import flatten
from plicca.runs.inputs import SIMULATIONS
from plicca.runs.overrides import for_hydra
from plicca.runs.settings import own_defaults
from plicca.runs.usage import CONFIGS, choices

DOCS = Path(__file__).parents[2] / "docs"


def parameters(section, function):
    return {
        f"{section}.{name}"
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
    }


def test_the_docs_list_every_key_and_no_other():
    keys = {"model", "experiment", *flatten(own_defaults())} | parameters(
        "data", plicca.io.DataSettings
    )
    keys |= parameters("connectivity", plicca.connectivity)
    for reducer in (plicca.SurfaceBasis, plicca.RiemannianFPCA):
        keys |= parameters("reducer", reducer)
    for name in SIMULATIONS:
        keys |= parameters("simulation", getattr(plicca.datasets, f"make_{name}"))
    for name in choices("model"):
        target = yaml.safe_load((CONFIGS / "model" / f"{name}.yaml").read_text())["_target_"]
        keys |= parameters("model", get_class(target))
    first_cells = re.findall(r"^\| (`.*?) \|", (DOCS / "config.md").read_text(), re.MULTILINE)
    assert set(re.findall("`(.*?)`", " ".join(first_cells))) == keys


def test_the_docs_name_every_experiment_and_its_data():
    for name in choices("experiment"):
        assert f"`{name}`" in (DOCS / "runs.md").read_text()
        config = (CONFIGS / "experiment" / f"{name}.yaml").read_text()
        for dataset in re.findall(r"\$\{dataset:(.*?)\}", config):
            assert f"## {dataset}" in (DOCS / "data.md").read_text()


@pytest.mark.parametrize(
    ("experiment", "folder", "shape"),
    [
        ("abide", "abide-thickness", (1035, 148)),
        ("abide_inference", "abide-thickness", (1034, 148)),
        ("abide_connectivity", "abide-nyu-timeseries", (172, 3, 111, 111)),
        ("sudmex", "sudmex-caudate-vertices", (138, 6940)),
        ("dti", "dti-tracts", (382, 55)),
        ("bone_density", "bone-density", (423,)),
        ("strawberry", "strawberry-purees", (983, 235)),
        ("eeg", "eeg-alcohol-erp", (98, 64, 64)),
    ],
)
def test_experiments_read_their_data(real_data, command, monkeypatch, experiment, folder, shape):
    monkeypatch.setenv("PLICCA_DATA", str(real_data(folder).parent))
    seen = []

    def stop(data):
        seen.append(data)
        raise KeyboardInterrupt

    monkeypatch.setattr("plicca.runs.job.digest", stop)
    assert command("train", f"experiment={experiment}").status == 130
    values = seen[0].y if hasattr(seen[0], "y") else seen[0].values
    assert len(seen[0].ids) == shape[0]
    assert len(shape) == 1 or values.shape == shape


@given(st.text("ab1.é=, ()'\"\\{}:[]", min_size=1).filter(lambda text: text[0] not in "['\""))
def test_a_path_survives_hydras_grammar(path):
    for sweeping in (False, True):
        (override,) = OverridesParser.create().parse_overrides([for_hydra(f"out={path}", sweeping)])
        assert override.value() == path
