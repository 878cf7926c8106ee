"""Follows the batch system's tasks from one survey to the next."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import PidState
from drmon_agents.host.meters.job_bounds import JobTallies
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.remainder import Remainder
from drmon_agents.host.meters.usage import last_usage_of, usage_of
from drmon_agents.host.node import JobCgroup, Survey, Task
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.exit_choice import await_exit
from drmon_schemas.enums import Role
from drmon_schemas.jobs import PROC_SOURCE, TaskUsage
from drmon_schemas.reports import TaskEnded, TasksMissed

#: Of one job, in one record.
MOST_MISSED_STEPS = 200


class Starts(Struct, frozen=True):
    """What is known of the tasks that started since the last update, by job id."""

    #: Each of them was heard of.
    heard: Container[str] = ()
    #: These came and went with no survey to show them: steps by their ids, or other tasks.
    missed: Mapping[str, list[str]] = {}


class TaskTracker:
    def __init__(
        self,
        machine_name: str,
        restored: dict[str, Meter],
        accounts: dict[str, Remainder] | None = None,
        *,
        state_lost: bool = False,
        exits: ExitWatcher | None = None,
    ) -> None:
        """`forgetful`: an earlier agent, whose notes are lost, may have reported on these jobs."""
        self.meters = restored
        self.accounts = accounts or {}
        self.idle_job_ids: list[str] = []
        #: What the last update found to have been missed.
        self.missed: list[TasksMissed] = []
        self._name, self._forgetful = machine_name, state_lost
        self._exits, self._watching = exits, False
        self._tallies = JobTallies()
        self._pools: dict[str, JobCgroup] = {}
        self._pid_state: PidState | None = None
        #: The last survey's tasks, and the same by key.
        self._listed: tuple[list[Task], dict[str, Task]] = [], {}
        #: Listed still, but over: a folder outlives its task while the batch system is down.
        self._over = {key for account in self.accounts.values() for key in account.over}
        #: Empty and all but unused when last read: either yet to start, or over very quickly.
        self._blank: dict[str, Task] = {}

    def update(
        self,
        survey: Survey,
        table: ProcessTable,
        now: float,
        starts: Starts = Starts(),  # noqa: B008 (it is frozen)
        only: Iterable[str] | None = None,
    ) -> list[TaskEnded]:
        """With `only`, jobs are read only if it has their ids, or if their tasks have changed."""
        steady = survey.tasks is self._listed[0]
        if not steady:
            self._listed = survey.tasks, {task.key: task for task in survey.tasks}
        listed = self._listed[1]
        vanished = []
        if survey.complete:
            self._over &= listed.keys()
            vanished = [self._blank.pop(key) for key in self._blank.keys() - listed.keys()]
        missed = {*starts.missed, *(task.job_id for task in vanished)}
        chosen = None if only is None else {*only, *missed, *self._changed(listed)}
        calm = bool(table.pid_state) and table.pid_state == self._pid_state
        if chosen is None:
            self._pid_state = table.pid_state
        present = {pool.key: pool for pool in survey.pools}
        tasks = [*listed.values(), *(meter.task for meter in self.meters.values())]
        job_ids = {t.pool: t.job_id for t in tasks if chosen is None or t.job_id in chosen}
        # One that has just gone still has an account to settle.
        pools = {key: pool for key, pool in (self._pools | present).items() if key in job_ids}
        accounts = {key: self.accounts.get(key) or Remainder() for key in pools.keys() | present}
        unstirred = self._unstirred(starts.heard) if steady and chosen is None else set()
        unstirred -= missed
        wholes = {
            key: accounts[key].read(pool, table, calm=calm or job_ids[key] in unstirred)
            for key, pool in pools.items()
        }
        live, ended, lost = self._measure(survey, pools, table, now, chosen)
        self._over.update(ended)
        self._forget_shown_blanks()
        missed.update(task.job_id for task in lost)
        self.missed = _misses(starts.missed, lost + vanished, [*live, *ended.values()], now)
        forgo = self._forgetful and not self._watching
        live_in, ended_in = _by_pool(live), _by_pool(ended.values())
        over_in, unseen = defaultdict(set), set()
        for key in self._over & listed.keys():
            over_in[listed[key].pool].add(key)
        for key, pool in pools.items():
            account = accounts[key]
            account.over = over_in[key]
            going, gone = live_in[key], ended_in[key]
            job_id = job_ids[key]
            watched = job_id in starts.heard and job_id not in missed
            if account.settle(
                pool, wholes[key], going, gone, table.kills, forgo=forgo, watched=watched
            ):
                unseen.add(key)
        self._tallies.update(
            live,
            list(ended.values()),
            pools,
            table,
            heard=None if calm else starts.heard,
            missed=missed,
            unseen=unseen,
        )
        current = {key: accounts[key] for key in present}
        self.accounts = current if survey.complete else self.accounts | current
        self._pools = present if survey.complete else self._pools | present
        if chosen is None:
            busy = {meter.task.job_id for meter in self.meters.values() if not meter.idle}
            jobs = survey.jobs
            self.idle_job_ids = sorted(i for ids in jobs if busy.isdisjoint(ids) for i in ids)
            self._tallies.keep({task.job_id for task in tasks}.union(*jobs))
        records = [self._ending(meter, now) for meter in ended.values() if meter.worth_showing()]
        self._watching = True
        return records

    def job_of_pid(self) -> dict[int, str]:
        sure = (meter for meter in self.meters.values() if not meter.task.unverified)
        return {pid: meter.task.job_id for meter in sure for pid in meter.pids()}

    def usage(self) -> list[TaskUsage]:
        shown = [meter for meter in self.meters.values() if meter.worth_showing()]
        return _sharing_once(shown, [usage_of(meter, self._name) for meter in shown])

    def _changed(self, listed: dict[str, Task]) -> set[str]:
        new = listed.keys() - self.meters.keys() - self._over
        gone = (self.meters[key].task for key in self.meters.keys() - listed.keys())
        return {task.job_id for task in (*(listed[key] for key in new), *gone)}

    def _unstirred(self, heard: Container[str]) -> set[str]:
        """The jobs in which no task can start or end unnoticed. A rank's end shows in no survey."""
        tasks = self._listed[0]
        ranked = {t.job_id for t in tasks if t.role is not Role.MASTER and not t.standby}
        return {task.job_id for task in tasks if task.job_id in heard} - ranked

    def _forget_shown_blanks(self) -> None:
        """A step that has been reported may have spare folders, which no rank ever uses."""
        if self._blank:
            known = self.meters.keys() | self._over
            shown = {_step_of(task) for key, task in self._listed[1].items() if key in known}
            self._blank = {
                k: task for k, task in self._blank.items() if _step_of(task) not in shown
            }

    def _measure(
        self,
        survey: Survey,
        pools: dict[str, JobCgroup],
        table: ProcessTable,
        now: float,
        chosen: set[str] | None,
    ) -> tuple[list[Meter], dict[str, Meter], list[Task]]:
        """Returns the meters that go on, those that have ended, and the tasks that went unread."""
        live, ended, lost, listed = [], {}, [], self._listed[1]
        new = {
            key: Meter.of(task, table)
            for key, task in listed.items()
            if key not in self.meters and key not in self._over
        }
        claimed = self.job_of_pid() if any(task.marks.strays for task in listed.values()) else {}
        # A new task may be a short one.
        for key, meter in [*new.items(), *self.meters.items()]:
            if chosen is not None and meter.task.job_id not in chosen:
                continue
            if task := listed.get(key):
                meter.follow(task, claimed)
            # What an unlisted task left behind is no longer its own, and may share its gid.
            if (task or not survey.complete) and self._read(meter, pools, table):
                self.meters[key], meter.last_seen = meter, now
                live.append(meter)
                continue
            meter.close(table)
            if self.meters.pop(key, None):
                ended[key] = meter
            elif meter.peak_memory or (meter.read_to_the_end and meter.has_run()):
                meter.last_seen, ended[key] = now, meter
            elif not meter.read_to_the_end:
                self._over.add(key)
                lost.append(meter.task)
            elif meter.task.has_peers:
                self._blank[key] = meter.task
        return live, ended, lost

    def _read(self, meter: Meter, pools: dict[str, JobCgroup], table: ProcessTable) -> bool:
        if not meter.measure(table):
            return False
        pool = pools.get(meter.task.pool)
        if not self._exits or await_exit(meter, self._exits, pool.cgroup if pool else None, table):
            return True
        return meter.measure(table)

    def _ending(self, meter: Meter, now: float) -> TaskEnded:
        usage = last_usage_of(meter, self._name, now if self._watching else meter.last_seen)
        return TaskEnded(replace(usage, stale=not self._watching and not meter.exited))


def _step_of(task: Task) -> tuple[str, str]:
    return task.job_id, task.step_id or task.task_id


def _misses(
    unseen: Mapping[str, list[str]], lost: list[Task], meters: list[Meter], now: float
) -> list[TasksMissed]:
    steps = {job_id: set(step_ids) for job_id, step_ids in unseen.items()}
    for task in lost:
        if task.has_peers and not task.standby:
            steps.setdefault(task.job_id, set()).add((task.step_id or "").partition("+")[0])
    if not steps:
        return []
    # Without such a task, a job's cgroup goes with each step, and a later one starts from nothing.
    lasting = {m.task.job_id for m in meters if m.task.role is Role.MASTER or m.task.standby}
    return [
        TasksMissed(
            job_id=job_id,
            time=now,
            step_ids=sorted(filter(str.isdecimal, step_ids), key=int)[:MOST_MISSED_STEPS],
            covered=job_id in lasting,
        )
        for job_id, step_ids in steps.items()
    ]


def _by_pool(meters: Iterable[Meter]) -> defaultdict[str, list[Meter]]:
    groups = defaultdict(list)
    for meter in meters:
        groups[meter.task.pool].append(meter)
    return groups


def _sharing_once(meters: list[Meter], usages: list[TaskUsage]) -> list[TaskUsage]:
    """Without Pss, `/proc` shows the memory that ranks share in each. It is left to the largest."""
    sharers, doubted = defaultdict(list), set()
    for meter, usage in zip(meters, usages, strict=True):
        if usage.shared_memory and usage.source == PROC_SOURCE and meter.present:
            sharers[meter.task.job_id].append(usage)
            if not meter.present.apportioned:
                doubted.add(meter.task.job_id)
    less = {
        id(usage): replace(
            usage, memory=(usage.memory or 0) - (usage.shared_memory or 0), shared_memory=0
        )
        for group in map(sharers.__getitem__, doubted)
        for usage in sorted(group, key=lambda usage: -(usage.shared_memory or 0))[1:]
    }
    return [less.get(id(usage), usage) for usage in usages]
