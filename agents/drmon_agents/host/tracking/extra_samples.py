"""Schedules extra samples of single jobs between the regular ones, within a budget of CPU time.

A task must be seen running once for its exit to be read, so a start calls for a survey at once.
An exit has been read already by the watcher's thread, and so can wait. An extra sample updates
meters and records the ends of tasks, but sends no usage.
"""

import math
import time
from collections.abc import Callable, Iterable

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.node import Survey
from drmon_agents.host.processes.table import PidChanges
from drmon_agents.host.tracking.starts import StartWatcher

#: At the usual interval, extra samples get what the rest of the agent leaves of `SHARE` of a
#: core, and at least `MIN_SHARE`. Both grow in proportion at a shorter interval.
USUAL_INTERVAL, SHARE, MIN_SHARE = 10.0, 0.0014, 0.0003
#: The budget holds these seconds of CPU or, if more, the cost of this many start-ups of the agent.
MIN_CAPACITY, STARTUPS = 4.0, 10
#: Seconds between surveys while a task is starting. The wait doubles from the first to the last.
FIRST_WAIT, LAST_WAIT = 0.01, 5.0
#: Seconds from an exit to its extra sample, so that ranks which end together share one.
AFTER_EXIT = 0.05
#: Seconds: the age at which a young task with no cgroup is read for the second time.
SECOND_READING = 0.4
#: Seconds between checks for new processes, where no folder can be watched.
POLL_EVERY = 1.0


class ExtraSamples:
    def __init__(self, interval: float, proc: ProcFs, wake: Callable[[], None]) -> None:
        """`wake` is called when the next extra sample may be due sooner than it was."""
        self._interval, self._proc, self._wake = interval, proc, wake
        scale = max(1, USUAL_INTERVAL / interval)
        self.budget = TokenBucket(SHARE * scale, max(MIN_CAPACITY, STARTUPS * time.process_time()))
        self._max_regular_share = (SHARE - MIN_SHARE) * scale
        #: The agent's CPU time and the monotonic clock at the last `charge`.
        self._charged = time.process_time(), time.monotonic()
        #: When the next survey is due, and how long the wait for it is.
        self._survey_at, self._wait = math.inf, LAST_WAIT
        #: By job id: when its next extra sample is due.
        self._read_at: dict[str, float] = {}
        #: With no folder to watch: when to check for new processes, and the last check's state.
        self._poll_at = math.inf
        self._pid_state: PidState | None = None
        self.watcher = StartWatcher(self._on_start, self._can_survey)

    def on_exit(self, job_id: str) -> None:
        if not self.watcher.is_over_limit(job_id):
            at = time.monotonic() + AFTER_EXIT
            self._read_at[job_id] = min(at, self._read_at.get(job_id, at))
            self._wake()

    def due(self) -> float:
        """When the next extra sample is, on the monotonic clock."""
        survey = min(self._survey_at, self._poll_at) if self._can_survey() else math.inf
        # The last half of the budget is kept for the starts of tasks.
        if self.budget.left() <= self.budget.capacity / 2:
            return survey
        return min([survey, *self._read_at.values()])

    def begin_extra(self) -> tuple[set[str], bool]:
        """The jobs to read, and whether to survey first."""
        now, watcher = time.monotonic(), self.watcher
        if now >= self._poll_at:
            before, self._pid_state = self._pid_state, self._proc.pid_state()
            self._poll_at = now + POLL_EVERY
            if not PidChanges(before, self._pid_state, self._proc).none_started:
                self._survey_at = now
        jobs = {job_id for job_id, at in self._read_at.items() if at <= now + AFTER_EXIT}
        for job_id in jobs:
            del self._read_at[job_id]
        # Without a survey, a new step's use would be taken for a remainder of its job.
        may_have_started = bool(jobs and (watcher.pending or not watcher.has_folders))
        if survey := now >= self._survey_at or may_have_started:
            self._begin_survey()
        return jobs, survey

    def begin_regular(self) -> None:
        """A regular sample does the work of every extra one that is due."""
        self._read_at.clear()
        self._begin_survey()

    def plan(self, survey: Survey | None, meters: Iterable[Meter], tick: int) -> None:
        """Call this after each sample. `survey` is None on a host with no batch system."""
        now, watcher = time.monotonic(), self.watcher
        # A new folder may have gained an entry between the survey and the start of its watch.
        new_folder = survey is not None and watcher.watch(survey)
        if watcher.has_folders or not survey:
            self._poll_at = math.inf
        elif self._poll_at == math.inf:
            self._poll_at, self._pid_state = now + POLL_EVERY, self._proc.pid_state()
        starting = survey and survey.starting and not watcher.throttled
        awaited = starting or len(watcher.pending) > len(watcher.throttled)
        if self._survey_at == math.inf and (new_folder or (awaited and self._wait < LAST_WAIT)):
            self._wait = FIRST_WAIT if new_folder else self._wait * 2
            self._survey_at = now + self._wait
        young = tick - LAST_WAIT * TICKS_PER_SECOND
        for meter in meters:
            if (meter.exited or meter.started_at >= young) and (wait := self._delay(meter, tick)):
                self._read_at.setdefault(meter.task.job_id, now + wait)

    def charge(self, *, extra: bool) -> None:
        """Charges the CPU time since the last call. Other work is capped, to leave `MIN_SHARE`."""
        (used, since), self._charged = self._charged, (time.process_time(), time.monotonic())
        cap = math.inf if extra else (self._charged[1] - since) * self._max_regular_share
        self.budget.spend(min(self._charged[0] - used, cap))

    def _can_survey(self) -> bool:
        return self.budget.left() > self.budget.capacity / 100

    def _on_start(self) -> None:
        self._wait = FIRST_WAIT
        self._survey_at = min(self._survey_at, time.monotonic() + FIRST_WAIT)
        self._wake()

    def _begin_survey(self) -> None:
        self.watcher.read_entries()
        self._survey_at = math.inf

    def _delay(self, meter: Meter, tick: int) -> float | None:
        """Seconds until a task is read again: as many as since its start or its last exit."""
        age = (tick - (meter.exited[1] if meter.exited else meter.started_at)) / TICKS_PER_SECOND
        too_old = age > min(LAST_WAIT, self._interval / 2)
        if too_old or meter.idle or self.watcher.is_over_limit(meter.task.job_id):
            return None
        if meter.exited or not meter.running:
            return max(age, AFTER_EXIT)
        # Without a cgroup's high-water mark, only a reading shows what a short task holds.
        has_mark = meter.cgroup_meter and meter.cgroup_meter.peak_charge
        return None if has_mark else max(age, SECOND_READING)
