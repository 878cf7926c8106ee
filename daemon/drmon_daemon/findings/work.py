"""How an attempt's tasks have spent its time, for the rules on waste and slowness."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from drmon_daemon.state.figures.attempt_use import AttemptUse
from drmon_daemon.state.figures.demand import BUSY, demand_time, present_demand
from drmon_daemon.state.figures.stretches import charged
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import TIME_TOLERANCE, Job, short_name
from drmon_schemas.enums import Role
from drmon_schemas.jobs import TaskUsage

#: Tasks with less than this part of the largest one's time are launchers and helpers.
MINOR = 0.1


class Work:
    def __init__(self, job: Job, usage: UsageTotals, use: AttemptUse) -> None:
        self._job, self._usage, self.use = job, usage, use
        self.tasks = usage.attempts[-1].tasks if usage.attempts else []
        # A prolog, or a slow delivery to the host, is not the job's doing.
        script = next((t.start_time for t in self.tasks if t.role is Role.MASTER), None)
        self._start = script if script and script > use.start + TIME_TOLERANCE else use.start
        #: The attempt's length so far, without suspensions.
        self.seconds = self.held("awake") or 0.0
        self.running = use.finish is None

    def held(self, rate: str) -> float | None:
        """One of the attempt's `Rates`, times the seconds for which it has had that."""
        return charged(self.use.rates, rate, self.use.measured, self._start)

    @cached_property
    def demand(self) -> float:
        """CPU seconds used and waited for. A job that is kept waiting has not left a CPU idle."""
        waits = sum(task.threads.wait_time for task in self.tasks if task.threads)
        return (self.use.cpu_time or 0.0) + waits

    @property
    def delay(self) -> float:
        """The part of the demand that was spent waiting."""
        return 1 - (self.use.cpu_time or 0) / self.demand if self.demand else 0.0

    @cached_property
    def present_demand(self) -> float | None:
        """None once the attempt has ended, or until each running task has a rate."""
        records = self._usage.coverage.records if self.running else []
        rates = [present_demand(r) for r in records if r.usage.finish_time is None]
        known = [rate for rate in rates if rate is not None]
        return sum(known) if self.running and len(known) == len(rates) else None

    @cached_property
    def slots(self) -> float | None:
        """The slots that the job could have kept busy, on average. Null for a local job."""
        usable = self.held("usable")
        return usable / self.seconds if usable and self._job.is_scheduled else None

    @cached_property
    def by_host(self) -> dict[str, list[TaskUsage]]:
        """By short name. Empty unless the tasks have nearly all of the attempt's demand."""
        hosts = defaultdict(list)
        if sum(map(demand_time, self.tasks)) >= 0.95 * self.demand:
            for task in self.tasks:
                hosts[short_name(task.machine_name)].append(task)
        return dict(hosts)

    @property
    def strays_on(self) -> str | None:
        """A host on which the owner has worked outside any job, enough to be this job's ranks."""
        signs = self._job.present_signs
        return signs.strays_on if signs and signs.stray_time >= BUSY * self.seconds else None

    def lifetime(self, task: TaskUsage) -> float:
        return max(
            0.0, (task.finish_time or self.use.measured) - (task.start_time or self.use.start)
        )

    def stalled(self, seconds_of: Callable[[TaskUsage], float]) -> tuple[float, list[TaskUsage]]:
        """The seconds that the working tasks lost, averaged over any that ran side by side.

        With them come the tasks that lost the most.
        """
        working = major(self.tasks, lambda task: demand_time(task) + seconds_of(task))
        side_by_side = max(1.0, sum(map(self.lifetime, working)) / self.seconds)
        lost = min(sum(map(seconds_of, working)) / side_by_side, self.seconds)
        worst = sorted(working, key=seconds_of, reverse=True)
        return lost, [task for task in worst if seconds_of(task) >= seconds_of(worst[0]) / 2]

    def most_at_once(self, tasks: list[TaskUsage], weight: Callable[[TaskUsage], int]) -> int:
        """The highest sum of weights of tasks that ran side by side, for over a tenth of a life."""
        edges = []
        for task in tasks:
            start, life = task.start_time or self.use.start, self.lifetime(task)
            edges += [(start + 0.05 * life, weight(task)), (start + 0.95 * life, -weight(task))]
        most = level = 0
        for _, change in sorted(edges):
            most = max(most, level := level + change)
        return most


def major(
    tasks: list[TaskUsage], seconds_of: Callable[[TaskUsage], float] = demand_time
) -> list[TaskUsage]:
    least = MINOR * max(map(seconds_of, tasks), default=0.0)
    return [task for task in tasks if seconds_of(task) > least]
