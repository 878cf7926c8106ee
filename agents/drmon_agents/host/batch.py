"""Follows the batch system's tasks from one survey to the next."""

from collections import defaultdict

from msgspec.structs import replace

from drmon_agents.host.census import Census
from drmon_agents.host.meter import PROC_SOURCE, Meter
from drmon_agents.host.node import Survey, Task
from drmon_agents.host.pools import Account
from drmon_agents.host.procfs import Turnover
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import TaskEnded


class BatchTasks:
    def __init__(
        self,
        machine_name: str,
        restored: dict[str, Meter],
        accounts: dict[str, Account] | None = None,
        *,
        forgetful: bool = False,
    ) -> None:
        """`forgetful`: an earlier agent, whose notes are lost, may have reported on these jobs."""
        self.meters = restored
        self.accounts = accounts or {}
        self.idle_job_ids: list[str] = []
        self._name, self._forgetful = machine_name, forgetful
        self._watching = False
        self._turnover: Turnover | None = None
        #: The last survey's tasks, and the same by key.
        self._listed: tuple[list[Task], dict[str, Task]] = [], {}
        #: Listed still, but over: a folder outlives its task while the batch system is down.
        self._over = {key for account in self.accounts.values() for key in account.over}

    def update(self, survey: Survey, census: Census, now: float) -> list[TaskEnded]:
        if survey.tasks is not self._listed[0]:
            self._listed = survey.tasks, {task.key: task for task in survey.tasks}
        listed = self._listed[1]
        if survey.complete:
            self._over &= listed.keys()
        current = {pool.key: self.accounts.get(pool.key) or Account() for pool in survey.pools}
        calm = bool(census.turnover) and census.turnover == self._turnover
        self._turnover = census.turnover
        wholes = [current[pool.key].read(pool, census, calm=calm) for pool in survey.pools]
        ended = self._measure(listed, census, now, complete=survey.complete)
        self._over.update(ended)
        forgo = self._forgetful and not self._watching
        live_in, ended_in, over_in = defaultdict(list), defaultdict(list), defaultdict(set)
        for meter in self.meters.values():
            meter.last_seen = now
            live_in[meter.task.pool].append(meter)
        for meter in ended.values():
            ended_in[meter.task.pool].append(meter)
        for key in self._over & listed.keys():
            over_in[listed[key].pool].add(key)
        for pool, whole in zip(survey.pools, wholes, strict=True):
            account = current[pool.key]
            account.over = over_in[pool.key]
            account.settle(
                pool, whole, live_in[pool.key], ended_in[pool.key], census.kills, forgo=forgo
            )
        self.accounts = current if survey.complete else self.accounts | current
        busy = {meter.task.job_id for meter in self.meters.values() if not meter.idle}
        self.idle_job_ids = sorted(i for ids in survey.jobs if busy.isdisjoint(ids) for i in ids)
        records = [self._ending(meter, now) for meter in ended.values() if meter.worth_showing()]
        self._watching = True
        return records

    def job_of_pid(self) -> dict[int, str]:
        return {pid: meter.task.job_id for meter in self.meters.values() for pid in meter.pids()}

    def usage(self) -> list[TaskUsage]:
        shown = (meter for meter in self.meters.values() if meter.worth_showing())
        return _sharing_once([meter.usage(self._name) for meter in shown])

    def _measure(
        self, listed: dict[str, Task], census: Census, now: float, *, complete: bool
    ) -> dict[str, Meter]:
        """Bring the meters up to date, and return those that have ended."""
        ended = {}
        new = {
            key: Meter.of(task, census)
            for key, task in listed.items()
            if key not in self.meters and key not in self._over
        }
        claimed = self.job_of_pid() if any(task.marks.strays for task in listed.values()) else {}
        for key, meter in [*self.meters.items(), *new.items()]:
            if task := listed.get(key):
                meter.follow(task, claimed)
            # What an unlisted task left behind is no longer its own, and may share its gid.
            if (task or not complete) and meter.measure(census):
                self.meters[key] = meter
            elif self.meters.pop(key, None):
                ended[key] = meter
            elif meter.read_to_the_end and meter.has_run():
                meter.last_seen, ended[key] = now, meter
        return ended

    def _ending(self, meter: Meter, now: float) -> TaskEnded:
        usage = meter.last_usage(self._name, now if self._watching else meter.last_seen)
        return TaskEnded(replace(usage, stale=not self._watching))


def _sharing_once(usages: list[TaskUsage]) -> list[TaskUsage]:
    """`/proc` shows the memory that a job's ranks share in each. It is left to the largest."""
    sharers = defaultdict(list)
    for usage in usages:
        if usage.source == PROC_SOURCE and usage.shared_memory:
            sharers[usage.job_id].append(usage)
    less = {
        id(usage): replace(
            usage, memory=(usage.memory or 0) - (usage.shared_memory or 0), shared_memory=0
        )
        for group in sharers.values()
        for usage in sorted(group, key=lambda usage: -(usage.shared_memory or 0))[1:]
    }
    return [less.get(id(usage), usage) for usage in usages]
