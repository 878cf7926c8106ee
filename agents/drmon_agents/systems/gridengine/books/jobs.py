"""Gathers each job's lines, which lie apart in the file, into one `PastJob`."""

from collections import deque

from msgspec.structs import replace

from drmon_agents.systems.gridengine.endings import FINAL, to_records
from drmon_agents.systems.gridengine.jobs.attempts import plan_of_line
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_schemas.enums import Scope, Total
from drmon_schemas.history import PastJob
from drmon_schemas.reports import Accounting, JobGone, TasksCancelled
from drmon_schemas.resources import SlotInfo

#: A job with more attempts is sent in parts.
MAX_ATTEMPTS = 50
#: An attempt with more slave tasks is sent as their sum, so that it fits in a message.
MAX_TASKS = 500
#: Seconds. Requeueing sets a job's submission time to that moment, so a line that was submitted
#: this much later is of another job, which has reused the number.
_REUSE = 86400.0
#: No line says which defaults and consumables the cell had at the time.
_UNKNOWN_DEFAULTS = Defaults()

_Key = tuple[str, str | None]


def key_of(line: AccountingLine) -> _Key:
    return line.job_id, line.owner


class JobLines:
    """One job's attempts so far, oldest first."""

    def __init__(self) -> None:
        #: Each is the master's line, and its slaves' lines.
        self.attempts: list[tuple[AccountingLine, list[AccountingLine]]] = []
        #: The lines of the attempt whose master's line is still to come.
        self.slaves: list[AccountingLine] = []
        #: The time in the file of the latest line.
        self.clock = 0.0

    def add_late(self, slave: AccountingLine) -> bool:
        """Adds a slave's line that comes after its master's. False if no attempt ran it."""
        for master, slaves in self.attempts:
            began, ended = master.start_time, master.finish_time
            if began and ended and began <= (slave.start_time or 0) < ended:
                slaves.append(slave)
                return True
        return False

    @property
    def is_dated(self) -> bool:
        return any(master.finish_time for master, _ in self.attempts)

    def to_job(self) -> PastJob:
        ends = to_records(master for master, _ in self.attempts)
        records: list[Accounting | JobGone | TasksCancelled] = []
        for (master, slaves), end in zip(self.attempts, ends, strict=True):
            assert end.job
            end.job = plan_of_line(master, {}, _UNKNOWN_DEFAULTS).apply(end.job)
            if not slaves:
                records.append(end)
                continue
            # Overlapping copies of a file repeat lines.
            tasks = list(to_records(dict.fromkeys(slaves)))
            hosts = dict.fromkeys(line.host for line in slaves if line.host != master.host)
            end.job.allocated_machines += [SlotInfo(host) for host in hosts if host]
            records += [*tasks, end] if len(tasks) <= MAX_TASKS else [_summed(end, tasks)]
        return PastJob(self.attempts[0][0].job_id, records)


def _summed(end: Accounting, tasks: list[Accounting]) -> Accounting:
    parts = [*tasks, end]
    exact = all(each.cpu_time is not None and not each.floors for each in parts)
    return replace(
        end,
        scope=Scope.ATTEMPT,
        cpu_time=sum(each.cpu_time or 0 for each in parts),
        peak_memory=max(each.peak_memory or 0 for each in parts) or None,
        floors=() if exact else (Total.CPU_TIME,),
    )


class Gatherer:
    """Takes lines in the file's order. `ended` has the jobs whose last line has come."""

    def __init__(self) -> None:
        self.ended: deque[JobLines] = deque()
        #: The numbers of the jobs that have had an attempt which was not their last.
        self.requeued: set[int] = set()
        self._open: dict[_Key, JobLines] = {}
        #: The parallel jobs in `ended`, which a slave's line may still follow.
        self._parallel: dict[_Key, JobLines] = {}

    def add(self, line: AccountingLine, clock: float) -> None:
        """`clock` is the time at this place in the file, since some lines have none."""
        key = key_of(line)
        if line.pe_task:
            self._add_slave(key, line)
            return
        job = self._open.pop(key, None) or JobLines()
        # A slave whose master's line was lost belongs to no later attempt.
        earliest = (line.start_time or 0) - _REUSE
        slaves = [each for each in job.slaves if (each.start_time or 0) >= earliest]
        if job.attempts and line.earliest_dispatch > job.clock + _REUSE:
            self.ended.append(job)
            job = JobLines()
        job.slaves, job.clock = [], clock
        if not any(line == master for master, _ in job.attempts):
            job.attempts.append((line, slaves))
        if line.failed not in FINAL and len(job.attempts) < MAX_ATTEMPTS:
            self._open[key] = job
            self.requeued.add(int(line.number))
            return
        self.ended.append(job)
        if line.parallel_environment:
            self._parallel[key] = job

    def _add_slave(self, key: _Key, line: AccountingLine) -> None:
        # After `qmod -rj`, a slave's line comes late and blank.
        if line.start_time is None:
            return
        job = self._parallel.get(key) or self._open.get(key)
        if not (job and job.add_late(line)):
            self._open.setdefault(key, JobLines()).slaves.append(line)

    def take(self, count: int) -> list[JobLines]:
        taken = [self.ended.popleft() for _ in range(min(count, len(self.ended)))]
        for job in taken:
            master = job.attempts[-1][0]
            if master.parallel_environment and self._parallel.get(key := key_of(master)) is job:
                del self._parallel[key]
        return taken

    def finish(self) -> None:
        """At the end of the files. A job with only slaves' lines still runs, and is left out."""
        self.ended.extend(job for job in self._open.values() if job.attempts)
        self._open.clear()
