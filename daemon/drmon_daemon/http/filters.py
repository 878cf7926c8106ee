"""The query parameters that pick jobs, in every list and in the report."""

from drmon_daemon.http.routing import BareQuery, Search
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.storage.selection import JobFilter


class FilterQuery(BareQuery):
    owner: str | None = None
    queue: str | None = None
    account: str | None = None
    project: str | None = None
    qos: str | None = None
    machine: str | None = None
    name: str | None = None
    reservation_id: str | None = None
    array_job_id: str | None = None
    owner_prefix: Search | None = None


def job_filter(query: FilterQuery, visible: VisibilityFilter, queue_column: str) -> JobFilter:
    """A list goes by the job's last queue, and the report by each attempt's."""
    labels = {
        "array_job_id": query.array_job_id,
        "reservation": query.reservation_id,
        "owner": visible.owner_filter(query.owner),
        "account": query.account,
        "project": query.project,
        "qos": query.qos,
        queue_column: query.queue,
        "name": query.name,
    }
    given = {column: value for column, value in labels.items() if value is not None}
    return JobFilter(given, query.machine, leader=visible.leader, owner_prefix=query.owner_prefix)
