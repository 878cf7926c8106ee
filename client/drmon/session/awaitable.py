"""The session for asyncio. Each request runs on a thread, and none outlasts a cancellation long."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from drmon.session.blocking import File, MonitoringSession
from drmon.session.stream import Stream, Update
from drmon.session.waiting import APPEAR_WITHIN, Wait
from drmon_schemas.jobs import JobInfo

P = ParamSpec("P")
T = TypeVar("T")

_PATIENCE = 2


def _on_thread(
    method: Callable[Concatenate[MonitoringSession, P], T],
) -> Callable[Concatenate["AsyncMonitoringSession", P], Coroutine[Any, Any, T]]:
    """Turn a blocking method into a coroutine with the same signature and docstring."""

    @functools.wraps(method)
    async def call(self: "AsyncMonitoringSession", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._session, *args, **kwargs)

    return call


class AsyncMonitoringSession:
    """As `MonitoringSession`."""

    def __init__(
        self, url: str | None = None, *, token_file: File = None, ca_file: File = None
    ) -> None:
        self._session = MonitoringSession(url, token_file=token_file, ca_file=ca_file)

    get_all_jobs = _on_thread(MonitoringSession.get_all_jobs)
    get_job = _on_thread(MonitoringSession.get_job)
    get_all_machines = _on_thread(MonitoringSession.get_all_machines)
    get_machine_info = _on_thread(MonitoringSession.get_machine_info)
    get_all_queues = _on_thread(MonitoringSession.get_all_queues)
    get_all_reservations = _on_thread(MonitoringSession.get_all_reservations)
    get_report = _on_thread(MonitoringSession.get_report)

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
