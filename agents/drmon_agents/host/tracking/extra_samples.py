"""Decides when to look at jobs between samples, within an allowance of CPU time.

A task must be seen running once for its exit to be read. So a new entry in one of the batch
system's folders calls for a survey at once. An exit, which has been read already, can wait.
"""

import asyncio
import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterable

from drmon_agents.host.kernel.inotify import Inotify
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.node import Survey, Task, WatchedFolder
from drmon_agents.host.processes.new_pids import none_arrived
from drmon_agents.host.tracking.tracker import Starts

log = logging.getLogger(__name__)

#: At this interval, looks get what the rest of the agent leaves of the first share of a core, and
#: at least the second.
USUAL_INTERVAL, SHARE, LEAST_SHARE = 10.0, 0.0014, 0.0003
#: Seconds of CPU that can be saved up or, if that is more, so many times what the agent's start
#: took, since a look costs a slow machine more. Only the starts of tasks may use the last half.
SAVINGS, STARTS = 4.0, 10
#: So many of one job's steps are looked at in a row, and then so many a second.
STEPS_IN_A_ROW, STEPS_A_SECOND = 32, 1 / 30
#: Seconds. The wait for a task to start is doubled each time, from the first to the last.
FIRST_WAIT, LAST_WAIT = 0.01, 5.0
#: Seconds: from an exit to the look, so that ranks share one; the age of a task's second look.
AFTER_EXIT, YOUNGEST = 0.05, 0.4
#: Seconds between looks for new processes, and for which a job's flood of steps is not listened to.
PAUSE = 1.0


class _Everything:
    def __contains__(self, job_id: object) -> bool:
        return True


class ExtraSamples:
    def __init__(self, interval: float, proc: ProcFs, stir: Callable[[], None]) -> None:
        """`stir` is called when a look may be due sooner than it was."""
        self._interval, self._proc, self._stir = interval, proc, stir
        self._loop = asyncio.get_running_loop()
        pace = max(1, USUAL_INTERVAL / interval)
        self.savings = max(SAVINGS, STARTS * time.process_time())
        self._time = TokenBucket(SHARE * pace, self.savings)
        self._most_for_the_rest = (SHARE - LEAST_SHARE) * pace
        #: The agent's CPU time and the clock when that was last paid for.
        self._paid = time.process_time(), time.monotonic()
        self._steps: dict[str, TokenBucket] = {}
        #: By the numbers of their watches, and the reverse.
        self._folders: dict[int, WatchedFolder] = {}
        self._numbers: dict[str, int] = {}
        self._surveyed: Survey | None = None
        #: The jobs whose every start has been heard of since the last update, or all.
        self._heard: set[str] | _Everything = set()
        self._overflowed = False
        #: By job and step: the entry that stands for it, until a survey shows it.
        self._announced: dict[tuple[str, str], str] = {}
        #: Those of them that came past their job's limit.
        self._unheeded: set[tuple[str, str]] = set()
        #: When the next survey is due, and how long the wait for it is.
        self._survey_at, self._wait = math.inf, LAST_WAIT
        self._look_at: dict[str, float] = {}
        #: With no folder to watch: when to look for new processes next, and since when.
        self._poll_at = math.inf
        self._pid_state: PidState | None = None
        self._resuming: asyncio.TimerHandle | None = None
        try:
            self._inotify: Inotify | None = Inotify()
            self._listen()
        except OSError as error:
            self._inotify = None
            log.warning("new jobs are noticed up to a second late: inotify: %s", error.strerror)

    def close(self) -> None:
        if self._resuming:
            self._resuming.cancel()
        if self._inotify:
            self._loop.remove_reader(self._inotify.descriptor)
            self._inotify.close()

    def note_exit(self, job_id: str) -> None:
        if job_id not in self._steps or self._steps[job_id].left() >= 1:
            at = time.monotonic() + AFTER_EXIT
            self._look_at[job_id] = min(at, self._look_at.get(job_id, at))
            self._stir()

    def due(self) -> float:
        """When the next look is, on the monotonic clock."""
        left = self._time.left()
        survey = min(self._survey_at, self._poll_at) if left > self.savings / 100 else math.inf
        return min([survey, *self._look_at.values()]) if left > self.savings / 2 else survey

    def begin_look(self) -> tuple[set[str], bool]:
        """The jobs to read, and whether to survey first."""
        now = time.monotonic()
        if now >= self._poll_at:
            self._poll_at, before, self._pid_state = (
                now + PAUSE,
                self._pid_state,
                self._proc.pid_state(),
            )
            if not none_arrived(before, self._pid_state, self._proc):
                self._survey_at = now
        jobs = {job_id for job_id, at in self._look_at.items() if at <= now + AFTER_EXIT}
        for job_id in jobs:
            del self._look_at[job_id]
        # The use of a step that no survey has shown would pass for its job's first task's.
        if survey := now >= self._survey_at or bool(
            jobs and (self._announced or not self._folders)
        ):
            self._before_survey()
        return jobs, survey

    def begin_sample(self) -> None:
        self._look_at.clear()
        self._before_survey()

    def starts(self, survey: Survey) -> Starts:
        self._hear()
        steps = {(t.job_id, _announced_as(t)) for t in survey.tasks} if self._announced else set()
        seen = steps | {(job_id, "") for job_id, _ in steps}
        missed: dict[str, list[str]] = {}
        for (job_id, step), path in list(self._announced.items()):
            if (job_id, step) not in seen and os.path.lexists(path):
                continue
            del self._announced[job_id, step]
            self._unheeded.discard((job_id, step))
            if (job_id, step) not in seen:
                missed.setdefault(job_id, []).append(step)
        heard, self._overflowed = () if self._overflowed else self._heard, False
        return Starts(heard, missed)

    def plan(self, survey: Survey | None, meters: Iterable[Meter], tick: int) -> None:
        """After an update. `survey` is null on a host with no batch system."""
        now, fresh = time.monotonic(), False
        if survey and (not self._surveyed or survey.watched is not self._surveyed.watched):
            fresh = self._watch(survey.watched)
            jobs = {task.job_id for task in survey.tasks}.union(*survey.jobs)
            self._steps = {
                j: left
                for j, left in self._steps.items()
                if j in jobs or left.left() < STEPS_IN_A_ROW
            }
        self._surveyed = survey
        if self._folders or not survey:
            self._poll_at = math.inf
        elif self._poll_at == math.inf:
            self._poll_at, self._pid_state = now + PAUSE, self._proc.pid_state()
        # A folder may have gained an entry between the survey and its watch.
        starting = survey and survey.starting and not self._unheeded
        waiting = fresh or starting or len(self._announced) > len(self._unheeded)
        if waiting and self._survey_at == math.inf and (fresh or self._wait < LAST_WAIT):
            self._wait = FIRST_WAIT if fresh else self._wait * 2
            self._survey_at = now + self._wait
        young = tick - LAST_WAIT * TICKS_PER_SECOND
        for meter in meters:
            if (meter.exited or meter.born >= young) and (wait := self._wait_for(meter, tick)):
                self._look_at.setdefault(meter.task.job_id, now + wait)

    def _wait_for(self, meter: Meter, tick: int) -> float | None:
        """Each wait is as long as the time since the task's start or its last exit."""
        since = meter.exited[1] if meter.exited else meter.born
        age = (tick - since) / TICKS_PER_SECOND
        if age > min(LAST_WAIT, self._interval / 2) or meter.idle:
            return None
        if (steps := self._steps.get(meter.task.job_id)) and steps.left() < 1:
            return None
        if meter.exited or not (meter.present and meter.present.processes):
            return max(age, AFTER_EXIT)
        # Without a cgroup's mark, only a look shows what a short task holds.
        return None if meter.own and meter.own.peak_charge else max(age, YOUNGEST)

    def pay(self, *, for_look: bool) -> None:
        """For the CPU time since the last call."""
        (used, since), self._paid = self._paid, (time.process_time(), time.monotonic())
        most = math.inf if for_look else (self._paid[1] - since) * self._most_for_the_rest
        self._time.spend(min(self._paid[0] - used, most))

    def _before_survey(self) -> None:
        self._hear()
        self._survey_at = math.inf

    def _watch(self, folders: Iterable[WatchedFolder]) -> bool:
        """True if one of them is new."""
        if not self._inotify:
            return False
        wanted, fresh = {folder.path: folder for folder in folders}, False
        for path in self._numbers.keys() - wanted.keys():
            self._inotify.remove(number := self._numbers.pop(path))
            self._folders.pop(number, None)
        for path, folder in wanted.items():
            if path not in self._numbers:
                if (added := self._inotify.add(path)) is None:
                    continue
                self._numbers[path], fresh = added, True
            self._folders[self._numbers[path]] = folder
        telling = [folder for folder in self._folders.values() if "(?P<step>" in folder.pattern]
        jobs = {folder.job_id for folder in telling}
        self._heard = _Everything() if "" in jobs else jobs
        return fresh

    def _listen(self) -> None:
        assert self._inotify
        self._resuming = None
        self._loop.add_reader(self._inotify.descriptor, self._on_entries)

    def _on_entries(self) -> None:
        assert self._inotify
        # The kernel keeps the names meanwhile.
        if not self._hear() or self._time.left() <= self.savings / 100:
            self._loop.remove_reader(self._inotify.descriptor)
            self._resuming = self._loop.call_later(PAUSE, self._listen)

    def _hear(self) -> bool:
        """False if a job has started more steps than are looked at."""
        patient = True
        for number, name in self._inotify.read() if self._inotify else ():
            folder = self._folders.get(number)
            if name is None:
                self._overflowed |= number < 0
                if folder:
                    del self._folders[number], self._numbers[folder.path]
                    self._surveyed = None
            elif folder:
                patient &= self._note_entry(folder, name)
        return patient

    def _note_entry(self, folder: WatchedFolder, name: str) -> bool:
        found = re.fullmatch(folder.pattern, name) if folder.pattern else None
        if not found and folder.exclusive:
            return True
        parts = found.groupdict() if found else {}
        if found and (job_id := parts.get("job") or folder.job_id):
            key = job_id, parts.get("step") or ""
            self._announced[key] = f"{folder.path}/{name}"
            steps = self._steps.setdefault(job_id, TokenBucket(STEPS_A_SECOND, STEPS_IN_A_ROW))
            if steps.left() < 1:
                self._unheeded.add(key)
                return False
            steps.spend(1)
        self._wait = FIRST_WAIT
        self._survey_at = min(self._survey_at, time.monotonic() + FIRST_WAIT)
        self._stir()
        return True


def _announced_as(task: Task) -> str:
    """A heterogeneous step has one component on a host."""
    return task.step_id.partition("+")[0] if task.step_id else task.task_id
