"""Reads Slurm's books whole."""

from typing import NamedTuple

from drmon_agents.scheduler.books import BooksError, joined
from drmon_schemas.reports import Accounting, TasksCancelled


class Reading(NamedTuple):
    slices: list
    #: The message of the BooksError that ended the reading.
    error: str | None

    @property
    def records(self):
        """In an order that does not depend on the slices."""
        jobs = sorted((job for each in self.slices for job in each.jobs), key=lambda j: j.job_id)
        return [record for job in jobs for record in job.records]

    @property
    def remarks(self):
        return "\n".join(remark for each in self.slices for remark in each.remarks)

    @property
    def covered(self):
        return joined(each.covered for each in self.slices if each.covered)

    @property
    def cancelled(self):
        return {r.array_job_id: r.task_ids for r in self.records if isinstance(r, TasksCancelled)}

    def ends(self, job_id=None):
        """The ends of the attempts of one job, or of all."""
        ends = (each for each in self.records if isinstance(each, Accounting) and each.end)
        return [each for each in ends if job_id is None or each.job_id == str(job_id)]


async def read(books, since=0.0, until=4e9):
    slices = []
    try:
        async for each in books.slices(since, until):
            slices.append(each)
    except BooksError as error:
        return Reading(slices, str(error))
    return Reading(slices, None)


def slot_time(end):
    if end.stretches:
        return sum((s.finish - s.start - s.suspended_time) * s.slots for s in end.stretches)
    return (end.finish_time - end.start_time - (end.suspended_time or 0)) * end.job.slots
