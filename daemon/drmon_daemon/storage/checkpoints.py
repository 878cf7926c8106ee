"""Paces the saving of jobs that only samples have changed: in rounds, a few at each tick."""

from collections.abc import Mapping

from drmon_daemon.state.model import Job

#: In seconds: the least time between the starts of two rounds, and the most for one round.
INTERVAL, LONGEST_ROUND = 60.0, 300.0
#: Tasks that are saved each second, unless a round would then be too long.
RATE = 500
#: Saving a job costs as much as saving this many of its tasks.
JOB_WEIGHT = 15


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
        self._unsaved, self._next_round = unsaved, clock + INTERVAL
        self._left, self._rate = 0.0, float(RATE)

    def share(self, clock: float, seconds: float) -> float:
        """How many tasks to save in a tick of that length."""
        if self._left <= 0 and clock >= self._next_round:
            self._next_round = clock + INTERVAL
            jobs = self._unsaved.values()
            self._left = sum([job.record_count for job in jobs]) + JOB_WEIGHT * len(jobs) + 1
            self._rate = max(RATE, self._left / LONGEST_ROUND)
        share = min(self._left, self._rate * seconds)
        self._left -= share
        return share
