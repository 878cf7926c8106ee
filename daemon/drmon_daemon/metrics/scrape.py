"""What one scrape reads from the state. Each view is made once and shared by its families."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import astuple

from drmon_daemon.metrics.job_metrics import JobMetrics, Key, held_slots
from drmon_daemon.metrics.waste import Waste
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.matching import Matching
from drmon_daemon.state.job_index import SERIES_EXPIRY
from drmon_daemon.state.model import AccountTotals, Host, Job, Outcomes
from drmon_daemon.state.recovery import WARM_UP
from drmon_daemon.state.senders.liveness import has_agent
from drmon_daemon.state.views.gpus import devices
from drmon_daemon.state.views.resources import (
    machine_infos,
    memory_allocated,
    queue_infos,
    reservation_info,
    scheduler_has_listed,
    slots_used,
)
from drmon_schemas.enums import PLACED
from drmon_schemas.gpus import GpuInfo, GpuReading
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.resources import MachineInfo

#: Prometheus looks back no further for a series' last sample.
LOOKBACK = 300.0
#: How many hosts, and how many jobs, are read between two chances to pause.
HOST_STRIDE, JOB_STRIDE = 250, 8

OwnerQueue = tuple[str, str]


class Health(NamedTuple):
    """The daemon's own figures."""

    started: float
    connected: bool
    unpublished: int
    received: Mapping[str, int]
    dropped: Mapping[str, int]
    #: The families of topics that the broker drops.
    denied: Sequence[str] = ()


class ScrapeCache:
    """What one scrape keeps for the next. Each entry is checked against the state before use."""

    def __init__(self) -> None:
        #: By kind of total: when it was last scraped, and the accounts that it had.
        self._accounts: dict[str, tuple[float, set[OwnerQueue]]] = {}
        #: By job number. An entry is valid while the job has the same matching.
        self._jobs: dict[int, tuple[Matching, JobMetrics]] = {}
        #: By name. An entry is valid while the inputs in its first item are the same.
        self._machines: dict[str, tuple[tuple[object, ...], MachineInfo]] = {}

    def new_accounts(
        self, kind: str, accounts: Iterable[OwnerQueue], now: float
    ) -> set[OwnerQueue]:
        """The accounts opened since the last scrape, which must show 0 in this one.

        Prometheus's `increase()` sees only the change from a series' first sample on.
        """
        last, known = self._accounts.get(kind, (None, set()))
        new = set(accounts) - known
        self._accounts[kind] = now, known | new
        return new if last is not None and now - last < LOOKBACK else set()

    def job(self, cluster: Cluster, job: Job, now: float) -> tuple[JobMetrics, Sequence[TaskUsage]]:
        """The job's figures, and its running tasks."""
        matching, entry = cluster.jobs.matching(job), self._jobs.get(job.number)
        previous = entry[1] if entry and entry[0] is matching else None
        if previous and previous.settled and job.ended_at is not None:
            return previous, ()
        usage = cluster.totals(job, matching)
        shown = JobMetrics(cluster, job, usage, now, previous)
        self._jobs[job.number] = matching, shown
        return shown, usage.live

    def machines(self, cluster: Cluster, hosts: list[Host]) -> list[MachineInfo]:
        """The hosts' descriptions. Their load and occupancy are not kept up to date."""
        kept, listed = self._machines, scheduler_has_listed(cluster)
        inputs = {h.name: (h.facts, h.listed, has_agent(cluster, h), listed) for h in hosts}
        changed = [name for name, own in inputs.items() if name not in kept or kept[name][0] != own]
        for info in machine_infos(cluster, changed) if changed else ():
            kept[info.name] = inputs[info.name], info
        return [kept[name][1] for name in inputs]

    def prune(self, cluster: Cluster, shown: Set[int]) -> Iterator[None]:
        for name in self._machines.keys() - cluster.hosts.keys():
            del self._machines[name]
        for number in self._jobs.keys() - shown:
            self._jobs.pop(number, None)
            yield


class Scrape:
    """Everything that the families take their samples from. Run `read` to its end first."""

    def __init__(self, cluster: Cluster, health: Health, now: float, cache: ScrapeCache) -> None:
        self.cluster, self.health, self.now = cluster, health, now
        #: Parallel lists, with an item for each machine.
        self.machine_keys: list[Key] = []
        self.hosts: list[Host] = []
        self.machines: list[MachineInfo] = []
        self.slots_used: list[int | None] = []
        self.memory_allocated: list[int | None] = []
        #: Parallel lists, with an item for each job that has series.
        self.job_keys: list[Key] = []
        self.jobs: list[JobMetrics] = []
        self.task_keys: list[Key] = []
        self.gpus: list[tuple[Key, GpuInfo, GpuReading]] = []
        self.queues = queue_infos(cluster)
        self.reservations = [reservation_info(cluster, r) for r in cluster.reservations.values()]
        self.job_counts: Counter[tuple[str, str]] = Counter()
        self.owner_jobs: Counter[tuple[str, str]] = Counter()
        for (owner, queue, state), count in cluster.jobs.counts().items():
            self.job_counts[state, queue] += count
            self.owner_jobs[owner, state] += count
        self.account_jobs = dict(cluster.jobs.account_counts())
        self.account_slots: Counter[tuple[str, str]] = Counter()
        self.owner_slots: dict[OwnerQueue, int] = {}
        self.owner_memory: dict[OwnerQueue, int] = {}
        self.waste: dict[OwnerQueue, Waste] = defaultdict(Waste)
        #: None for a machine whose tasks all hold an unknown amount.
        self.machine_memory: dict[str, int | None] = {}
        #: Series left out to stay within the budget, by kind.
        self.left_out = {"task": 0, "job": 0}
        self._cache = cache
        self._cpu_totals = dict(cluster.cpu_totals)
        # Oldest first, since the oldest jobs keep their series when the budget is short.
        self._started = cluster.jobs.started()
        #: Each job's part in the copied totals. A commit during the scrape may raise `job.charged`.
        self._charged = [job.charged for job in self._started]
        self._unsettled: set[OwnerQueue] = set()
        self._shown: set[int] = set()
        new = cache.new_accounts("outcomes", cluster.outcomes, now)
        self.outcomes = [Outcomes(*k) if k in new else v for k, v in cluster.outcomes.items()]
        new = cache.new_accounts("accounts", cluster.accounts, now)
        self.accounts = [_zeroed(v) if k in new else v for k, v in cluster.accounts.items()]

    @cached_property
    def cpu_totals(self) -> dict[OwnerQueue, float | None]:
        """The charged totals, plus what jobs have used since they were last saved."""
        warming = self.now < self.health.started + WARM_UP
        unsettled = self._unsettled if warming else ()
        new = self._cache.new_accounts("cpu", self._cpu_totals, self.now)
        totals = self._cpu_totals | dict.fromkeys(new, 0.0)
        return {k: None if k in unsettled else v for k, v in totals.items()}

    def read(self) -> Iterator[None]:
        """Read the state in small steps. The state may change at each yield."""
        names = sorted(self.cluster.hosts)
        for start in range(0, len(names), HOST_STRIDE):
            yield
            self._add_machines(names[start : start + HOST_STRIDE])
        for count, (job, charged) in enumerate(zip(self._started, self._charged, strict=True)):
            if not count % JOB_STRIDE:
                yield
            self._add_job(job, charged)
        yield from self._cache.prune(self.cluster, self._shown)

    def _add_machines(self, names: list[str]) -> None:
        cluster = self.cluster
        hosts = [host for host in map(cluster.hosts.get, names) if host]
        infos = self._cache.machines(cluster, hosts)
        self.machine_keys += [(host.name,) for host in hosts]
        self.hosts += hosts
        self.machines += infos
        self.slots_used += [slots_used(cluster, host) for host in hosts]
        self.memory_allocated += [memory_allocated(cluster, host) for host in hosts]
        for name in [info.name for info in infos if info.gpus]:
            self.gpus += [((name, str(gpu.index)), gpu, now) for gpu, now in devices(cluster, name)]

    def _add_job(self, job: Job, charged: float) -> None:
        if job.imported:
            return
        cluster, ended = self.cluster, job.ended_at
        current = job.state in PLACED if ended is None else self.now - ended < SERIES_EXPIRY
        if current and job.has_started and cluster.newest(job.job_id) is job:
            shown, live = self._cache.job(cluster, job, self.now)
            self.job_keys.append(shown.key)
            self.jobs.append(shown)
            self._shown.add(job.number)
            self.task_keys += shown.task_keys
            self._add_cpu(job, shown.job.cpu_time, charged, settled=shown.settled)
            if job.holds_slots:
                self._add_held(job, shown.slots, live)
                self.waste[job.owner_and_queue].add(shown)
            return
        saved = job.number not in cluster.changes.jobs and cluster.warm_at is None
        in_the_totals = ended and saved and job.charged == charged != 0
        if job.report and job.state and not in_the_totals:
            usage = cluster.totals(job)
            self._add_cpu(job, usage.cpu_time, charged, settled=not usage.unconfirmed)
            self._add_held(job, held_slots(job), usage.live)

    def _add_cpu(self, job: Job, used: float | None, charged: float, *, settled: bool) -> None:
        if used is not None:
            payer = job.account or job.owner_and_queue
            self._cpu_totals[payer] = self._cpu_totals.get(payer, 0.0) + (used - charged)
            if not settled:
                self._unsettled.add(payer)

    def _add_held(self, job: Job, slots: int | None, live: Sequence[TaskUsage]) -> None:
        account = job.owner_and_queue
        if slots is not None:
            self.account_slots[job.account_and_project] += slots
            self.owner_slots[account] = self.owner_slots.get(account, 0) + slots
        by_machine, total = self.machine_memory, None
        for task in live:
            if task.stale or task.memory is None:
                by_machine.setdefault(task.machine_name, None)
            else:
                total = (total or 0) + task.memory
                name = task.machine_name
                by_machine[name] = (by_machine.get(name) or 0) + task.memory
        if total is not None:
            self.owner_memory[account] = self.owner_memory.get(account, 0) + total


def _zeroed(totals: AccountTotals) -> AccountTotals:
    account, project, *figures = astuple(totals)
    return AccountTotals(account, project, *(figure and 0 for figure in figures))
