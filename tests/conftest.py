import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from web import Web

from edge_daemon import Detector
from edge_daemon.lab.timing.process import Daemon

for name in [name for name in os.environ if name.startswith("EDGE_DAEMON_")]:
    del os.environ[name]
os.environ |= {"EDGE_DAEMON_CONFIG": os.devnull, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def folder(monkeypatch):
    """Short enough for a socket's path. Commands keep their state in it, and never meet an installed service."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("EDGE_DAEMON_STATE_DIR", f"{name}/state")
        yield Path(name)


@pytest.fixture
def start(folder):
    """Starts daemons that are stopped when the test ends. The first holds the state that commands use."""
    with ExitStack() as stack:
        yield lambda name="", **settings: stack.enter_context(Daemon(folder / name, **settings))


@pytest.fixture(scope="module")
def daemon():
    with tempfile.TemporaryDirectory() as name, Daemon(Path(name)) as running:
        yield running


@pytest.fixture(scope="module")
def detector():
    with Detector(in_memory=True) as library:
        yield library


@pytest.fixture
def serve(folder):
    """Starts web processes on the state that commands use, and stops them when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Web(*arguments, **options))
