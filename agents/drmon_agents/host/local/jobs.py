"""Tracks this host's local jobs. They have no scheduler, so the host agent reports their state."""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import PAGE, TICKS_PER_SECOND
from drmon_agents.host.local.protocol import ENDINGS_FOLDER, Announcement, Ending
from drmon_agents.host.local.server import Caller
from drmon_agents.host.meters.measure import close, measure
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.peaks import in_whole_mebibytes, is_explained
from drmon_agents.host.meters.ranks import RankTracker
from drmon_agents.host.meters.saved_meters import SavedMeters
from drmon_agents.host.meters.usage import last_usage_of, signal_name, usage_of
from drmon_agents.host.node import Selector, Task, user_name
from drmon_agents.host.processes.counters import Totals
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.membership import Membership
from drmon_agents.host.processes.table import ProcessTable
from drmon_schemas.codec import decode
from drmon_schemas.enums import JobState, Original, Role, Scope, SubState, Total
from drmon_schemas.jobs import LOCAL_PREFIX, MASTER_TASK, JobTemplate, TaskUsage
from drmon_schemas.reports import (
    Accounting,
    AttemptEnd,
    JobChanged,
    JobGone,
    JobReport,
    Report,
    TaskEnded,
)
from drmon_schemas.resources import SlotInfo

log = logging.getLogger(__name__)

QUEUE = "local"
MAX_JOBS_PER_USER = 1000
#: How many ended jobs are remembered, so that a repeated message starts no second job.
MAX_ENDED = 1000
#: A wrapper in another pid namespace is taken for dead after this many seconds without a message.
MAX_SILENCE = 60.0


class LocalJob(Struct, kw_only=True):
    """Saved in the outbox, so the field names must not change."""

    report: JobReport
    meter: Meter
    pid: int
    uid: int


class LocalJobs:
    def __init__(
        self,
        machine_name: str,
        state_dir: Path,
        table: ProcessTable,
        saved: SavedState,
        commit: Callable[[list[Report]], None],
        on_start: Callable[[], None],
        rebooted: bool,
        rank_exits: ExitWatcher,
    ) -> None:
        self._name, self._table, self._commit = machine_name, table, commit
        self._on_start = on_start
        self._saved_meters = SavedMeters(saved, "local/", LocalJob, lambda job: job.meter)
        self.jobs = self._saved_meters.entries
        wholes = (job.meter for job in self.jobs.values())
        self._ranks = RankTracker(
            machine_name, saved, "local", wholes, rank_exits, rebooted=rebooted
        )
        if rebooted:
            for job in self.jobs.values():
                job.meter.forget_processes()
        self._endings = state_dir / ENDINGS_FOLDER
        with contextlib.suppress(OSError):
            self._endings.mkdir(mode=0o700)
        #: By key. A job that ended with no last message is kept, in case that is only late.
        self._ended: dict[str, LocalJob | None] = {}
        self._last_message = {} if rebooted else dict.fromkeys(self.jobs, time.monotonic())
        self._updated = False

    def save(self, records: list[Report], *, everything: bool = False) -> None:
        self._saved_meters.save(everything=everything)
        self._ranks.save(everything=everything)
        self._commit(records)

    def resend(self) -> None:
        """Reports the running jobs again, for a daemon whose store may be younger than they are."""
        self.save([JobChanged(job.report) for job in self.jobs.values()])

    def usage(self) -> list[TaskUsage]:
        meters = [_as_whole_job(job.meter) for job in self.jobs.values()]
        usages = [usage_of(meter, self._name) for meter in meters]
        return usages + self._ranks.usage(zip(meters, usages, strict=True))

    def job_of_pid(self) -> dict[int, str]:
        return {pid: job.report.job_id for job in self.jobs.values() for pid in job.meter.pids()}

    def receive(self, caller: Caller, message: Announcement) -> None:
        # The key includes the caller, so that no message can name another caller's job.
        key = hashlib.sha256(f"{caller.uid} {caller.pid} {message.nonce}".encode()).hexdigest()[:12]
        records: list[Report] = []
        if key in self._ended:
            if (gone := self._ended[key]) and message.ending:
                self._ended[key] = None
                usage = self._last_usage(gone, message.ending, measured=False)
                self.save([_accounting(gone.report, usage, message.ending)])
            return
        if key not in self.jobs or message.ending:
            self._table.refresh()
        if key not in self.jobs:
            self.jobs[key] = self._admit(key, caller, message)
            records.append(JobChanged(self.jobs[key].report))
            self._on_start()
        job = self.jobs[key]
        job.meter.membership.helper_pid = message.helper_pid
        self._last_message[key] = time.monotonic()
        if message.ending:
            measure(job.meter, self._table)
            # The wrapper waits for the answer, so it can still be read after the command's end.
            measured = bool(job.meter.gauges and job.meter.membership.find_keeper(self._table))
            usage = self._last_usage(job, message.ending, measured=measured)
            records += [*self._ends(job, usage), _accounting(job.report, usage, message.ending)]
            self._retire(key, None)
        if records:
            self.save(records)

    def update(self) -> None:
        """Measures each job. The process table must just have been refreshed."""
        # A wrapper writes its ending before it exits. So with the processes read first, the ending
        # of any wrapper that they lack is there to be collected.
        if self.jobs:
            self._table.snapshot()
        self._collect_endings()
        now, records, changed = time.time(), list[Report](), False
        for key, job in list(self.jobs.items()):
            if self._is_alive(key, job):
                job.meter.last_seen = now
                records += self._ranks.update(job.meter, self._table, now)
                gauges = job.meter.gauges
                stopped = gauges and 0 < gauges.processes == gauges.stopped
                state = JobState.SUSPENDED if stopped else JobState.RUNNING
                if state != job.report.job_state:
                    job.report, changed = replace(job.report, job_state=state), True
                    records.append(JobChanged(job.report))
                continue
            finish = now if self._updated else job.meter.last_seen
            close(job.meter, self._table)
            usage = last_usage_of(_as_whole_job(job.meter), self._name, finish)
            gone = JobGone(
                job_id=job.report.job_id,
                annotation="drmon run ended without reporting the command's exit status",
                finish_time=usage.finish_time,
            )
            records += [*self._ends(job, usage), gone]
            self._retire(key, job)
        self._updated = True
        self.save(records, everything=changed)

    def _ends(self, job: LocalJob, last: TaskUsage) -> list[Report]:
        return [*self._ranks.end(job.meter, last, self._table), TaskEnded(last)]

    def _is_alive(self, key: str, job: LocalJob) -> bool:
        if job.meter.membership.keeper:
            return measure(job.meter, self._table)
        if key not in self._last_message:
            return False
        if not job.pid:
            return time.monotonic() - self._last_message[key] < MAX_SILENCE
        return self._table.hides(job.pid)

    def _admit(self, key: str, caller: Caller, message: Announcement) -> LocalJob:
        own = [job for job in self.jobs.values() if job.uid == caller.uid]
        if len(own) >= MAX_JOBS_PER_USER:
            raise ValueError(f"it has {MAX_JOBS_PER_USER} local jobs already")
        wrapper = self._table.processes.get(caller.pid)
        # The caller may have gone while its message waited, and left its pid to another.
        if wrapper and (
            wrapper.credentials.effective_uid != caller.uid or wrapper.start > message.start_ticks
        ):
            wrapper = None
        keeper = (wrapper.pid, wrapper.start) if wrapper else None
        if keeper and any(job.meter.membership.keeper == keeper for job in own):
            raise ValueError("its process has a local job already")
        start, before = min(message.start_time, time.time()), message.before
        task = Task(
            job_id=f"{LOCAL_PREFIX}{key}@{self._name}",
            task_id=MASTER_TASK,
            role=Role.MASTER,
            owner=caller.user,
            start_time=start,
            selector=Selector(keeper_pid=caller.pid),
        )
        meter = Meter(
            task=task,
            membership=Membership(gid=None, since=message.start_ticks, keeper=keeper),
            keeper_base=Totals(
                round(before.cpu_time * TICKS_PER_SECOND),
                before.read_bytes or 0,
                before.written_bytes or 0,
            ),
            last_seen=time.time(),
        )
        meter.begin(self._table)
        report = self._report(task, message)
        return LocalJob(report=report, meter=meter, pid=caller.pid, uid=caller.uid)

    def _report(self, task: Task, message: Announcement) -> JobReport:
        return JobReport(
            job_id=task.job_id,
            job_name=message.name,
            job_owner=task.owner,
            job_state=JobState.RUNNING,
            queue_name=QUEUE,
            slots=1,
            allocated_machines=[SlotInfo(self._name, 1)],
            submission_machine=self._name,
            submission_time=task.start_time,
            dispatch_time=task.start_time,
            start_time=task.start_time,
            original=Original.KNOWN,
            current=JobTemplate(
                job_name=message.name,
                remote_command=message.command,
                args=message.args,
                working_directory=message.working_directory,
                queue_name=QUEUE,
                min_slots=1,
                max_slots=1,
            ),
        )

    def _last_usage(self, job: LocalJob, ending: Ending, *, measured: bool) -> TaskUsage:
        meter = job.meter
        if measured:
            meter.peak_memory = max(meter.peak_memory, self._without_files(meter, ending))
            meter.ceiling = meter.ceiling and max(meter.ceiling, meter.peak_memory)
        else:
            meter.ceiling = None
        finish = min(ending.finish_time, time.time())
        usage = last_usage_of(_as_whole_job(meter), self._name, finish)
        return _with_wrappers_totals(usage, ending, lost=measured and meter.lost_seconds > 0)

    def _without_files(self, meter: Meter, ending: Ending) -> int:
        """The wrapper's peak is the kernel's high-water mark, which includes mapped files."""
        mark, totals, vmstat = ending.peak_memory or 0, meter.processes.totals, self._table.vmstat
        huge = vmstat.huge_bytes - self._table.vmstat_before(meter.membership.since).huge_bytes
        if not meter.io_known or not is_explained(mark, 0, totals.faults, huge, closely=True):
            return 0
        return min(mark, totals.faults * PAGE + huge) - totals.fetched - totals.dirtied

    def _retire(self, key: str, unreported: LocalJob | None) -> None:
        del self.jobs[key]
        self._last_message.pop(key, None)
        self._ended[key] = unreported
        if len(self._ended) > MAX_ENDED:
            del self._ended[next(iter(self._ended))]

    def _collect_endings(self) -> None:
        """Only the agent's own user and root can write here, so a file's owner is its caller."""
        try:
            names = os.listdir(self._endings)
        except OSError:
            return
        for path in [self._endings / name for name in sorted(names) if "0" <= name[0] <= "9"]:
            try:
                uid = path.stat().st_uid
                caller = Caller(int(path.name.partition("-")[0]), uid, user_name(uid))
                self.receive(caller, decode(path.read_bytes(), Announcement))
            except (OSError, ValueError) as error:
                log.warning("dropped %s: %s", path, error)
            with contextlib.suppress(OSError):
                path.unlink()


def _as_whole_job(meter: Meter) -> Meter:
    """A local job has one task, so the job's bounds are that task's."""
    meter.job_peak, meter.job_ceiling = meter.peak_memory, in_whole_mebibytes(meter.ceiling)
    return meter


def _with_wrappers_totals(measured: TaskUsage, ending: Ending, *, lost: bool) -> TaskUsage:
    """Takes the larger of the agent's and the wrapper's figure for each total.

    The agent lacks the use after its last reading, and the wrapper that of unreaped processes.
    `lost`: the agent has seen a process go that the wrapper did not wait for.
    """
    used = ending.used
    supplied = {
        Total.CPU_TIME: used.cpu_time,
        Total.READ_BYTES: used.read_bytes,
        Total.WRITTEN_BYTES: used.written_bytes,
    }
    floors = [name for name in measured.floors or () if lost or supplied.get(Total(name)) is None]
    return replace(
        measured,
        cpu_time=max(measured.cpu_time or 0.0, used.cpu_time),
        read_bytes=_larger(measured.read_bytes, used.read_bytes),
        written_bytes=_larger(measured.written_bytes, used.written_bytes),
        floors=tuple(floors),
        exit_status=ending.exit_status,
        terminating_signal=signal_name(ending.signal) if ending.signal else None,
    )


def _accounting(job: JobReport, usage: TaskUsage, ending: Ending) -> Accounting:
    if signal := usage.terminating_signal:
        end = AttemptEnd(final=True, terminating_signal=signal, cause=SubState.SIGNALLED)
    else:
        cause = SubState.START_FAILED if ending.failure else None
        status, why = ending.exit_status, ending.failure
        end = AttemptEnd(final=True, exit_status=status, cause=cause, annotation=why)
    return Accounting(
        job_id=job.job_id,
        scope=Scope.TASK,
        task_id=usage.task_id,
        role=usage.role,
        machine_name=usage.machine_name,
        start_time=usage.start_time,
        finish_time=usage.finish_time,
        cpu_time=usage.cpu_time,
        peak_memory=usage.peak_memory,
        read_bytes=usage.read_bytes,
        written_bytes=usage.written_bytes,
        floors=usage.floors or (),
        end=end,
        job=job,
    )


def _larger(*figures: int | None) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)
