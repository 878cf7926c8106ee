"""Paces the saving of jobs that only samples have changed: in rounds, a few at each tick."""

from collections.abc import Mapping

from drmon_daemon.state.model import Job

#: In seconds: the least time between the starts of two rounds, and the most for one round.
INTERVAL, LONGEST_ROUND = 60.0, 300.0
#: Tasks that are saved each second, unless a round would then be too long.
RATE = 500
#: Saving a job costs as much as saving this many of its tasks.
JOB_WEIGHT = 15
#: A crash would cost a job of less than this many seconds most of its series. While one runs,
#: rounds come sooner: as often as `EARLY_INTERVAL` and this many tasks a second both allow.
YOUNG, EARLY_INTERVAL, EARLY_RATE = 120.0, 2.0, 100


def oldest(unsaved: Mapping[int, Job], tasks: float) -> list[Job]:
    """The jobs that have waited longest, up to a total of about this many tasks."""
    jobs = []
    for job in unsaved.values():
        if tasks <= 0:
            break
        jobs.append(job)
        tasks -= job.record_count + JOB_WEIGHT
    return jobs


class Checkpoints:
    def __init__(self, unsaved: Mapping[int, Job], clock: float) -> None:
        self._unsaved, self._last_round = unsaved, clock
        self._left, self._rate = 0.0, float(RATE)

    def share(self, clock: float, seconds: float) -> float:
        """How many tasks to save in a tick of that length."""
        if self._left <= 0 and self._is_due(clock - self._last_round):
            self._last_round, self._left = clock, self._weight() + 1.0
            self._rate = max(RATE, self._left / LONGEST_ROUND)
        share = min(self._left, self._rate * seconds)
        self._left -= share
        return share

    def _is_due(self, waited: float) -> bool:
        if waited >= INTERVAL:
            return True
        allowed = waited * EARLY_RATE
        # The count comes first, so that a large cluster's jobs are not visited at each tick.
        if waited < EARLY_INTERVAL or JOB_WEIGHT * len(self._unsaved) > allowed:
            return False
        return self._weight() <= allowed and any(map(_is_young, self._unsaved.values()))

    def _weight(self) -> int:
        jobs = self._unsaved.values()
        return sum([job.record_count for job in jobs]) + JOB_WEIGHT * len(jobs)


def _is_young(job: Job) -> bool:
    return job.series is not None and job.update_time - job.series.start < YOUNG
