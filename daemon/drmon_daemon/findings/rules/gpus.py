"""GPUs that a job holds and does not use."""

from collections.abc import Iterator

from drmon_daemon.findings.evidence import Evidence, Note, Rule, with_option
from drmon_daemon.findings.work import Work
from drmon_daemon.state.figures.coverage import LEAST_COVERAGE
from drmon_schemas.findings import FindingKind
from drmon_schemas.units import duration, percent


def idle_gpus(evidence: Evidence) -> Iterator[Note]:
    attempt = evidence.job.current_attempt
    if not (attempt and attempt.watched_gpu_time):
        return
    work = evidence.work(patient=True)
    held = work and work.held("gpus")
    if (
        work
        and held
        and (note := _unopened(evidence, work, held) or _waiting(evidence, work, held))
    ):
        yield note._replace(machines=note.machines or [s.machine_name for s in attempt.machines])


def _gpus(work: Work, held: float) -> str:
    count = round(held / work.seconds, 2)
    return "GPU" if count == 1 else f"{count:g} GPUs"


def _unopened(evidence: Evidence, work: Work, held: float) -> Note | None:
    idle, thresholds = work.use.idle_gpu_time, evidence.thresholds
    if not idle or idle < thresholds.least_idle_gpu_time:
        return None
    # The host's first readings come late, so shares are of the time that it watched.
    share = min(1.0, idle / work.use.attempt.watched_gpu_time)
    unused = [gpu for gpu in evidence.summary.gpus if gpu.allocated and gpu.idle]
    all_along = unused and share * held >= 0.9 * work.seconds * sum(
        gpu.share or 1 for gpu in unused
    )
    if not (all_along or 1 - share < thresholds.least_gpu_use) or (work.running and not unused):
        return None
    gpus, length = _gpus(work, held), duration(round(work.seconds))
    which = "Its GPU" if gpus == "GPU" else f"{len(unused)} of its {gpus}"
    return Note(
        f"{which} {'is' if len(unused) == 1 else 'are'} open in no process, and "
        f"{percent(share)} of its GPU time has gone unused over {length}."
        if work.running
        else f"Over {length} with its {gpus}, {percent(share)} of its GPU time went to "
        "a device that no process had open.",
        "Check that the program was built for GPUs and finds them all, or ask for fewer"
        f"{with_option(evidence.words.gpus_option)}.",
        machines=[gpu.machine_name for gpu in unused],
    )


def _waiting(evidence: Evidence, work: Work, held: float) -> Note | None:
    """A program may open a GPU, and then give it little or no work."""
    signs, thresholds = evidence.job.present_signs, evidence.thresholds
    if not signs or signs.rated_gpu_time < max(LEAST_COVERAGE * held, 1e-9):
        return None
    busy, least = signs.busy_gpu_time / signs.rated_gpu_time, thresholds.least_gpu_utilization
    busy_now = any((gpu.utilization or 0) > 5 * least for gpu in evidence.summary.gpus)
    if busy >= least or busy_now or (1 - busy) * held < thresholds.least_idle_gpu_time:
        return None
    return Note(
        f"It {'has kept' if work.running else 'kept'} its {_gpus(work, held)} only "
        f"{percent(busy)} busy over {duration(round(work.seconds))}.",
        "Check that the work really runs on the GPU, and that loading data keeps up with it.",
    )


RULES: dict[FindingKind, Rule] = {FindingKind.IDLE_GPUS: idle_gpus}
