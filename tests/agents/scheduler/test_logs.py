import contextlib

from drmon_agents.scheduler import follower
from drmon_agents.scheduler.logs import LogReader
from drmon_agents.scheduler.protocol import Log
from tests.harness.saved_state import Disk


async def test_earlier_logs_are_read_first_and_cursors_are_saved(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(follower, "CHUNK", 4)
    seen, disk = [], Disk()
    first, second = (Log(tmp_path / name, lambda text: [int(text)]) for name in "ab")

    def commit(records):
        seen.extend(records)
        disk.commit()

    async def run_the_agent():
        with contextlib.closing(LogReader([first, second], disk.restart(), commit)) as logs:
            await logs.catch_up()

    second.path.write_text("0\n")
    await run_the_agent()
    first.path.write_text("1\n2\nx\n3\n4\n")
    second.path.write_text("0\n5\n6\n7\n8")
    await run_the_agent()
    await run_the_agent()
    assert seen == [1, 2, 3, 4, 5, 6, 7]
    assert caplog.text.count("skipped 1 line(s)") == 1
