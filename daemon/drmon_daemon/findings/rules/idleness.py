"""CPUs that a job holds and does not use."""

import math
from collections.abc import Iterator

from drmon_daemon.findings.evidence import Evidence, Note, Rule, with_option
from drmon_daemon.findings.work import Work, major
from drmon_daemon.state.figures.demand import BUSY, NOTHING, demand_time
from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.model import short_name
from drmon_daemon.state.usage.activity import BYTE, QUIET
from drmon_schemas.findings import FindingKind
from drmon_schemas.units import counted, duration, first_few, percent


def _cpu_work(evidence: Evidence) -> tuple[Work, float] | None:
    """The attempt's work and slots, if it is sure to have left enough CPU time unused to matter."""
    work = evidence.work(patient=True)
    if work is None or not (work.use.cpu_is_exact and work.slots) or work.strays_on:
        return None
    if work.use.attempt.earlier_sizes or (work.running and work.present_demand is None):
        return None
    idle = work.slots * work.seconds - work.demand
    return (work, work.slots) if idle >= evidence.thresholds.least_idle_cpu_time else None


def _use_text(evidence: Evidence, work: Work, slots: float) -> str:
    cpus = (work.use.cpu_time or 0) / work.seconds
    figure = f"{cpus:.{2 if cpus < 0.95 else 1}f}" if cpus >= NOTHING else f"under {NOTHING}"
    return (
        f"{'has used' if work.running else 'used'} {figure} of its "
        f"{counted(round(slots), evidence.words.slot)} over {duration(round(work.seconds))}"
    )


def _ask_for(evidence: Evidence, work: Work, slots: int | None) -> str:
    words, asked, held = evidence.words, work.use.memory_asked, work.use.peak.held
    count = f"fewer {words.slot}s" if slots is None else counted(slots, words.slot)
    how = with_option(None if slots == 1 else words.cpus_option)
    if words.tasks_option:
        how = f" in all ({words.tasks_option} times {words.cpus_option})"
    # Memory that is asked for by the slot shrinks with the slots.
    needs = asked and held and held > (slots or 1) * asked / (work.slots or 1) / 2
    return f"Ask for {count}{how}{' and the same memory' if needs else ''}"


def one_host(evidence: Evidence) -> Iterator[Note]:
    if (found := _cpu_work(evidence)) is None or len(found[0].use.attempt.hosts) < 2:
        return
    work, words = found[0], evidence.words
    demands = {host: sum(map(demand_time, tasks)) for host, tasks in work.by_host.items()}
    busiest = max(demands, key=demands.__getitem__, default="")
    if not demands or demands[busiest] < max(0.95 * work.demand, 0.1 * work.seconds):
        return
    names = {short_name(s.machine_name): s.machine_name for s in work.use.attempt.machines}
    idle = [name for host, name in names.items() if host != busiest]
    slots = sum(work.use.attempt.slots_on(name) or 0 for name in idle)
    if busiest not in names or slots * work.seconds < evidence.thresholds.least_idle_cpu_time:
        return
    if work.use.attempt.gpus != 0 or evidence.works_on(idle):
        return
    does, been = (
        ("is", "has been" if slots == 1 else "have been") if work.running else ("was", "stayed")
    )
    start = f"Start the program with {words.launcher}" if words.launcher else "Start it"
    yield Note(
        f"All its work {does} on {names[busiest]}, while {counted(slots, words.slot)} on "
        f"{first_few(idle, 3)} {been} idle "
        f"for {duration(round(work.seconds))}.",
        f"{start} on every {words.host} if it uses MPI. If it only has threads, ask for one "
        f"{words.host}{with_option(words.one_host and f'`{words.one_host}`')}.",
        machines=[names[busiest], *idle],
    )


def one_thread(evidence: Evidence) -> Iterator[Note]:
    if (found := _cpu_work(evidence)) is None or not found[0].by_host:
        return
    (work, slots), words = found, evidence.words
    tasks, wanted = major(work.tasks), work.demand / work.seconds
    if slots < 1.5 or not 0.5 <= wanted <= 1.2 or (work.present_demand or 0) > 1.5:
        return
    if work.use.attempt.gpus != 0 or not all(task.threads for task in tasks):
        return
    # A library may start a busy thread for each CPU as it loads, so a steady one counts as it is.
    steady = wanted >= 0.9 and (_peak(evidence, work) or math.inf) <= 1.5
    threads = work.most_at_once(
        tasks,
        lambda task: (
            max(1, task.threads.busy if steady else task.threads.most_busy) if task.threads else 0
        ),
    )
    if threads != 1 or (round(slots) == 2 and _counts_hardware_threads(evidence, work)):
        return
    yield Note(
        f"Only one thread {'is' if work.running else 'was'} busy: it "
        f"{_use_text(evidence, work, slots)}.",
        f"{_ask_for(evidence, work, 1)}. Or "
        + (f"start an MPI program with {words.launcher}, and " if words.launcher else "")
        + "tell a threaded program how many CPUs it has"
        + (f", as with `OMP_NUM_THREADS={words.cpus_variable}`." if words.cpus_variable else "."),
        tasks,
    )


def idle_cpus(evidence: Evidence) -> Iterator[Note]:
    if (found := _cpu_work(evidence)) is None or found[0].use.attempt.gpus != 0:
        return
    work, slots = found
    wanted, least = work.demand / work.seconds, evidence.thresholds.least_cpu_use
    most_delay = evidence.thresholds.most_delay
    machines = [share.machine_name for share in work.use.attempt.machines]
    summary = f"It {_use_text(evidence, work, slots)}"
    if wanted < NOTHING and _does_nothing(evidence, work, slots):
        advice = "Check that the program has started, and is not waiting for input or a server."
        yield Note(f"{summary}, which is next to nothing.", advice, machines=machines)
        return
    # A job cannot ask for less than one.
    if slots < 1.5:
        return
    # A job that is busy by now is past a slow start.
    wanted = max(wanted, work.present_demand or 0)
    few_threads = wanted <= 0.55 * slots and _lacks_threads(evidence, work, slots)
    # Waits for a CPU are a lower bound, so where they are long they cannot show idleness.
    if not few_threads and work.demand >= BUSY * work.seconds and work.delay >= most_delay:
        return
    peak = _peak(evidence, work)
    enough = None if peak is None else max(1, math.ceil(max(peak, wanted) - 0.1))
    if (peak is not None and peak >= 0.75 * slots) or (enough or 0) >= slots:
        if wanted >= least / 2 * slots:
            return
        advice = "It needs them all only at times: run its other phases as smaller jobs."
    elif wanted < least * slots or few_threads:
        advice = f"{_ask_for(evidence, work, enough)}, or give the program more threads or work."
    else:
        return
    yield Note(
        f"{summary}, which is {percent((work.use.cpu_time or 0) / work.seconds / slots)}.",
        advice,
        machines=machines,
    )


def _does_nothing(evidence: Evidence, work: Work, slots: float) -> bool:
    """A job with one slot may well wait for a while, or only copy or download."""
    records = evidence.usage.coverage.records if work.running else []
    paces = [r.activity for r in records if r.activity and r.usage.finish_time is None]
    if any(pace.quiet_time < pace.active_time for pace in paces):
        return False
    if slots >= 1.5:
        return True
    counts = [n for task in work.tasks for n in (task.read_bytes, task.written_bytes)]
    moved = not counts or None in counts or BYTE * sum(filter(None, counts)) > QUIET * work.seconds
    quiet = min([work.seconds, *(pace.quiet_time for pace in paces)])
    return not moved and quiet >= evidence.thresholds.stall_time


def _lacks_threads(evidence: Evidence, work: Work, slots: float) -> bool:
    """Whether the job has never had busy threads for more than half of its slots."""
    tasks = major(work.tasks)
    if not work.by_host or not all(task.threads and task.threads.most_busy for task in tasks):
        return False
    threads = work.most_at_once(tasks, lambda task: task.threads.most_busy if task.threads else 0)
    # Many programs run best with one thread on each core.
    most = slots / 2 - (0.5 if _counts_hardware_threads(evidence, work) else 0)
    return slots > 2.5 and threads <= most


def _counts_hardware_threads(evidence: Evidence, work: Work) -> bool:
    """Whether the job's slots are hardware threads, of which a core has several."""
    for share in work.use.attempt.machines[:1]:
        host = evidence.cluster.hosts.get(share.machine_name)
        if host and (info := host.listed or host.facts):
            cores = (info.sockets or 1) * (info.cores_per_socket or 1)
            return info.threads_per_core > 1 and (info.slots or math.inf) > cores
    return False


def _peak(evidence: Evidence, work: Work) -> float | None:
    """The CPUs that the job wanted in its busiest stretch."""
    steps = [cpus for cpus in job_series(evidence.job, "").cpus if cpus is not None]
    used = work.use.cpu_time
    return max(steps) * work.demand / used if steps and used else None


RULES: dict[FindingKind, Rule] = {
    FindingKind.ONE_HOST: one_host,
    FindingKind.ONE_THREAD: one_thread,
    FindingKind.IDLE_CPUS: idle_cpus,
}
