"""The route that says what is wrong with a job."""

import time

from aiohttp import web

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.http.routes.jobs import JobQuery, requested_job
from drmon_daemon.http.routing import VISIBLE, Routes, route
from drmon_schemas.findings import Findings


class JobFindings(Routes):
    @route("jobs/{name}/findings", "Why it failed, why it is slow, and what is at risk")
    async def findings(self, request: web.Request, query: JobQuery) -> Findings:
        job = await requested_job(self.committer, request, query)
        past = await self.backend.history.of(job, time.time())
        evidence = Evidence(self.cluster, job, time.time(), past, request[VISIBLE].sees_ref)
        return judge(evidence)
