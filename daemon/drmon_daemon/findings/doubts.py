"""Says what could not be judged, so that a lack of findings does not pass for health."""

from collections.abc import Iterator

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.rules.hangs import quiet_majority
from drmon_daemon.state.figures.demand import BUSY
from drmon_schemas.enums import JobState
from drmon_schemas.units import duration, first_few, percent


def doubts(evidence: Evidence, *, explained: bool) -> Iterator[str]:
    """`explained` says that a finding has named what delays the job."""
    job, use, words = evidence.job, evidence.use, evidence.words
    if job.state is JobState.UNDETERMINED:
        yield "No record says how it ended."
    if use is None or job.array:
        return
    if evidence.is_stale and use.finish is None:
        yield "Its figures are out of date, so what it does now is not judged."
        return
    if job.holds_slots and evidence.is_ending:
        yield "Some of its tasks have just ended or are being stopped, so ask again in a minute."
        return
    yield from quiet_majority(evidence)
    if (work := evidence.work(patient=True)) is None:
        if job.state is JobState.RUNNING and job.holds_slots and not explained:
            young = evidence.work_so_far
            wait = young and duration(round(evidence.patience(young)))
            until = f"has run for {wait}" if wait else "is known to have started"
            yield f"Its use of CPUs is judged once it {until}."
        return
    most_delay = evidence.thresholds.most_delay
    if unseen := evidence.usage.attempts[-1].unseen_machines:
        yield f"Its use of CPUs is not judged, since it was not measured on {first_few(unseen, 3)}."
    elif not use.cpu_is_exact:
        yield "Its use of CPUs is not judged, since some of its CPU time may be missing."
    elif work.strays_on:
        yield (
            f"Its use of CPUs is not judged, since its owner had busy processes on "
            f"{work.strays_on} outside any job, as ranks that ssh starts are."
        )
    elif work.demand > BUSY * work.seconds and work.delay >= most_delay and not explained:
        yield (
            f"Its threads waited for a CPU {percent(work.delay)} of the time, but no one job on "
            f"its {words.host} is to blame."
        )
