import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device on which to run the estimators")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def strict_device(device):
    """The device to test on, while any tensor made without a device is unusable."""
    with torch.device("meta"):
        yield device


@pytest.fixture(scope="session")
def real_data():
    """Gives the folder of a real data set, and skips the test where it is absent."""

    def folder(name):
        default = Path(__file__).parent.parent / "shared" / "data"
        path = Path(os.environ.get("PLICCA_DATA", default)) / name
        if not path.is_dir():
            pytest.skip(f"the data set {name} is not under PLICCA_DATA")
        return path.resolve()

    return folder
