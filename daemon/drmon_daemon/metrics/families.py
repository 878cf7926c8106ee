"""Every metric's name, type, labels, help and value. The manual's table is checked against this.

To add a metric, add a line to `FAMILIES`. A value of None gives no sample.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from msgspec.structs import astuple

from drmon_daemon.metrics.accounts import ACCOUNT_FAMILIES
from drmon_daemon.metrics.family import Bulk, Column, Family, Reading, Samples
from drmon_daemon.metrics.job_metrics import JobMetrics, Key
from drmon_daemon.metrics.outcomes import OUTCOME_FAMILIES
from drmon_daemon.metrics.scrape import Scrape
from drmon_daemon.state.failure_model import Flag
from drmon_daemon.state.job_index import by_machine
from drmon_daemon.state.model import Host
from drmon_daemon.state.views.resources import memory_used, stray_processes
from drmon_schemas import __version__
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import PLACED, TERMINATED, JobState, Origin
from drmon_schemas.gpus import GpuUsage
from drmon_schemas.jobs import JobSummary, Origins
from drmon_schemas.resources import SI00_PER_HS06, MachineInfo, ReservationInfo, SlotInfo
from drmon_schemas.topics import Kind

T = TypeVar("T")


def _machine(name: str, text: str, value: Callable[[MachineInfo], Reading]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        return Column(scrape.machine_keys, list(map(value, scrape.machines)))

    return Family(f"drmon_machine_{name}", ("machine",), text, samples)


def _host(name: str, text: str, value: Callable[[Host, Scrape], Reading]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        return Column(scrape.machine_keys, [value(host, scrape) for host in scrape.hosts])

    return Family(f"drmon_machine_{name}", ("machine",), text, samples)


def _job(name: str, text: str, value: Callable[[JobMetrics], Reading]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        return Column(scrape.job_keys, list(map(value, scrape.jobs)))

    return Family(f"drmon_job_{name}", ("job_id",), text, samples, Bulk.JOB)


def _job_by(
    name: str,
    labels: tuple[str, ...],
    text: str,
    of_job: Callable[[JobSummary], Iterable[tuple[Key, int | None]]],
) -> Family:
    """A job's family with further labels. Its samples are cached, so must not depend on usage."""

    def samples(scrape: Scrape) -> Samples:
        both = []
        for shown in scrape.jobs:
            if name not in shown.labelled:
                shown.labelled[name] = list(of_job(shown.job))
            both += shown.labelled[name]
        return Column([key for key, _ in both], [value for _, value in both])

    return Family(f"drmon_job_{name}", ("job_id", *labels), text, samples, Bulk.JOB)


def _task(name: str, text: str, values: Callable[[JobMetrics], Sequence[Reading]]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        return Column(scrape.task_keys, list(chain.from_iterable(map(values, scrape.jobs))))

    return Family(f"drmon_task_{name}", ("job_id", "machine", "task"), text, samples, Bulk.TASK)


def _per(
    prefix: str,
    labels: tuple[str, ...],
    subjects: Callable[[Scrape], Iterable[tuple[Key, T]]],
    bulk: Bulk = Bulk.NO,
) -> Callable[[str, str, Callable[[T], Reading]], Family]:
    """A way to declare families that have one sample for each of the same subjects."""

    def declare(name: str, text: str, value: Callable[[T], Reading]) -> Family:
        def samples(scrape: Scrape) -> Samples:
            return ((key, value(subject)) for key, subject in subjects(scrape))

        return Family(f"drmon_{prefix}{name}", labels, text, samples, bulk)

    return declare


def _gpus_of_jobs(scrape: Scrape) -> Iterator[tuple[Key, GpuUsage]]:
    for job in [shown.job for shown in scrape.jobs if shown.job.gpus]:
        for gpu in job.gpus:
            if gpu.index is not None:
                yield (job.job_id, gpu.machine_name, str(gpu.index)), gpu


def _standing_flags(scrape: Scrape) -> list[tuple[Key, Flag]]:
    flags = scrape.cluster.failures.flags.values()
    return [((flag.host,), flag) for flag in flags if flag.cleared is None]


def _of_strays(host: Host, figure: str) -> Reading:
    if host.silent or not host.strays:
        return None
    parts = [getattr(each, figure) for each in host.strays]
    return None if None in parts else float(sum(parts))


_job_gpu = _per("job_gpu_", ("job_id", "machine", "gpu"), _gpus_of_jobs, Bulk.JOB)
_waste = _per("owner_", ("owner", "queue"), lambda s: s.waste.items())
_gpu = _per("gpu_", ("machine", "gpu"), lambda s: [(key, gpu) for key, gpu, _ in s.gpus])
_gpu_now = _per("gpu_", ("machine", "gpu"), lambda s: [(key, now) for key, _, now in s.gpus])
_flagged = _per("machine_", ("machine",), _standing_flags)
_queue = _per("queue_", ("queue",), lambda s: [((queue.name,), queue) for queue in s.queues])
_reservation = _per(
    "reservation_",
    ("reservation_id",),
    lambda s: [((r.reservation_id,), r) for r in s.reservations],
)
_scheduler = _per(
    "scheduler_", ("scheduler",), lambda s: [((a.name,), a) for a in s.cluster.schedulers.values()]
)
_daemon = _per("", (), lambda s: [((), s)])


def _counts(
    name: str, label: str, text: str, keys: tuple[str, ...], counts: Callable[[Scrape, str], int]
) -> Family:
    return Family(f"drmon_{name}", (label,), text, lambda s: (((k,), counts(s, k)) for k in keys))


def _job_counts(scrape: Scrape) -> Iterator[tuple[tuple[str, ...], Reading]]:
    """Jobs by state and queue. A known queue with no job in a state shows 0, not unknown."""
    queues = {queue.name for queue in scrape.queues} | {queue for _, queue in scrape.job_counts}
    for state in JobState:
        for queue in sorted(queues):
            usual = state not in TERMINATED and state is not JobState.UNDETERMINED
            # A job is unfinished and UNDETERMINED while its scheduler shows an unknown state.
            if usual or (state, queue) in scrape.job_counts:
                yield (state, queue), scrape.job_counts[state, queue]


def _job_labels(job: JobSummary) -> Iterator[tuple[Key, int]]:
    texts = job.job_owner, job.queue_name, job.job_name, job.reservation_id, job.array_job_id
    yield (job.job_id, *[text or "" for text in texts]), 1


def _job_machines(job: JobSummary) -> Iterator[tuple[Key, int | None]]:
    if job.job_state in PLACED:
        suspended = job.job_state is JobState.SUSPENDED
        freed = suspended and any(attempt.suspension_frees_slots for attempt in job.attempts[-1:])
        for machine, slots in by_machine(job.allocated_machines).items():
            yield (job.job_id, machine), 0 if freed else slots


def _floors(scrape: Scrape) -> Samples:
    return (((s.job.job_id, key), 1) for s in scrape.jobs for key in s.job.floors)


def _machine_labels(scrape: Scrape) -> Samples:
    keys: list[Key] = [(m.name, m.machine_os or "", m.machine_arch or "") for m in scrape.machines]
    return Column(keys, [1] * len(keys))


def _backlogs(scrape: Scrape) -> Samples:
    hosts, agents = scrape.hosts, scrape.cluster.schedulers.values()
    keys: list[Key] = [("host", host.name) for host in hosts]
    keys += [("scheduler", agent.name) for agent in agents]
    backlogs = [None if host.silent else host.backlog for host in hosts]
    return Column(keys, backlogs + [None if agent.stale else agent.backlog for agent in agents])


def _agent_versions(scrape: Scrape) -> Samples:
    keys: list[Key] = [
        ("host" if kind is Kind.HOST else "scheduler", name, sender_state.version)
        for (kind, name), sender_state in scrape.cluster.senders.items()
        if sender_state.version
        and name in (scrape.cluster.hosts if kind is Kind.HOST else scrape.cluster.schedulers)
    ]
    return Column(keys, [1] * len(keys))


def _default_limits(scrape: Scrape) -> Samples:
    for account, waste in scrape.waste.items():
        for origin in (Origin.INHERITED, Origin.EQUALS_DEFAULT):
            yield (*account, origin), waste.origins.get(origin, 0) if waste.origins else None


def _held(scrape: Scrape, shares: Callable[[ReservationInfo], list[SlotInfo] | None]) -> Samples:
    """Some of each reservation's slots by machine, with 0 for its other machines."""
    for info in scrape.reservations:
        if (given := shares(info)) is not None:
            held: dict[str, int | None] = {s.machine_name: 0 for s in info.reserved_machines}
            held |= {share.machine_name: share.slots for share in given}
            yield from (((info.reservation_id, name), slots) for name, slots in held.items())


def _within_64_bits(total: int | None) -> int | None:
    return total and min(total, MAX_COUNT)


def _idle_slots(shown: JobMetrics) -> Reading:
    if not (job := shown.job).idle_machines or job.job_state is JobState.SUSPENDED:
        return None
    idle = (s.slots or 0 for s in job.allocated_machines if s.machine_name in job.idle_machines)
    return sum(idle) or None


def _idle_gpus(shown: JobMetrics) -> Reading:
    idle = [gpu.idle for gpu in shown.job.gpus if gpu.allocated]
    known = idle and None not in idle and shown.job.job_state is not JobState.SUSPENDED
    return idle.count(True) if known else None


def _limit(name: str) -> Callable[[JobMetrics], Reading]:
    return lambda shown: getattr(shown.job.enforced, name, None)


def _efficiency(name: str) -> Callable[[JobMetrics], Reading]:
    return lambda shown: None if shown.job.stale else getattr(shown.job.efficiency, name, None)


def _origins(job: JobSummary) -> Iterator[tuple[Key, int]]:
    if job.origins and any(origins := astuple(job.origins)):
        yield (job.job_id, *[origin or "" for origin in origins]), 1


# fmt: off
FAMILIES = (
    Family("drmon_jobs", ("state", "queue"),
           "Unfinished jobs. The waiting part of an array counts once for each task.", _job_counts),

    _job_by("info", ("owner", "queue", "name", "reservation_id", "array_job_id"),
            "Always 1. Join it on job_id for a job's labels.", _job_labels),
    _job_by("state", ("state",), "1 for the state that the job is in.",
            lambda job: [((job.job_id, job.job_state), 1)]),
    _job("cpu_seconds_total", "CPU time of all the job's tasks and attempts.",
         lambda s: s.job.cpu_time if s.settled else None),
    _job("memory_bytes", "Memory that the job's tasks hold now.",
         lambda s: s.job.memory if s.fresh else None),
    _job("peak_memory_bytes", "The most memory that the job has held.",
         lambda s: s.job.peak_memory),
    _job("virtual_memory_bytes", "Virtual memory of the job's processes now.",
         lambda s: s.job.virtual_memory if s.fresh else None),
    _job("cache_memory_bytes", "Reclaimable page cache, which is not part of the job's memory.",
         lambda s: s.job.cache_memory if s.fresh else None),
    _job("shared_memory_bytes", "The part of the job's memory that is shared memory or tmpfs.",
         lambda s: s.job.shared_memory if s.fresh else None),
    _job("swap_bytes", "Swap that the job uses now.", lambda s: s.job.swap if s.fresh else None),
    _job("oom_kills_total", "The job's processes that the kernel killed for want of memory.",
         lambda s: s.job.oom_kills if s.settled else None),
    _job("cpu_throttled_seconds_total", "Time for which a CPU quota held the job back.",
         lambda s: s.job.throttled_time if s.settled else None),
    _job("read_bytes_total", "Bytes that the job has read.",
         lambda s: s.job.read_bytes if s.settled else None),
    _job("written_bytes_total", "Bytes that the job has written.",
         lambda s: s.job.written_bytes if s.settled else None),
    _job("processes", "The job's processes now.", lambda s: s.job.processes if s.fresh else None),
    _job("slots", "Slots granted to the job.", lambda s: s.job.slots),
    _job("spare_slots", "Those that it got only because cores are given whole; absent if none.",
         lambda s: s.job.spare_slots or None),
    _job_by("machine_slots", ("machine",), "Slots that the job holds on a host.", _job_machines),
    _job("idle_slots", "Its slots on hosts where it has no process; otherwise absent.",
         _idle_slots),
    _job("gpus", "GPUs that the job has been given; absent if none.",
         lambda s: (sum(bool(g.allocated) for g in s.job.gpus) or None) if s.job.gpus else None),
    _job("idle_gpus", "Those of its GPUs that none of its processes has open.", _idle_gpus),
    _job_gpu("utilization_ratio", "Busy share of a GPU's time, if no other process uses it.",
             lambda g: g.utilization),
    _job_gpu("memory_bytes", "Memory that the job's processes hold on a GPU.", lambda g: g.memory),
    _job_gpu("power_watts", "Power that a GPU draws, if no other process uses it.",
             lambda g: g.power),
    _job("wallclock_seconds", "Time that the job has run, over all its attempts.",
         lambda s: s.job.wallclock_time),
    _job("suspended_seconds", "The part of that in which it was suspended; absent if none.",
         lambda s: s.job.suspended_time or None),
    _job("slot_seconds", "Slots held, times how long, as the scheduler accounts for them.",
         lambda s: s.job.slot_time),
    _job("wallclock_remaining_seconds", "Time left before the enforced wallclock limit.",
         lambda s: s.job.wallclock_remaining),
    _job("memory_limit_bytes", "The enforced memory limit, for the whole job.",
         _limit("memory_limit")),
    _job("virtual_memory_limit_bytes", "The enforced virtual memory limit, for the whole job.",
         _limit("virtual_memory_limit")),
    _job("planned_duration_seconds", "How long the scheduler expects the job to run.",
         lambda s: s.job.planned_duration),
    _job("planned_memory_bytes", "Memory that the scheduler sets aside for the whole job.",
         lambda s: s.job.planned_memory),
    _job_by("origin_info", Origins.__struct_fields__,
            "Always 1. Each label is DECLARED, INHERITED, EQUALS_DEFAULT or empty.", _origins),
    _job("cpu_efficiency_ratio", "CPU time over the slot time asked for, in the latest attempt.",
         _efficiency("cpu")),
    _job("memory_efficiency_ratio", "Peak memory over the memory set aside.",
         _efficiency("memory")),
    _job("wallclock_efficiency_ratio", "Run time over the time asked for, once the job has ended.",
         _efficiency("wallclock")),
    _job("normalized_cpu_seconds", "CPU time times each host's rating in HS06, if all are rated.",
         lambda s: s.job.normalized_cpu_time if s.settled else None),
    _job("exit_status", "The exit status of a job that has ended.", lambda s: s.job.exit_status),
    _job("failed_steps", "Its steps that failed; absent if none.",
         lambda s: s.job.failed_step_count or None),
    Family("drmon_job_floor", ("job_id", "figure"),
           "1 for each of its totals that is only a lower bound, by its key in the API.",
           _floors, Bulk.JOB),
    _job("partial", "1 if the job's totals lack one of its hosts; otherwise absent.",
         lambda s: s.job.partial or None),
    _job("sampled", "1 if an ended attempt's totals rest on its last samples; otherwise absent.",
         lambda s: s.job.sampled or None),
    _job("stale", "1 if the job's state or usage is out of date; otherwise absent.",
         lambda s: s.job.stale or None),

    _task("cpu_seconds_total", "CPU time of one task of a parallel job.",
          lambda s: s.task_cpu_times),
    _task("memory_bytes", "Memory that one task of a parallel job holds now.",
          lambda s: s.task_memories),
    _task("run_queue_wait_ratio",
          "Of the time that a task's threads lately wanted a CPU, the part spent waiting for one.",
          lambda s: s.task_waits),

    Family("drmon_owner_jobs", ("owner", "state"), "Unfinished jobs by owner.",
           lambda s: s.owner_jobs.items()),
    Family("drmon_owner_slots_used", ("owner", "queue"), "Slots held, by owner and queue.",
           lambda s: s.owner_slots.items()),
    Family("drmon_owner_memory_bytes", ("owner", "queue"),
           "Memory that jobs hold on reporting hosts, by owner and queue.",
           lambda s: s.owner_memory.items()),
    _waste("idle_slots",
           "Slots asked for less CPUs lately busy, of running jobs that are wholly measured.",
           lambda w: w.idle_slots),
    _waste("unmeasured_slots",
           "Slots of the other running jobs, which count as neither busy nor idle.",
           lambda w: w.unmeasured_slots),
    _waste("gpus", "GPUs that jobs hold, a part of one as that part; absent if none.",
           lambda w: w.gpus),
    _waste("idle_gpus", "Those that a host agent sees no process of their job have open.",
           lambda w: w.idle_gpus),
    _waste("planned_memory_bytes",
           "Memory set aside for jobs that hold slots: their planned memory, or else their limit.",
           lambda w: w.planned_memory),
    _waste("unused_memory_bytes",
           "The part of that beyond each job's peak so far, of running jobs whose peak is exact.",
           lambda w: w.unused_memory),
    Family("drmon_owner_default_limit_jobs", ("owner", "queue", "origin"),
           "Jobs that hold slots with a wallclock or memory that is INHERITED, or EQUALS_DEFAULT.",
           _default_limits),
    Family("drmon_owner_cpu_seconds_total", ("owner", "queue"),
           "CPU time by owner and queue. It outlives jobs and restarts.",
           lambda s: s.cpu_totals.items()),
    *OUTCOME_FAMILIES,
    *ACCOUNT_FAMILIES,

    Family("drmon_machine_info", ("machine", "os", "arch"), "Always 1.", _machine_labels),
    _machine("sockets", "Processor sockets.", lambda m: m.sockets),
    _machine("cores_per_socket", "Cores in each socket.", lambda m: m.cores_per_socket),
    _machine("threads_per_core", "Hardware threads in each core; 1 when unknown.",
             lambda m: m.threads_per_core),
    _machine("slots", "Single-slot jobs that can run at once.", lambda m: m.slots),
    Family("drmon_machine_slots_used", ("machine",),
           "Slots that jobs hold. Slurm frees those of a suspended job.",
           lambda s: Column(s.machine_keys, s.slots_used)),
    _machine("available", "1 if it can run jobs.", lambda m: m.available),
    _host("load1", "The one-minute load average.", lambda h, _: h.load),
    _machine("physical_memory_bytes", "Installed memory.", lambda m: m.phys_memory),
    _machine("virtual_memory_bytes", "Installed memory plus swap.", lambda m: m.virt_memory),
    _machine("rating_hs06", "The speed of one slot, in HS06 whichever benchmark it was given in.",
             lambda m: m.rating.si00 / SI00_PER_HS06 if m.rating else None),
    _machine("agent_up", "1 if its host agent is reporting; absent while the daemon cannot tell.",
             lambda m: m.has_agent),
    _machine("powered_down", "1 if the scheduler has powered it down; otherwise absent.",
             lambda m: m.powered_down or None),
    _host("unmeasured_jobs", "Running jobs that its agent cannot measure; absent if none.",
          lambda h, s: s.cluster.unmeasured.get(h.name)),
    _machine("known_to_scheduler", "0 if the scheduler has no host of this name.",
             lambda m: m.known_to_scheduler),
    _host("last_report_timestamp_seconds", "When its agent was last heard.", lambda h, _: h.heard),
    _host("job_cpu_seconds_total", "CPU time of jobs on it since the daemon started.",
          lambda h, _: None if h.heard is None else h.cpu_seconds),
    _host("job_memory_bytes", "Memory that jobs hold on it now.",
          lambda h, s: None if h.silent else _within_64_bits(s.machine_memory.get(h.name, 0))),
    _host("memory_used_bytes", "Memory that is not available to new programs.",
          lambda h, _: memory_used(h)),
    Family("drmon_machine_memory_allocated_bytes", ("machine",),
           "Memory that the scheduler has set aside on it.",
           lambda s: Column(s.machine_keys, s.memory_allocated)),
    _host("stray_processes", "Users' processes that belong to no job.",
          lambda h, _: stray_processes(h)),
    _host("stray_cpus", "CPUs that those keep busy; absent if there are none.",
          lambda h, _: _of_strays(h, "cpus")),
    _host("stray_memory_bytes", "Memory that those hold; absent if there are none.",
          lambda h, _: _of_strays(h, "memory")),
    _flagged("suspect", "1 while it is flagged for failing jobs; otherwise absent.", lambda _: 1),
    _flagged("suspect_failures", "The failures that its flag rests on.", lambda f: f.failures),

    Family("drmon_gpu_info", ("machine", "gpu", "uuid", "name"), "Always 1.",
           lambda s: (((*key, g.uuid, g.name or ""), 1) for key, g, _ in s.gpus)),
    _gpu_now("utilization_ratio", "Busy share of the GPU's time.", lambda r: r.utilization),
    _gpu_now("memory_used_bytes", "The GPU's memory in use.", lambda r: r.memory),
    _gpu("memory_bytes", "The GPU's installed memory.", lambda g: g.total_memory),
    _gpu_now("power_watts", "Power that the GPU draws.", lambda r: r.power),

    _queue("slots", "The queue's slots.", lambda q: q.slots),
    _queue("slots_used", "The queue's slots in use.", lambda q: q.slots_used),

    Family("drmon_reservation_info", ("reservation_id", "name", "owner"), "Always 1.",
           lambda s: (((r.reservation_id, r.reservation_name or "", r.owner or ""), 1)
                      for r in s.reservations)),
    Family("drmon_reservation_slots_reserved", ("reservation_id", "machine"),
           "Slots that the reservation has on a host.",
           lambda s: _held(s, lambda r: r.reserved_machines)),
    Family("drmon_reservation_slots_used", ("reservation_id", "machine"),
           "Slots on a host held by running and suspended jobs that name the reservation.",
           lambda s: _held(s, lambda r: r.used_machines)),
    Family("drmon_reservation_slots_outside", ("reservation_id", "machine"),
           "Reserved slots on a host held by jobs that do not name the reservation.",
           lambda s: _held(s, lambda r: None if r.outside_slots is None else r.outside_machines)),
    _reservation("jobs", "Running and suspended jobs that name the reservation.",
                 lambda r: len(r.job_ids)),
    _reservation("reserved_slot_seconds", "Reserved slots times the time that has passed in it.",
                 lambda r: r.reserved_slot_time),
    _reservation("used_slot_seconds", "Slot time that its jobs held. A late record can lower it.",
                 lambda r: r.used_slot_time),
    _reservation("floor", "1 if its reserved slot seconds are only a floor; otherwise absent.",
                 lambda r: bool(r.floors) or None),
    _reservation("stale", "1 if its scheduler's data is old or restricted; otherwise absent.",
                 lambda r: r.stale or None),
    _reservation("maintenance", "1 for a maintenance window; otherwise absent.",
                 lambda r: r.maintenance or None),
    _reservation("start_timestamp_seconds", "When it starts.", lambda r: r.reserved_start_time),
    _reservation("end_timestamp_seconds", "When it ends.", lambda r: r.reserved_end_time),

    _scheduler("stale", "1 if its last poll failed or its agent is silent.", lambda f: f.stale),
    _scheduler("restricted", "1 if the scheduler hides jobs or resources from its agent's account.",
               lambda f: f.restricted is not None),
    _scheduler("last_success_timestamp_seconds", "When its last good poll was reported.",
               lambda f: f.last_success),
    _scheduler("poll_duration_seconds", "How long its last poll took.", lambda f: f.poll_duration),

    Family("drmon_outbox_records", ("kind", "agent"),
           "Records that a reporting agent holds and that the daemon has not receipted.",
           _backlogs),
    Family("drmon_agent_info", ("kind", "agent", "version"),
           "Always 1. `version` is the drmon that the agent last ran.", _agent_versions),

    Family("drmon_build_info", ("version", "store_id"), "Always 1.",
           lambda s: [((__version__, s.cluster.store_id), 1)]),
    _daemon("broker_connected", "1 if the daemon is connected to the broker.",
            lambda s: s.health.connected),
    Family("drmon_broker_denied", ("topics",),
           "1 for each kind of topic that the broker drops when the daemon publishes it.",
           lambda s: (((name,), 1) for name in s.health.denied)),
    _daemon("events_total", "Job events in this store's life.", lambda s: s.cluster.sequence),
    _daemon("events_unpublished", "Events that the broker has yet to take.",
            lambda s: s.health.unpublished),
    _daemon("unnamed_jobs", "Jobs that have usage but that the scheduler has not named.",
            lambda s: len(s.cluster.jobs.unnamed())),
    _daemon("unnamed_jobs_forgotten_total", "Unnamed jobs whose usage was discarded.",
            lambda s: s.cluster.losses["unnamed"]),
    _counts("messages_received_total", "channel", "Messages from agents.",
            ("machine", "status", "usage", "records"), lambda s, k: s.health.received.get(k, 0)),
    _counts("messages_dropped_total", "reason",
            "Messages that were invalid, past a limit, in an overload, denied, or from a second "
            "agent under one name (replaced) or for one scheduler (standby).",
            ("invalid", "limit", "overload", "replaced", "standby", "denied"),
            lambda s, k: s.cluster.losses[k] if k in ("replaced", "standby")
            else s.health.dropped.get(k, 0)),
    _counts("records_lost_total", "reason",
            "Records that were invalid, past a limit, no longer in an outbox (gap), or not their "
            "sender's to give (foreign).",
            ("invalid", "limit", "gap", "foreign"), lambda s, k: s.cluster.losses[k]),
    Family("drmon_series_dropped", ("kind",), "Series left out of this scrape for the budget.",
           lambda s: (((kind,), count) for kind, count in s.left_out.items())),
)
# fmt: on
