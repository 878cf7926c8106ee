"""The least that a new batch system's poll needs. The manual offers it as a model.

The made-up command `toyq` prints a line for each job, ended ones included:
`ID OWNER HOST START END STATUS`, with `-` for what has not happened yet.
"""

import os
import time

import pytest

from drmon_agents.delivery.saved_state import json_codec
from drmon_agents.scheduler.commands import Commands
from drmon_agents.scheduler.protocol import PollError, Snapshot
from drmon_agents.scheduler.tracker import JobTracker
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.enums import JobState, Role, Scope
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport
from drmon_schemas.resources import SlotInfo
from drmon_schemas.wording import Wording
from tests.harness.daemon.bench import Bench
from tests.harness.reports import T0
from tests.harness.saved_state import Disk


def parse(text):
    rows = [[None if word == "-" else word for word in line.split()] for line in text.splitlines()]
    if any(len(row) != 6 for row in rows):
        raise PollError("toyq printed a line that is not a job")
    return rows


class ToyScheduler:
    logs, directives, wording = (), None, Wording()

    def __init__(self, settings, saved):
        self._commands = Commands(settings.command_timeout)
        self._ends_sent = saved.table("toy-end:", json_codec(float))

    async def poll(self, unwatched):
        snapshot, ends = Snapshot(time=time.time()), {}
        for job_id, owner, host, start, end, status in await self._commands.parse(parse, "toyq"):
            job = JobReport(
                job_id=job_id,
                job_owner=owner,
                job_state=JobState.RUNNING if start else JobState.QUEUED,
                dispatch_time=start and float(start),
                allocated_machines=[SlotInfo(host, 1)] if start else [],
            )
            if not end:
                snapshot.jobs[job_id] = job
                continue
            ends[job_id] = float(end)
            if self._ends_sent.get(job_id) != ends[job_id]:
                snapshot.records.append(ending(job, ends[job_id], int(status)))
        self._ends_sent.replace(ends)
        return snapshot


def ending(job, finish_time, exit_status):
    return Accounting(
        job_id=job.job_id,
        scope=Scope.ATTEMPT,
        task_id="main",
        role=Role.MASTER,
        dispatch_time=job.dispatch_time,
        finish_time=finish_time,
        end=AttemptEnd(final=True, exit_status=exit_status),
        job=job,
    )


async def test_jobs_wait_run_and_end_once_though_the_agent_restarts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    daemon, disk = Bench(), Disk()

    async def start_agent_and_poll(line):
        (tmp_path / "toyq").write_text(f"#!/bin/sh\necho {line}\n")
        (tmp_path / "toyq").chmod(0o755)
        saved = disk.restart()
        snapshot = await ToyScheduler(SchedulerSettings(), saved).poll(())
        daemon.send(*JobTracker(saved).records_for(snapshot, snapshot.time, listing=True))
        disk.commit()
        return len(snapshot.records)

    await start_agent_and_poll("1 ann - - - -")
    await start_agent_and_poll(f"1 ann node1 {T0} - -")
    assert [await start_agent_and_poll(f"1 ann node1 {T0} {T0 + 9} 3") for _ in "ab"] == [1, 0]
    assert daemon.events() == ["NEW_STATE QUEUED", "NEW_STATE RUNNING", "NEW_STATE FAILED"]
    assert (daemon.job().exit_status, daemon.job().wallclock_time) == (3, 9)
    with pytest.raises(PollError):
        await start_agent_and_poll("1 ann")
