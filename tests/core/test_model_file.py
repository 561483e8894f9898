import json
import pathlib
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from safetensors.torch import save_file
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import plicca
from plicca.core.errors import InputError
from plicca.core.estimator import Estimator
from plicca.core.modelfile import CHECKPOINT_KEY, describe
from plicca.core.state import Saved


class Box(Estimator):
    def __init__(self, device="cpu"):
        self.device = device

    def fit(self, content):
        self._forget_fit()
        self.content_ = content
        return self


@dataclass
class Part(Saved):
    weights: torch.Tensor


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder, while model files may hold this module's classes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(Saved.classes, "Box", Box)
        patch.setitem(Saved.classes, "Part", Part)
        yield tmp_path_factory.mktemp("models")


def reloaded(content, folder, **options):
    Box().fit(content).save(folder / "box.safetensors")
    return plicca.load(folder / "box.safetensors", **{"device": "cpu", **options}).content_


def same(a, b):
    if isinstance(a, torch.Tensor):
        return isinstance(b, torch.Tensor) and same(a.numpy(), b.numpy())
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if isinstance(a, dict):
        return isinstance(b, dict) and same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b)


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        plicca.load(path, **options)
    assert "\n" not in str(caught.value)
    assert path.name in str(caught.value)
    return str(caught.value)


def write_tree(folder, tree, tensors=None, version=1):
    header = json.dumps({"format_version": version, "model": tree})
    save_file(tensors or {}, folder / "made.safetensors", metadata={"plicca": header})
    return folder / "made.safetensors"


def boxed(tree):
    return {"class": "Box", "fields": {"content_": tree}}


arrays = hnp.arrays(
    st.sampled_from([bool, np.int32, np.int64, np.float32, np.float64]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
contents = st.recursive(
    plain | arrays | arrays.map(torch.from_numpy),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.sampled_from(["class", "tensor"]), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(contents)
def test_any_state_comes_back_exactly(folder, content):
    assert same(content, reloaded(content, folder))


def test_views_labels_and_helpers_come_back(folder):
    grid = np.arange(12.0).reshape(3, 4)
    content = [grid.T[::-1], grid.astype(">f4"), pd.Index(["âge", "=A1"]), Part(torch.eye(2).T)]
    view, swapped, labels, part = reloaded(content, folder)
    np.testing.assert_array_equal(view, grid.T[::-1])
    np.testing.assert_array_equal(swapped, grid)
    assert labels.tolist() == ["âge", "=A1"]
    assert torch.equal(part.weights, torch.eye(2))


def test_loading_makes_no_tensor_without_a_device(folder, strict_device):
    weights = torch.ones(2, device=strict_device)
    assert reloaded(weights, folder, device=strict_device).device == weights.device


def test_every_estimator_within_gets_the_device(folder):
    content = {"inner": [Box(device="cuda:7").fit(1)]}
    assert reloaded(content, folder)["inner"][0].device == "cpu"


def test_a_pipeline_comes_back_without_its_cache_folder(folder):
    values = np.random.default_rng(0).normal(size=(9, 4))
    pipeline = make_pipeline(StandardScaler(), PCA(2)).fit(values).set_params(memory=str(folder))
    loaded = reloaded(pipeline, folder)
    np.testing.assert_array_equal(loaded.transform(values), pipeline.transform(values))
    assert loaded.memory is None


def test_own_networks_are_handed_back_as_copies(folder):
    network, blank = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    before = blank.weight.clone()
    loaded = reloaded(network, folder, modules={"content": blank})
    assert torch.equal(loaded.weight, network.weight)
    assert torch.equal(blank.weight, before)
    assert not loaded.training
    assert "modules={'content'" in refusal(folder / "box.safetensors")
    wrong = {"content": torch.nn.Linear(4, 2)}
    assert "not the saved network" in refusal(folder / "box.safetensors", modules=wrong)


def test_an_unfitted_model_is_not_saved_and_a_refit_forgets(folder):
    with pytest.raises(NotFittedError):
        Box().save(folder / "unfitted.safetensors")
    model = Box().fit(1)
    model._stale_ = 2
    assert not hasattr(model.fit(3), "_stale_")


def test_a_folder_gives_its_model_or_else_its_last_checkpoint(folder, tmp_path):
    assert "neither" in refusal(tmp_path)
    assert "no file" in refusal(tmp_path / "absent")
    (tmp_path / "checkpoints").mkdir()
    for name in ("step-01", "step-02", ".partial-step-03"):
        torch.save(
            {CHECKPOINT_KEY: describe(Box().fit(name))}, tmp_path / f"checkpoints/{name}.ckpt"
        )
    assert plicca.load(tmp_path).content_ == "step-02"
    Box().fit("final").save(tmp_path / "model.safetensors")
    assert plicca.load(tmp_path).content_ == "final"


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("ending", [".safetensors", ".ckpt"])
@settings(max_examples=100)
@given(place=st.floats(0, 1, exclude_max=True), change=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_gives_the_same_model(folder, ending, place, change):
    content = {"penalty": 0.125, "weights": np.linspace(1, 2, 40), "names": ["age", "iq"]}
    path = folder / f"damaged{ending}"
    if ending == ".ckpt":
        torch.save({CHECKPOINT_KEY: describe(Box().fit(content))}, path)
    else:
        Box().fit(content).save(path)
    stored = bytearray(path.read_bytes())
    index = int(place * len(stored))
    stored[index] ^= change
    path.write_bytes(stored if change else stored[:index])
    try:
        assert same(plicca.load(path).content_, content)
    except InputError as error:
        assert "\n" not in str(error)


words = st.sampled_from(
    ["class", "fields", "tensor", "array", "labels", "shape", "tuple", "dict", "float", "0", "Box"]
) | st.sampled_from(["handed_back", "weights", "PCA", "__class__", "__dict__", "a\nb", "load"])
trees = st.recursive(
    words | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=100)
@given(trees)
def test_any_header_gives_a_model_or_one_line(folder, tree):
    path = write_tree(folder, boxed(tree), {"0": torch.ones(2)})
    try:
        assert isinstance(plicca.load(path), Box)
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("name", ["os.system", "Path", "load", "InputError", "io", "__loader__"])
def test_only_known_classes_are_built(folder, name):
    assert "none of plicca's" in refusal(write_tree(folder, {"class": name, "fields": {}}))


def test_files_of_other_kinds_say_what_they_are(folder):
    assert "upgrade" in refusal(write_tree(folder, boxed(1), version=2))
    assert "no estimator" in refusal(write_tree(folder, [1]))
    save_file({"a": torch.ones(1)}, folder / "other.safetensors")
    assert "did not write" in refusal(folder / "other.safetensors")
    torch.save({"state_dict": {}}, folder / "other.ckpt")
    assert "did not write" in refusal(folder / "other.ckpt")


def test_a_checkpoint_runs_no_code(folder):
    class Toucher:
        def __reduce__(self):
            return pathlib.Path.touch, (folder / "touched",)

    for zipped in (True, False):
        path = folder / "code.ckpt"
        torch.save({CHECKPOINT_KEY: Toucher()}, path, _use_new_zipfile_serialization=zipped)
        assert "more than tensors" in refusal(path)
    assert not (folder / "touched").exists()


def test_a_small_file_cannot_claim_much_memory(folder):
    twice = boxed([{"tensor": "0"}, {"tensor": "0"}])
    assert "damaged" in refusal(write_tree(folder, twice, {"0": torch.ones(2)}))

    header = json.dumps({"format_version": 1, "model": boxed({"tensor": "0"})})
    torch.save({CHECKPOINT_KEY: (header, {"0": torch.ones(1).expand(10**12)})}, folder / "a.ckpt")
    assert "claims more" in refusal(folder / "a.ckpt")

    torch.save({CHECKPOINT_KEY: (header, {"0": torch.zeros(10**5)})}, folder / "b.ckpt")
    with (
        zipfile.ZipFile(folder / "b.ckpt") as stored,
        zipfile.ZipFile(folder / "c.ckpt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in stored.namelist():
            packed.writestr(name, stored.read(name))
    refusal(folder / "c.ckpt")
