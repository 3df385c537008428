import time

import pytest

from tests.helpers.file_server import FileServer
from tests.helpers.support import ge2ae


@pytest.fixture
def settled_files(monkeypatch):
    """Set the cache's clock a minute ahead, since a file that has only just been written is not cached."""
    monkeypatch.setattr("ge2ae.data.cache.time_ns", lambda: time.time_ns() + 60 * 10**9)


@pytest.fixture
def check(tmp_path_factory, capsys):
    """A call of `ge2ae check` that gives its status and all that it printed."""

    def run(root, task="knn", *flags):
        status = ge2ae("check", root, "--task", task, "--out", tmp_path_factory.mktemp("sheet") / "a.png", *flags)
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache of datasets."""
    monkeypatch.setenv("GE2AE_DATA", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def host(home, monkeypatch):
    """A file server, with an empty cache of datasets and no pause before a retry."""
    monkeypatch.setattr("ge2ae.data.sources.download.PAUSES", (0, 0))
    with FileServer() as server:
        yield server
