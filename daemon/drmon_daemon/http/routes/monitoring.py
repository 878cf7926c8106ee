"""The routes that monitor the daemon: `/metrics`, and the probes."""

import asyncio
import contextlib
import time

from aiohttp import web

from drmon_daemon.gc_tuning import gc_paused
from drmon_daemon.http.routing import VISIBLE, Backend
from drmon_daemon.metrics.exposition import CONTENT_TYPE, Exposition
from drmon_daemon.metrics.hidden_labels import families_without
from drmon_daemon.pacing import Pacer


class Monitoring:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._rendering = backend, asyncio.Lock()
        settings, cluster = backend.settings, backend.committer.cluster
        families = families_without(settings.hide_labels)
        self._exposition = Exposition(cluster, settings.series_budget, families)

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        backend, viewer = self._backend, request[VISIBLE].viewer
        request[VISIBLE].check_metrics()
        async with backend.limits.caller_lock(request, viewer):
            backend.limits.check_unsent(request, viewer)
            await self._rendering.acquire()
            # The next scrape reuses this one's work, so it is finished even if the caller has gone.
            parts = await asyncio.shield(self._render())
        # A counter that has been scraped must not fall after a crash.
        await backend.committer.commit()
        backend.visibility.visible(viewer).check_metrics()
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        response.content_length = size = sum(map(len, parts))
        with backend.limits.sending(request, viewer, size), contextlib.suppress(ConnectionError):
            await response.prepare(request)
            pace = Pacer()
            for part in parts if request.method == "GET" else ():
                await response.write(part)
                await pace()
        return response

    async def _render(self) -> list[bytes]:
        try:
            with gc_paused():
                return await self._exposition.render(self._backend.health(), time.time())
        finally:
            self._rendering.release()

    async def healthz(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(self, request: web.Request) -> web.Response:
        health = self._backend.health()
        if denied := ", ".join(health.denied):
            return web.Response(status=503, text=f"the broker drops these topics: {denied}\n")
        if health.connected:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="waiting for the broker\n")
