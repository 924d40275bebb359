import os
from pathlib import Path

import pytest
from hypothesis import settings
from loopback import Server

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

REPO = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """Every test has an empty lab of its own, and no key or server of the developer's."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "MLFLOW_", "PROMPTLAB_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PROMPTLAB_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not ours to ship."""
    folder = REPO.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture
def server(monkeypatch):
    """A loopback server that both SDKs are pointed at."""
    with Server() as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running
