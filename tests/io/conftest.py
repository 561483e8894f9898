import re

import pytest

from plicca.core.errors import InputError
from plicca.io import DataSettings, read_study


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text into the working folder, which is a new one, and gives the file's name."""
    monkeypatch.chdir(tmp_path)

    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return write


@pytest.fixture
def read(write):
    return lambda layout=None, **given: read_study(DataSettings(**given), layout)


@pytest.fixture
def refused(write):
    """Checks that reading stops with one line that matches `cause`."""

    def refused(cause, layout=None, reader=read_study, **given):
        with pytest.raises(InputError) as caught:
            reader(DataSettings(**given), layout)
        assert re.search(cause, str(caught.value)), caught.value
        assert "\n" not in str(caught.value)

    return refused
