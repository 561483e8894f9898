"""Files of every released format open, and give the numbers that they gave when written."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plicca
from plicca.core.modelfile import FORMAT_VERSION
from tests.saved.make import examples, inputs, numbers, own_networks

HERE = Path(__file__).parent
FILES = sorted(path for path in HERE.glob("format-*/*") if path.suffix != ".npz")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_gives_its_numbers(path, device):
    data, (_, target) = inputs(), examples()[path.stem]
    model = plicca.load(path, device=device, modules=own_networks())
    with np.load(path.parent / "expected.npz") as expected:
        assert_allclose(numbers(model, data[target], data), expected[path.name], 1e-4, 1e-5)


def test_the_current_format_has_a_file_of_each_kind():
    assert {path.stem for path in FILES if path.parent.name == f"format-{FORMAT_VERSION}"} == set(
        examples()
    )
