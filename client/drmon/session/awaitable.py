"""The session for asyncio. Each request runs on a thread, and none outlasts a cancellation long."""

import asyncio
from collections.abc import AsyncIterator, Collection

from drmon.session.blocking import File, Moment, MonitoringSession
from drmon.session.filters import JobFilter
from drmon.session.stream import Stream, Update
from drmon.session.waiting import APPEAR_WITHIN, Wait
from drmon_schemas.consumption import Grouping, Ranking, UsageReport
from drmon_schemas.jobs import JobInfo
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

_PATIENCE = 2


class AsyncMonitoringSession:
    """As `MonitoringSession`."""

    def __init__(
        self, url: str | None = None, *, token_file: File = None, ca_file: File = None
    ) -> None:
        self._session = MonitoringSession(url, token_file=token_file, ca_file=ca_file)

    async def get_all_jobs(self, filter: JobFilter | None = None) -> list[JobInfo]:
        return await asyncio.to_thread(self._session.get_all_jobs, filter)

    async def get_job(self, job_id: str | int) -> JobInfo:
        return await asyncio.to_thread(self._session.get_job, job_id)

    async def get_all_machines(self, names: Collection[str] | None = None) -> list[MachineInfo]:
        return await asyncio.to_thread(self._session.get_all_machines, names)

    async def get_machine_info(self, name: str) -> MachineInfo:
        return await asyncio.to_thread(self._session.get_machine_info, name)

    async def get_all_queues(self, names: Collection[str] | None = None) -> list[QueueInfo]:
        return await asyncio.to_thread(self._session.get_all_queues, names)

    async def get_all_reservations(self) -> list[ReservationInfo]:
        return await asyncio.to_thread(self._session.get_all_reservations)

    async def get_report(
        self,
        by: Grouping = "owner",
        *,
        since: Moment = None,
        until: Moment = None,
        owner: str | None = None,
        sort: Ranking = "slots",
        limit: int | None = None,
    ) -> UsageReport:
        return await asyncio.to_thread(
            self._session.get_report,
            by,
            since=since,
            until=until,
            owner=owner,
            sort=sort,
            limit=limit,
        )

    async def events(self, owner: str | None = None) -> AsyncIterator[Update]:
        stream = Stream(self._session.api, owner)
        while True:
            for update in await asyncio.to_thread(stream.step, _PATIENCE):
                yield update

    async def wait(
        self,
        job_id: str | int,
        timeout: float | None = None,
        *,
        appear_within: float = APPEAR_WITHIN,
        error_holds: bool = True,
    ) -> JobInfo:
        wait = Wait(self._session.api, job_id, timeout, appear_within, error_holds)
        while not isinstance(found := await asyncio.to_thread(wait.look), JobInfo):  # noqa: ASYNC110
            await asyncio.sleep(found)
        return found
