import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from plicca.core.arrays import as_numpy, as_tensor, like, require_finite
from plicca.core.device import resolve_device
from plicca.core.errors import InputError, suggestion
from plicca.core.files import atomic
from plicca.core.progress import progress
from plicca.core.random import draw_seed, make_rng, normal
from plicca.core.settings import check_choice, check_number

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "value",
    [
        [1, np.nan],
        np.array([np.nan, 1])[::-1],
        np.array([1, np.nan], dtype=">f4"),
        np.ma.array([1, 5], mask=[False, True]),
        pd.Series([1, None], dtype="Int64"),
        torch.tensor([1, np.nan], requires_grad=True),
        np.broadcast_to([1, np.nan], (2,)),
    ],
)
def test_every_container_gives_the_same_tensor(value, strict_device):
    tensor = as_tensor(value, "y", torch.device(strict_device))
    assert tensor.dtype == torch.float64
    np.testing.assert_array_equal(as_numpy(tensor), [1, np.nan])


@pytest.mark.parametrize(
    "value", [[[1], [1, 2]], ["a"], [1j], torch.tensor([1j]), pd.DataFrame({"a": ["x"]})]
)
def test_what_is_not_real_numbers_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"^y must"):
        as_tensor(value, "y", CPU)


def test_results_are_copies_of_the_kind_that_came_in():
    tensor = torch.ones(2)
    as_numpy(tensor)[0] = 5
    assert tensor[0] == 1
    assert isinstance(like(tensor, [1]), np.ndarray)
    assert isinstance(like(tensor, tensor), torch.Tensor)


def test_the_first_bad_value_is_named_by_its_place():
    values = torch.zeros(3, 2, 2)
    values[1, 0, 1] = torch.nan
    with pytest.raises(InputError, match="NaN at row 1, position 0, 1"):
        require_finite(values, "y")
    require_finite(values, "y", allow_nan=True)
    values[2, 0, 0], values[2, 1, 1] = torch.inf, -torch.inf
    with pytest.raises(InputError, match=r"infinity at row 2, position 0, 0 \(2 such"):
        require_finite(values, "y", allow_nan=True)
    require_finite(torch.full((4,), 3e38), "a sum that overflows")


def test_devices():
    assert resolve_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert resolve_device("mps") == resolve_device(CPU) == CPU
    for wrong in ("gpu", None, "cuda:99"):
        with pytest.raises(InputError, match="device"):
            resolve_device(wrong)


@pytest.mark.parametrize("value", [-1, 1.5, True, "3", None, np.nan, np.inf, 11])
def test_wrong_numbers_are_refused(value):
    with pytest.raises(InputError, match="n must be a whole number from 0 to 10 or 'auto'"):
        check_number("n", value, maximum=10, integer=True, also=["auto"])


def test_right_settings_pass_and_typos_get_the_nearest_name():
    for value in (0, np.int32(10), "auto"):
        check_number("n", value, maximum=10, integer=True, also=["auto"])
    check_choice("manifold", "spd", ["spd", "sphere"])
    with pytest.raises(InputError, match="Did you mean 'sphere'"):
        check_choice("manifold", "Spere", ["spd", "sphere"])
    assert suggestion("zzz", ["spd"]) == ""


def test_one_seed_gives_one_stream_and_touches_no_global(strict_device):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    model = torch.zeros(1, device=strict_device)
    assert torch.equal(normal(make_rng(3), (2, 2), model), normal(make_rng(3), (2, 2), model))
    assert len({draw_seed(make_rng(np.random.RandomState(1))) for _ in range(2)}) == 1
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])
    for wrong in (-1, "seed", 0.5):
        with pytest.raises(InputError, match="random_state"):
            make_rng(wrong)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "new" / "a.nii.gz"
    with atomic(path) as partial:
        assert partial.name.endswith("a.nii.gz")
        partial.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_goes_to_standard_error_if_asked_for(capsys, verbose):
    with progress("Fitting", 3, verbose) as advance:
        advance()
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("100%" in printed.err) == verbose


def test_the_package_and_its_readers_import_nothing_heavy():
    heavy = {"torch", "lightning", "hydra", "matplotlib", "nibabel", "duckdb", "scipy", "PIL"}
    code = f"import sys, plicca, plicca.io; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
