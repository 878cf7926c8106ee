"""What holds a job's threads up."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from drmon_daemon.findings.evidence import Evidence, Note, Rule, with_option
from drmon_daemon.findings.work import Work, major
from drmon_daemon.state.figures.demand import cpu_mask, demand_time
from drmon_daemon.state.figures.series import GAP
from drmon_daemon.state.signs_model import Crowder, Signs
from drmon_schemas.findings import FindingKind
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.units import counted, duration, first_few, percent, size

#: Fewer major faults a second than this are a program reading its own files.
LEAST_FAULTS = 1
#: Less swap than this is pages that the kernel found unused.
LEAST_SWAP = 16 * 2**20
#: Without the kernel's own count, the time that threads are blocked rests on one look a sample.
LEAST_SAMPLES = 12


def _blocked(task: TaskUsage) -> float:
    return task.threads.blocked_time if task.threads else 0.0


def _paging(task: TaskUsage) -> float:
    faults = task.threads.major_faults if task.threads else 0
    return task.pressure.memory if task.pressure else _blocked(task) if faults else 0.0


def _reading(task: TaskUsage) -> float:
    # The kernel does not count all waits for a network file system as I/O pressure.
    return max(_blocked(task), task.pressure.io if task.pressure else 0.0)


def swapping(evidence: Evidence) -> Iterator[Note]:
    signs = evidence.job.present_signs or Signs(0)
    counted_by_kernel = any(task.pressure and task.pressure.memory for task in evidence.tasks)
    if not (counted_by_kernel or signs.filled_limit or signs.peak_swap >= LEAST_SWAP):
        return
    if (work := evidence.work(patient=False)) is None:
        return
    faults = sum(task.threads.major_faults for task in work.tasks if task.threads)
    lost, tasks = work.stalled(_paging)
    # On a fast disk, most of the cost of paging is the kernel's CPU time, which is no stall.
    most = evidence.thresholds.most_delay / (3 if counted_by_kernel else 1)
    if faults < LEAST_FAULTS * work.seconds or lost < most * work.seconds:
        return
    swap = f"up to {size(signs.peak_swap)} in swap" if signs.peak_swap >= LEAST_SWAP else ""
    full = f"its {size(signs.filled_limit)} of memory full" if signs.filled_limit else ""
    cause = " and ".join(filter(None, (swap, full)))
    yield Note(
        f"It {_spent(work, lost)} waiting for pages to come back from disk"
        + (f", with {cause}." if cause else "."),
        "Ask for more memory, or work on less data at a time."
        if full
        else f"The {evidence.words.host} itself may be short of memory. Ask for all that the job "
        "needs, and tell the admins if it did.",
        tasks,
    )


def _spent(work: Work, lost: float) -> str:
    verb = "has spent" if work.running else "spent"
    return f"{verb} {percent(lost / work.seconds)} of its {duration(round(work.seconds))}"


def throttled(evidence: Evidence) -> Iterator[Note]:
    tasks, most = [t for t in evidence.tasks if t.throttled_time], evidence.thresholds.most_delay
    if not tasks or (work := evidence.work(patient=False)) is None or not work.use.cpu_is_exact:
        return
    held, used = sum(task.throttled_time or 0 for task in tasks), work.use.cpu_time or 0
    if held >= most * (held + used) and held >= most * work.seconds:
        yield Note(
            f"A CPU quota {'has held' if work.running else 'held'} its threads back for "
            f"{duration(round(held))}, beside {duration(used)} of CPU time in "
            f"{duration(round(work.seconds))}.",
            f"Run fewer threads, or ask for more CPUs{with_option(evidence.words.cpus_option)}.",
            major(tasks, lambda task: task.throttled_time or 0),
        )


def noisy_neighbour(evidence: Evidence) -> Iterator[Note]:
    signs, thresholds = evidence.job.present_signs, evidence.thresholds
    if not (signs and signs.crowding) or (work := evidence.work(patient=False)) is None:
        return
    spells = {
        machine: spell
        for machine, spell in signs.crowding.items()
        if spell.seconds >= thresholds.least_run / 2
        and (
            evidence.now - spell.latest <= GAP * evidence.interval(machine)
            if work.running
            else spell.lost >= thresholds.most_delay / 2 * work.seconds
        )
    }
    if not spells:
        return
    machine, spell = max(spells.items(), key=lambda each: each[1].lost)
    words, crowders = evidence.words, spell.crowders
    if all(crowder.job.owner == evidence.job.owner for crowder in crowders):
        advice = "That work is your own: keep it to the CPUs that it has asked for."
    else:
        advice = f"Tell the admins, who can confine jobs to their own CPUs on each {words.host}."
    if any(crowder.pinned for crowder in crowders):
        advice = (
            "Leave pinning to the scheduler; Open MPI pins by itself unless given `--bind-to none`."
        )
    elif words.exclusive:
        advice += f" `{words.exclusive}` keeps other jobs off its {words.host}s."
    yield Note(
        f"For {duration(round(spell.seconds))} on {machine} it "
        f"{'has waited' if work.running else 'waited'} for a CPU "
        f"{percent(spell.lost / spell.seconds)} of the time, while "
        f"{first_few([_crowder(evidence, each) for each in crowders], 2, ', and ')}.",
        advice,
        machines=[machine, *spells],
        jobs=[crowder.job for crowder in crowders if crowder.job.job_id],
    )


def _crowder(evidence: Evidence, crowder: Crowder) -> str:
    job, seen = crowder.job, evidence.sees(crowder.job)
    owner = job.owner if seen and job.owner else "another user"
    if not job.job_id:
        return f"processes of {owner} that belong to no job used {crowder.cpus:.1f} CPUs"
    name = f"job {job.job_id} of {owner}" if seen else "another user's job"
    if crowder.pinned:
        return f"{name} was pinned to the same CPUs"
    slots = counted(crowder.slots, evidence.words.slot) if crowder.slots else "no allocation"
    return f"{name} ran {counted(max(1, round(crowder.cpus)), 'busy thread')} on {slots}"


def too_many_threads(evidence: Evidence) -> Iterator[Note]:
    if (work := evidence.work(patient=False)) is None or work.use.attempt.earlier_sizes:
        return
    notes = {
        host: note
        for host, tasks in work.by_host.items()
        if (note := _overcrowded(evidence, work, host, major(tasks)))
    }
    if notes:
        tasks = [task for note in notes.values() for task in note.tasks]
        yield next(iter(notes.values()))._replace(tasks=tasks)


def _overcrowded(evidence: Evidence, work: Work, host: str, tasks: list[TaskUsage]) -> Note | None:
    demand = sum(map(demand_time, tasks))
    if (wanted := demand / work.seconds) < 1.5 or not all(task.threads for task in tasks):
        return None
    slots = work.use.attempt.slots_on(host) if evidence.job.is_scheduled else None
    masks = [cpu_mask(task.cpu_affinity) for task in tasks]
    allowed = reduce(or_, masks).bit_count() if all(masks) else None
    threads = work.most_at_once(tasks, lambda task: task.threads.most_busy if task.threads else 0)
    delay = 1 - sum(task.cpu_time or 0 for task in tasks) / demand
    waits = delay >= evidence.thresholds.most_delay
    words, machine = evidence.words, tasks[0].machine_name
    runs, wait = ("runs", "wait") if work.running else ("ran", "waited")
    waiting = f"so they {wait} for a CPU {percent(delay)} of the time"
    start = f"On {machine} it {runs} {threads} busy threads"
    # A pipeline's few stages, or a helper thread, are no fault.
    if slots and threads > slots and wanted >= max(1.5 * slots, slots + 1.5):
        taking = f"and {'takes' if work.running else 'took'} CPUs that it did not ask for"
        each = (len(tasks) == 1 and words.cpus_variable) or max(1, slots // len(tasks))
        return Note(
            f"{start} on {counted(slots, words.slot)}, {waiting if waits else taking}.",
            f"Limit its threads, as with `OMP_NUM_THREADS={each}`, "
            f"or ask for more {words.slot}s{with_option(words.cpus_option)}.",
            tasks,
        )
    if allowed and waits and threads > allowed and wanted >= 1.5 * allowed:
        if slots is None:
            advice = f"Limit its threads, as with `OMP_NUM_THREADS={allowed}`."
            return Note(f"{start} on {counted(allowed, 'CPU')}, {waiting}.", advice, tasks)
        if allowed < min(slots, evidence.cpus_of(machine) or 0):
            pinned = f"pinned to only {allowed} of its {counted(slots, words.slot)}"
            return Note(
                f"{start}, {pinned}, {waiting}.",
                "Check the pinning: give each task as many CPUs as it has threads"
                f"{with_option(words.cpus_option)}, and give mpirun `--bind-to none`.",
                tasks,
            )
    return None


def io_wait(evidence: Evidence) -> Iterator[Note]:
    if (work := evidence.work(patient=True)) is None or not work.use.cpu_is_exact:
        return
    lost, tasks = work.stalled(_reading)
    most = evidence.thresholds.most_io_wait
    # A thread that reads ahead is stalled too, while the others compute.
    computing = (work.use.cpu_time or 0) / work.seconds / (work.slots or 1)
    if not tasks or not lost or lost < most * work.seconds or computing > 1 - most:
        return
    interval = max(evidence.interval(task.machine_name) for task in tasks)
    if work.seconds < LEAST_SAMPLES * interval and not all(task.pressure for task in tasks):
        return
    moved = [
        f"{verb} {size(sum(counts) / work.seconds)}/s"
        for verb, counts in (
            ("reading", [task.read_bytes or 0 for task in work.tasks]),
            ("writing", [task.written_bytes or 0 for task in work.tasks]),
        )
        if sum(counts) >= 1024 * work.seconds
    ]
    exact = not {"readBytes", "writtenBytes"} & evidence.usage.attempts[-1].sums.floors
    yield Note(
        f"It {_spent(work, lost)} waiting for a disk or a file server"
        + (f", {' and '.join(moved)}." if moved and exact else "."),
        f"Use the {evidence.words.host}'s local disk, and fewer, larger reads and writes. "
        "More CPUs would not help.",
        tasks,
    )


RULES: dict[FindingKind, Rule] = {
    FindingKind.SWAPPING: swapping,
    FindingKind.THROTTLED: throttled,
    FindingKind.NOISY_NEIGHBOUR: noisy_neighbour,
    FindingKind.TOO_MANY_THREADS: too_many_threads,
    FindingKind.IO_WAIT: io_wait,
}
