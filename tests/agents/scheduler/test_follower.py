import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon_agents.scheduler.follower import CHUNK, Cursor, Follower


class Log:
    """A file, and a follower that can be restarted from its saved cursor."""

    def __init__(self, folder):
        self.path = folder / "accounting"
        self.old = folder / "accounting.0"
        self.follower = Follower(self.path, None)

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def read(self):
        lines = []
        while more := self.follower.read():
            lines += more
        return lines

    def restart(self):
        self.follower.close()
        self.follower = Follower(self.path, Cursor.decode(self.follower.cursor.encode()))

    def close(self):
        self.follower.close()


@pytest.fixture
def log(tmp_path):
    with contextlib.closing(Log(tmp_path)) as log:
        yield log


@pytest.fixture
def begun(log):
    """One line has been read, and another waits."""
    log.append(b"history\n")
    assert log.read() == []
    log.append(b"read\n")
    assert log.read() == [b"read"]
    log.append(b"unread\n")
    return log


def test_a_first_start_skips_history_but_not_the_line_being_written(log):
    log.append(b"old\n" * CHUNK + b"ha")
    assert log.read() == []
    log.append(b"lf\n")
    assert log.read() == [b"half"]


def test_a_file_that_appears_later_is_read_from_its_start(log):
    assert log.read() == []
    log.restart()
    log.append(b"first\n")
    assert log.read() == [b"first"]


def test_a_file_that_was_rotated_and_deleted_is_finished(begun):
    begun.path.unlink()
    begun.append(b"a new file, longer than the old one\n")
    assert begun.read() == [b"unread", b"a new file, longer than the old one"]


def test_a_file_that_was_trimmed_is_not_replayed(begun):
    begun.restart()
    begun.path.write_bytes(b"read\nunread\n")
    assert begun.read() == [b"unread"]


def test_a_file_that_was_out_of_reach_is_not_replayed(begun, tmp_path):
    begun.restart()
    begun.path.rename(tmp_path / "away")
    assert begun.read() == []
    (tmp_path / "away").rename(begun.path)
    assert begun.read() == [b"unread"]


def test_truncation_with_no_copy_is_reported(begun, caplog):
    begun.path.write_bytes(b"as long as what was there before\n")
    assert begun.read() == [b"as long as what was there before"]
    assert "are lost" in caplog.text


def test_a_backlog_comes_in_parts_and_a_huge_line_blocks_nothing(log):
    log.read()
    lines = [b"%d" % n for n in range(100_000)] + [b"x" * 3 * CHUNK, b"last"]
    log.append(b"\n".join(lines) + b"\n")
    first = log.follower.read()
    assert 0 < len(first) < 100_000
    assert first + log.read() == lines


ROUND = st.tuples(
    st.integers(0, 3), st.sampled_from(["", "rename", "copy"]), st.integers(0, 3), st.booleans()
)


@given(st.lists(st.tuples(ROUND, st.integers(0, 6)), max_size=8))
def test_each_line_is_read_once_whatever_happens_between_reads(rounds):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Log(Path(folder))) as log:
        written, seen = [], log.read()

        def write(count):
            for _ in range(count):
                written.append(b"line %d" % len(written))
                log.append(written[-1] + b"\n")

        write(1)
        seen += log.read()
        for (before, rotation, after, restart), cut in rounds:
            write(before)
            if rotation == "rename":
                log.path.rename(log.old)
            elif rotation == "copy":
                shutil.copy(log.path, log.old)
                log.path.write_bytes(b"")
            write(after)
            if restart:
                log.restart()
            written.append(b"line %d" % len(written))
            log.append(written[-1][:cut])
            seen += log.read()
            log.append(written[-1][cut:] + b"\n")
            seen += log.read()
        assert seen == written
