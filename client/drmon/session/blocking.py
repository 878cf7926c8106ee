"""The session for programs without asyncio."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from drmon.api.connection import Api
from drmon.api.findings import get_judged_job
from drmon.api.job_ids import clean_id
from drmon.api.lookup import get_job, get_machine
from drmon.api.reports import get_report, range_zone, unix_time
from drmon.session.filters import JobFilter
from drmon.session.finding_wait import FindingWait
from drmon.session.stream import LONG_POLL, Stream, Update
from drmon.session.waiting import APPEAR_WITHIN, Wait, poll
from drmon_bus.config.loading import load
from drmon_bus.config.settings import ClientSettings
from drmon_schemas.api import Page
from drmon_schemas.consumption import Grouping, Ranking, UsageReport
from drmon_schemas.findings import Finding, Findings
from drmon_schemas.jobs import JobInfo
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

File = str | os.PathLike[str] | None
#: A number is Unix seconds.
Time = float | datetime | None


class MonitoringSession:
    """Reads from a drmon daemon. It holds no connection, so threads may share it.

    An argument that is left out comes from the settings, as for `drmon jobs`.
    """

    def __init__(
        self, url: str | None = None, *, token_file: File = None, ca_file: File = None
    ) -> None:
        given = {"url": url, "http_token_file": token_file, "http_ca_file": ca_file}
        flags = {name: None if value is None else str(value) for name, value in given.items()}
        self.api = Api.from_settings(load(ClientSettings, flags))

    def get_all_jobs(self, filter: JobFilter | None = None) -> list[JobInfo]:
        """The matching jobs, newest first, including the ended ones that the daemon still has."""
        filter = filter or JobFilter()
        if not isinstance(filter, JobFilter):
            raise TypeError("the filter must be a drmon.JobFilter")
        listed = self.api.items("jobs", Page[JobInfo], **filter.query())
        return [job for job in listed if filter.matches(job)]

    def get_job(self, job_id: str | int) -> JobInfo:
        """The newest job with this id. For an array's id, `array` describes the whole array."""
        return get_job(self.api, job_id)

    def get_findings(self, job_id: str | int) -> Findings:
        """Why the job failed, why it is slow, and what is at risk; the most important first."""
        return get_judged_job(self.api, job_id)[1]

    def get_all_machines(self, names: Collection[str] | None = None) -> list[MachineInfo]:
        return [m for m in self.api.items("machines", Page[MachineInfo]) if _among(m.name, names)]

    def get_machine_info(self, name: str) -> MachineInfo:
        return get_machine(self.api, name)

    def get_all_queues(self, names: Collection[str] | None = None) -> list[QueueInfo]:
        return [q for q in self.api.items("queues", Page[QueueInfo]) if _among(q.name, names)]

    def get_all_reservations(self) -> list[ReservationInfo]:
        return list(self.api.items("reservations", Page[ReservationInfo]))

    def get_report(
        self,
        by: Grouping | Sequence[Grouping] | str = "owner",
        *,
        since: Time = None,
        until: Time = None,
        owner: str | None = None,
        account: str | None = None,
        project: str | None = None,
        qos: str | None = None,
        queue: str | None = None,
        machine: str | None = None,
        name: str | None = None,
        reservation_id: str | int | None = None,
        array_job_id: str | int | None = None,
        time_zone: str | ZoneInfo | None = None,
        sort: Ranking = "slots",
        limit: int | None = None,
        suggestions: bool = True,
    ) -> UsageReport:
        """The report of use, waste and suggested limits. By default it covers the last 30 days.

        `by` is one grouping or two. A `datetime` with no zone is in `time_zone`; failing that, it
        is in the site's zone if rows are periods, and else local.
        """
        names = [word.strip() for word in by.split(",")] if isinstance(by, str) else list(by)
        zone_name = None if time_zone is None else str(time_zone)
        is_naive = any(isinstance(t, datetime) and t.tzinfo is None for t in (since, until))
        zone = range_zone(self.api, names, zone_name) if is_naive else None
        start, end = (unix_time(t, zone) if isinstance(t, datetime) else t for t in (since, until))
        return get_report(
            self.api,
            names,
            limit,
            since=start,
            until=end,
            owner=owner,
            account=account,
            project=project,
            qos=qos,
            queue=queue,
            machine=machine,
            name=name,
            reservationId=reservation_id,
            arrayJobId=None if array_job_id is None else clean_id(array_job_id),
            timeZone=zone_name,
            sort=sort,
            suggestions=None if suggestions else "false",
        )

    def events(self, owner: str | None = None) -> Iterator[Update]:
        """Yield a snapshot of each unfinished job, then every change once and in order."""
        stream = Stream(self.api, owner)
        while True:
            yield from stream.step(LONG_POLL)

    def wait(
        self,
        job_id: str | int,
        timeout: float | None = None,
        *,
        appear_within: float = APPEAR_WITHIN,
        error_holds: bool = True,
    ) -> JobInfo:
        """Return the job once it is DONE, FAILED, UNDETERMINED or held for an error.

        For an array it waits for every task, and returns the first that failed or is undetermined,
        or else the array's own record. Either has the whole array in `array`.
        """
        return Wait(self.api, job_id, timeout, appear_within, error_holds).run()

    def wait_for_finding(
        self,
        job_id: str | int,
        kinds: str | Iterable[str],
        timeout: float | None = None,
        *,
        appear_within: float = APPEAR_WITHIN,
    ) -> Finding | None:
        """Return the job's first finding of one of these kinds, or None if it ends without one."""
        return poll(FindingWait(self.api, job_id, kinds, timeout, appear_within).poll_once).match


def _among(name: str, names: Collection[str] | None) -> bool:
    return names is None or (name == names if isinstance(names, str) else name in names)
