"""Whether a job failed on a host that is flagged, or that was at the time."""

from collections.abc import Iterator

from drmon_daemon.findings.evidence import Evidence, Note, Rule, with_option
from drmon_daemon.findings.script_lines import array_option, exclude_option
from drmon_daemon.state.array_model import ERROR
from drmon_daemon.state.failure_model import Flag
from drmon_daemon.state.views.suspicion import failures_in_words
from drmon_schemas.enums import PLACED, JobState
from drmon_schemas.findings import FindingKind
from drmon_schemas.task_ids import task_ids_text
from drmon_schemas.units import counted

#: The most hosts that an array is told of.
MAX_HOSTS = 5


def bad_host(evidence: Evidence) -> Iterator[Note]:
    """A job that runs now is told nothing: it has got past its start, or has moved elsewhere."""
    job = evidence.job
    if job.array:
        yield from _of_array(evidence)
    elif job.attempts and job.state not in (*PLACED, JobState.DONE):
        attempt = job.attempts[-1]
        if (failed := attempt.blamed_at) is not None:
            hosts = {share.machine_name for share in attempt.machines}
            for flag in evidence.cluster.failures.flags.values():
                if flag.since <= failed <= flag.latest and flag.host in hosts:
                    what = "The job" if job.end else "The job's last attempt"
                    yield _note(evidence, flag, what, "Submit it again" if job.end else None)


def _of_array(evidence: Evidence) -> Iterator[Note]:
    job, words = evidence.job, evidence.words
    assert job.array
    mark_of, notes = job.array.tasks.mark_of, []
    for flag in evidence.cluster.failures.flags.values():
        if (tasks := flag.arrays.get(job.number)) is None:
            continue
        # A task that was requeued may have succeeded since.
        numbers = sorted({n for n in tasks.numbers if mark_of(n) in (JobState.FAILED, ERROR)})
        whole = tasks.count == len(tasks.numbers)
        if whole and not numbers:
            continue
        ids = task_ids_text([range(n, n + 1) for n in numbers]) if whole else None
        rerun = "Submit the failed tasks again"
        if option := ids and array_option(words, ids):
            rerun += f" with {option}"
        count = len(numbers) if whole else tasks.count
        note = _note(evidence, flag, f"{counted(count, 'task')} of the array", rerun)
        notes.append((count, note._replace(array_task_ids=ids)))
    yield from (note for _, note in sorted(notes, key=lambda each: -each[0])[:MAX_HOSTS])


def _note(evidence: Evidence, flag: Flag, what: str, rerun: str | None) -> Note:
    words, standing = evidence.words, flag.cleared is None
    summary = (
        f"{what} failed on {flag.host}, which {'is' if standing else 'was'} probably at fault: "
        f"{failures_in_words(flag, 'there')}."
    )
    avoid = f"keep off that {words.host}{with_option(exclude_option(words, flag.host))}"
    if rerun is None:
        advice = "It waits to run again; release it if it is held."
        advice += f" In new jobs, {avoid}." if standing else ""
    elif standing:
        advice = f"{rerun}, and {avoid}. Tell the admins if the {words.host} still takes jobs."
    else:
        advice = f"{rerun}. The flag has cleared, but if the failure comes back, {avoid}."
    own = [job for job in reversed(flag.jobs) if job.job_id != evidence.job.ref.job_id]
    return Note(summary, advice, machines=[flag.host], jobs=own)


RULES: dict[FindingKind, Rule] = {FindingKind.BAD_HOST: bad_host}
