"""Hears of starting tasks from the batch system's folders, and tells which ones were missed."""

import asyncio
import logging
import os
import re
from collections.abc import Callable, Container, Mapping

from msgspec import Struct

from drmon_agents.host.kernel.inotify import Inotify
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.node import Survey, Task, WatchedFolder

log = logging.getLogger(__name__)

#: A job's steps get a survey each for this many in a row, and then for this many a second.
STEPS_IN_A_ROW, STEPS_A_SECOND = 32, 1 / 30
#: Seconds for which new entries are left unread after a job has passed that limit.
PAUSE = 1.0


class Starts(Struct, frozen=True):
    """What is known of the tasks that started since the last update."""

    #: The ids of the jobs in which no task can have started unnoticed.
    watched: Container[str] = ()
    #: By job id: the steps, or else tasks, that came and went before any survey showed them.
    missed: Mapping[str, list[str]] = {}


class _AllJobs:
    def __contains__(self, job_id: object) -> bool:
        return True


class StartWatcher:
    def __init__(self, on_start: Callable[[], None], has_budget: Callable[[], bool]) -> None:
        """`on_start` is called for each entry that deserves a survey, while there is budget."""
        self._on_start, self._has_budget = on_start, has_budget
        self._loop = asyncio.get_running_loop()
        #: The folders by inotify's watch number, and the numbers by path.
        self._folders: dict[int, WatchedFolder] = {}
        self._numbers: dict[str, int] = {}
        self._watched_jobs: Container[str] = ()
        self._overflowed = False
        self._step_limits: dict[str, TokenBucket] = {}
        #: By job and step: the path of its entry, until a survey shows the step or the entry goes.
        self.pending: dict[tuple[str, str], str] = {}
        #: The pending steps that were over their job's limit.
        self.throttled: set[tuple[str, str]] = set()
        self._resuming: asyncio.TimerHandle | None = None
        try:
            self._inotify: Inotify | None = Inotify()
            self._listen(self._inotify)
        except OSError as error:
            self._inotify = None
            log.warning("new jobs are noticed up to a second late: inotify: %s", error.strerror)

    def close(self) -> None:
        if self._resuming:
            self._resuming.cancel()
        if self._inotify:
            self._loop.remove_reader(self._inotify.descriptor)
            self._inotify.close()

    @property
    def has_folders(self) -> bool:
        return bool(self._folders)

    def is_over_limit(self, job_id: str) -> bool:
        return job_id in self._step_limits and self._step_limits[job_id].left() < 1

    def watch(self, survey: Survey) -> bool:
        """Watches the survey's folders and no others. True if one of them is new."""
        if not self._inotify:
            return False
        wanted, any_new = {folder.path: folder for folder in survey.watched}, False
        for path in self._numbers.keys() - wanted.keys():
            self._inotify.remove(number := self._numbers.pop(path))
            self._folders.pop(number, None)
        for path, folder in wanted.items():
            if path not in self._numbers:
                if (added := self._inotify.add(path)) is None:
                    continue
                self._numbers[path], any_new = added, True
            self._folders[self._numbers[path]] = folder
        jobs = {f.job_id for f in self._folders.values() if "(?P<step>" in f.pattern}
        self._watched_jobs = _AllJobs() if "" in jobs else jobs
        # A full bucket is the same as none.
        self._step_limits = {j: b for j, b in self._step_limits.items() if b.left() < b.capacity}
        return any_new

    def starts(self, survey: Survey) -> Starts:
        self.read_entries()
        shown = {(task.job_id, _step_of(task)) for task in survey.tasks} if self.pending else set()
        shown |= {(job_id, "") for job_id, _ in shown}
        missed: dict[str, list[str]] = {}
        for (job_id, step), path in list(self.pending.items()):
            if (job_id, step) not in shown:
                if os.path.lexists(path):
                    continue
                missed.setdefault(job_id, []).append(step)
            del self.pending[job_id, step]
            self.throttled.discard((job_id, step))
        watched, self._overflowed = () if self._overflowed else self._watched_jobs, False
        return Starts(watched, missed)

    def read_entries(self) -> bool:
        """False if a job has started more steps than its limit."""
        within_limit = True
        for number, name in self._inotify.read() if self._inotify else ():
            folder = self._folders.get(number)
            if name is None:
                self._overflowed |= number < 0
                if folder:
                    del self._folders[number], self._numbers[folder.path]
            elif folder:
                within_limit &= self._add_entry(folder, name)
        return within_limit

    def _listen(self, inotify: Inotify) -> None:
        self._resuming = None
        self._loop.add_reader(inotify.descriptor, self._on_readable, inotify)

    def _on_readable(self, inotify: Inotify) -> None:
        if not self.read_entries() or not self._has_budget():
            # The kernel queues the entries meanwhile.
            self._loop.remove_reader(inotify.descriptor)
            self._resuming = self._loop.call_later(PAUSE, self._listen, inotify)

    def _add_entry(self, folder: WatchedFolder, name: str) -> bool:
        found = re.fullmatch(folder.pattern, name) if folder.pattern else None
        if not found and folder.exclusive:
            return True
        parts = found.groupdict() if found else {}
        if found and (job_id := parts.get("job") or folder.job_id):
            key = job_id, parts.get("step") or ""
            self.pending[key] = f"{folder.path}/{name}"
            if self.is_over_limit(job_id):
                self.throttled.add(key)
                return False
            limit = TokenBucket(STEPS_A_SECOND, STEPS_IN_A_ROW)
            self._step_limits.setdefault(job_id, limit).spend(1)
        self._on_start()
        return True


def _step_of(task: Task) -> str:
    """As an entry names it. A heterogeneous step has only one component on a host."""
    return task.step_id.partition("+")[0] if task.step_id else task.task_id
