"""What one scrape reads from the state. Each view is made once and shared by its families."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from drmon_daemon.metrics.job_metrics import JobMetrics, Key, held_slots, memory_by_machine
from drmon_daemon.metrics.waste import Waste
from drmon_daemon.state.cluster import SERIES_EXPIRY, Cluster
from drmon_daemon.state.model import Host, Job, Outcomes
from drmon_daemon.state.senders.liveness import has_agent
from drmon_daemon.state.views.gpus import devices
from drmon_daemon.state.views.resources import (
    machine_infos,
    queue_infos,
    reservation_info,
    scheduler_has_listed,
    slots_used,
)
from drmon_schemas.enums import PLACED
from drmon_schemas.gpus import GpuInfo, GpuReading
from drmon_schemas.jobs import JobSummary
from drmon_schemas.resources import MachineInfo

#: After a restart, totals wait at most this long for the hosts to be heard again.
WARM_UP = 120.0
#: Prometheus looks back no further for a series' last sample.
LOOKBACK = 300.0
#: Hosts and jobs that are read in one step.
HOST_STRIDE, JOB_STRIDE = 250, 8

Account = tuple[str, str]


class Health(NamedTuple):
    """The daemon's own figures."""

    started: float
    connected: bool
    unpublished: int
    received: Mapping[str, int]
    dropped: Mapping[str, int]
    #: The families of topics that the broker drops.
    denied: Sequence[str] = ()


class ShownJob(NamedTuple):
    job: JobSummary
    #: False while its totals may be below those exported before the daemon restarted.
    settled: bool
    #: False if a host that runs it is silent, so that its present use is unknown.
    fresh: bool


class _Machine(NamedTuple):
    #: What `info` was made from. Its load and occupancy are not kept up to date.
    basis: tuple[object, ...]
    info: MachineInfo
    key: Key


@dataclass
class ScrapeCache:
    """What one scrape leaves for the next."""

    #: By kind of total: when it was last scraped, and the accounts that it had.
    accounts: dict[str, tuple[float, set[Account]]] = field(default_factory=dict)
    exhibits: dict[int, JobMetrics] = field(default_factory=dict)
    machines: dict[str, _Machine] = field(default_factory=dict)


class Scrape:
    """Run `read` to its end first."""

    def __init__(self, cluster: Cluster, health: Health, now: float, shelf: ScrapeCache) -> None:
        self.cluster, self.health, self.now = cluster, health, now
        #: These have an item for each machine.
        self.machine_keys: list[Key] = []
        self.hosts: list[Host] = []
        self.machines: list[MachineInfo] = []
        self.slots_used: list[int | None] = []
        #: These have one for each job that has series.
        self.job_keys: list[Key] = []
        self.jobs: list[ShownJob] = []
        self.exhibits: list[JobMetrics] = []
        #: These have one for each task that has series.
        self.task_keys: list[Key] = []
        self.task_figures: tuple[list[float | None], ...] = [], [], []
        self.gpus: list[tuple[str, GpuInfo, GpuReading]] = []
        self.queues = queue_infos(cluster)
        self.reservations = [reservation_info(cluster, r) for r in cluster.reservations.values()]
        self.job_counts: Counter[tuple[str, str]] = Counter()
        self.owner_jobs: Counter[tuple[str, str]] = Counter()
        for (owner, queue, state), count in cluster.counts.items():
            self.job_counts[state, queue] += count
            self.owner_jobs[owner, state] += count
        self.owner_slots: dict[Account, int] = {}
        self.owner_memory: dict[Account, int] = {}
        self.waste: dict[Account, Waste] = defaultdict(Waste)
        #: Null for a machine whose tasks all hold an unknown amount.
        self.machine_memory: dict[str, int | None] = {}
        #: Series left out for the budget, by kind.
        self.left_out = {"task": 0, "job": 0}
        self._shelf = shelf
        self._cpu_totals = dict(cluster.cpu_totals)
        self._started = list(cluster.started.values())
        #: Each job's part in those totals, which a commit during the scrape may raise.
        self._charged = [job.charged for job in self._started]
        self._unsettled: set[Account] = set()
        new = self._new_accounts("outcomes", cluster.outcomes)
        self.outcomes = [Outcomes(*k) if k in new else v for k, v in cluster.outcomes.items()]

    @cached_property
    def cpu_totals(self) -> dict[Account, float | None]:
        warming = self.now < self.health.started + WARM_UP
        unsettled = self._unsettled if warming else ()
        totals = self._cpu_totals | dict.fromkeys(self._new_accounts("cpu", self._cpu_totals), 0.0)
        return {k: None if k in unsettled else v for k, v in totals.items()}

    def _new_accounts(self, kind: str, accounts: Iterable[Account]) -> set[Account]:
        """Those opened since the last scrape. They show 0 in this one, as they would have then.

        `increase()` sees only the change from a series' first sample on.
        """
        last, known = self._shelf.accounts.get(kind, (None, set()))
        new = set(accounts) - known
        self._shelf.accounts[kind] = self.now, known | new
        return new if last is not None and self.now - last < LOOKBACK else set()

    def read(self) -> Iterator[None]:
        """It yields wherever it may be paused, and the state may change while it is."""
        shelf, names = self._shelf, sorted(self.cluster.hosts)
        for start in range(0, len(names), HOST_STRIDE):
            yield
            self._add_machines(names[start : start + HOST_STRIDE])
        if len(shelf.machines) > len(names):
            shelf.machines = {
                name: shelf.machines[name] for name in names if name in shelf.machines
            }
        # Oldest first, since those keep their series when the budget is short.
        jobs = sorted(range(len(self._started)), key=[j.number for j in self._started].__getitem__)
        for count, place in enumerate(jobs):
            if not count % JOB_STRIDE:
                yield
            self._add(self._started[place], self._charged[place])
        for number in shelf.exhibits.keys() - self.cluster.started.keys():
            shelf.exhibits.pop(number, None)
            yield

    def _add_machines(self, names: list[str]) -> None:
        cluster, kept = self.cluster, self._shelf.machines
        hosts = [host for host in map(cluster.hosts.get, names) if host]
        listed = scheduler_has_listed(cluster)
        bases = {h.name: (h.facts, h.listed, has_agent(cluster, h), listed) for h in hosts}
        changed = [n for n, basis in bases.items() if n not in kept or kept[n].basis != basis]
        for info in machine_infos(cluster, changed) if changed else ():
            kept[info.name] = _Machine(bases[info.name], info, (info.name,))
        machines = [kept[name] for name in bases]
        infos = [machine.info for machine in machines]
        self.machine_keys += [machine.key for machine in machines]
        self.hosts += hosts
        self.machines += infos
        self.slots_used += slots_used(cluster, hosts)
        self.gpus += [(m.name, *d) for m in infos if m.gpus for d in devices(cluster, m.name)]

    def _add(self, job: Job, charged: float) -> None:
        cluster, exhibits, ended = self.cluster, self._shelf.exhibits, job.ended_at
        recently_ended = ended is not None and self.now - ended < SERIES_EXPIRY
        shown = (job.state in PLACED or recently_ended) and (job.attempts or job.task_records)
        if not shown or cluster.newest(job.job_id) is not job:
            exhibits.pop(job.number, None)
            saved = job.number not in cluster.changes.jobs and cluster.warm_at is None
            in_the_totals = ended and saved and job.charged == charged != 0
            if not in_the_totals and job.report and job.state:
                self._add_unshown(job, charged)
            return
        exhibit = exhibits.get(job.number)
        if not (exhibit and (parts := exhibit.renew(cluster, job, self.now))):
            exhibit = exhibits[job.number] = JobMetrics(cluster, job, self.now)
            parts = exhibit.parts
        self.job_keys.append(exhibit.key)
        self.jobs.append(ShownJob(exhibit.summary, exhibit.settled, exhibit.fresh))
        self.exhibits.append(exhibit)
        if exhibit.task_keys:
            self.task_keys += exhibit.task_keys
            for column, figures in zip(self.task_figures, parts.tasks, strict=True):
                column += figures
        account = exhibit.account
        self._add_cpu(job.account or account, exhibit.summary.cpu_time, charged, exhibit.settled)
        if job.holds_slots:
            self._add_held(account, exhibit.slots, parts.memory)
            self.waste[account].add(exhibit)

    def _add_unshown(self, job: Job, charged: float) -> None:
        account, usage = (job.owner or "", job.queue_name or ""), self.cluster.totals(job)
        self._add_cpu(job.account or account, usage.cpu_time, charged, not usage.unconfirmed)
        self._add_held(account, held_slots(job), memory_by_machine(usage))

    def _add_cpu(self, payer: Account, used: float | None, charged: float, settled: bool) -> None:
        if used is not None:
            self._cpu_totals[payer] = self._cpu_totals.get(payer, 0.0) + (used - charged)
            if not settled:
                self._unsettled.add(payer)

    def _add_held(
        self, account: Account, slots: int | None, memory: list[tuple[str, int | None]]
    ) -> None:
        if slots is not None:
            self.owner_slots[account] = self.owner_slots.get(account, 0) + slots
        by_machine, total = self.machine_memory, None
        for name, held in memory:
            if held is None:
                by_machine.setdefault(name, None)
            else:
                total = (total or 0) + held
                by_machine[name] = (by_machine.get(name) or 0) + held
        if total is not None:
            self.owner_memory[account] = self.owner_memory.get(account, 0) + total
