"""The session for asyncio. It runs the blocking session's requests on threads."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

from drmon.session.blocking import File, MonitoringSession
from drmon.session.finding_wait import FindingWait
from drmon.session.stream import Stream, Update
from drmon.session.waiting import APPEAR_WITHIN, Wait
from drmon_schemas.findings import Finding
from drmon_schemas.jobs import JobInfo

P = ParamSpec("P")
T = TypeVar("T")

#: In seconds. Short, because a thread cannot be cancelled and must end soon after its task.
_LONG_POLL = 2


def _on_thread(
    method: Callable[Concatenate[MonitoringSession, P], T],
) -> Callable[Concatenate["AsyncMonitoringSession", P], Coroutine[Any, Any, T]]:
    """Turn a blocking method into a coroutine with the same signature and docstring."""

    @functools.wraps(method)
    async def call(self: "AsyncMonitoringSession", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._session, *args, **kwargs)

    return call


async def _poll(once: Callable[[], T | float]) -> T:
    while isinstance(result := await asyncio.to_thread(once), float):  # noqa: ASYNC110
        await asyncio.sleep(result)
    return result


class AsyncMonitoringSession:
    """The methods of `MonitoringSession`, to be awaited."""

    def __init__(
        self, url: str | None = None, *, token_file: File = None, ca_file: File = None
    ) -> None:
        self._session = MonitoringSession(url, token_file=token_file, ca_file=ca_file)

    get_all_jobs = _on_thread(MonitoringSession.get_all_jobs)
    get_job = _on_thread(MonitoringSession.get_job)
    get_findings = _on_thread(MonitoringSession.get_findings)
    get_all_machines = _on_thread(MonitoringSession.get_all_machines)
    get_machine_info = _on_thread(MonitoringSession.get_machine_info)
    get_all_queues = _on_thread(MonitoringSession.get_all_queues)
    get_all_reservations = _on_thread(MonitoringSession.get_all_reservations)
    get_report = _on_thread(MonitoringSession.get_report)

    async def events(self, owner: str | None = None) -> AsyncIterator[Update]:
        stream = Stream(self._session.api, owner)
        while True:
            for update in await asyncio.to_thread(stream.step, _LONG_POLL):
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
        return await _poll(wait.poll_once)

    async def wait_for_finding(
        self,
        job_id: str | int,
        kinds: str | Iterable[str],
        timeout: float | None = None,
        *,
        appear_within: float = APPEAR_WITHIN,
    ) -> Finding | None:
        wait = FindingWait(self._session.api, job_id, kinds, timeout, appear_within)
        return (await _poll(wait.poll_once)).match
