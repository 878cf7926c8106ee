import pytest

from tests.harness.htcondor.recordings import Replay


@pytest.fixture
def pool(tmp_path, monkeypatch):
    return Replay(tmp_path, monkeypatch)
