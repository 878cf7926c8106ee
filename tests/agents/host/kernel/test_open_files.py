import os
import subprocess

import psutil
import pytest

from drmon_agents.host.kernel import open_files
from drmon_agents.host.kernel.open_files import OpenFiles


@pytest.fixture
def kept(monkeypatch):
    monkeypatch.setattr(open_files, "SWEEP_EVERY", 0)
    monkeypatch.setattr(open_files, "MAX_FILES", 500)
    files = OpenFiles()
    files.enable()
    yield files
    files.sweep()
    files.sweep()


def held():
    return psutil.Process().num_fds()


def test_each_read_is_current_and_an_unread_file_is_closed(kept):
    before = held()
    readings = {kept.read("/proc/self/io") for _ in range(3)}
    assert len(readings) == 3 and held() == before + 1
    kept.sweep()
    kept.read("/proc/self/io")
    kept.sweep()
    assert held() == before + 1
    kept.sweep()
    assert held() == before


def test_a_process_that_has_gone_is_gone(kept):
    before = held()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert kept.read(f"/proc/{child.pid}/stat")
    with pytest.raises(FileNotFoundError):
        kept.read(f"/proc/{child.pid}/stat")
    assert held() == before


def test_an_ordinary_file_is_read_whole_and_not_kept(kept, tmp_path):
    for text in (b"short", bytes(50_000)):
        (tmp_path / "new").write_bytes(text)
        os.rename(tmp_path / "new", tmp_path / "file")
        assert kept.read(str(tmp_path / "file")) == text


def test_files_beyond_the_capacity_are_still_read(kept):
    before = held()
    assert all(kept.read(f"/proc{'/' * n}self/stat") for n in range(1, 600))
    assert held() == before + 500
