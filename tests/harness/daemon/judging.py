"""A bench whose jobs are judged as the daemon does it: with a committer, a store and a history."""

import asyncio
import contextlib
from unittest import mock

from msgspec.structs import replace

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import History
from drmon_daemon.state.job_index import job_for_id
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.store import Store
from drmon_schemas.codec import decode, encode
from drmon_schemas.delivery import Status
from drmon_schemas.enums import Scope
from drmon_schemas.findings import Findings
from drmon_schemas.reports import AttemptEnd, JobGone, StepFacts
from drmon_schemas.topics import Topics
from drmon_schemas.wording import Wording
from tests.harness.daemon.bench import SCHEDULER
from tests.harness.daemon.reporting import FORMS, StoredBench
from tests.harness.reports import ended, line

WORDS = Wording(queue="partition", host="node", rerun="--again", array="--tasks={}")


class JudgedBench(StoredBench):
    def __init__(self, store, loop):
        self._loop, self.committer = loop, None
        super().__init__(store, scheduler=True)
        self.restart()
        self.speaks(WORDS)

    def speaks(self, wording):
        status = Status(
            online=True, stream="s", poll_ok=True, interval=10, directives=FORMS, wording=wording
        )
        self.fold.status(SCHEDULER, status, self.now, retained=False)

    def restart(self):
        """Start again with nothing cached."""
        if self.committer:
            self.committer.close()
        self.committer = Committer(self.store, self.cluster, Topics("default"), {})
        self.history = History(self.committer)

    def _run(self, coroutine):
        with mock.patch("time.time", return_value=self.now):
            return self._loop.run_until_complete(coroutine)

    def _collect(self):
        if self.cluster.changes:
            self._run(self.committer.commit())

    def findings(self, job_id="1", sees=lambda other: True):
        self._collect()
        job = job_for_id(self.cluster.jobs.with_id(job_id) or self.with_id(job_id))
        past = self._run(self.history.of(job, self.now))
        found = judge(Evidence(self.cluster, job, self.now, past, sees))
        return decode(encode(found), Findings).findings

    def kinds(self, job_id="1"):
        return [finding.kind for finding in self.findings(job_id)]

    def only(self, kind, job_id="1"):
        findings = self.findings(job_id)
        assert [finding.kind for finding in findings] == [kind], findings
        return findings[0]

    def end(self, start, status=None, cause=None, job_id="1", final=True, on=None, **how):
        """End the attempt now. `how` has more fields of `AttemptEnd`."""
        times = {"start": start, "finish": self.now, "dispatch_time": start}
        record = ended(job_id, scope=Scope.ATTEMPT, on=on, cpu=None, **times)
        end = AttemptEnd(final=final, exit_status=status, cause=cause, **how)
        self.send(replace(record, end=end), *[JobGone(job_id=job_id)] * final)

    def step_ends(self, step_id, start, **facts):
        step, times = StepFacts(**facts), {"start": start, "finish": self.now}
        self.send(line("1", step_id, None, cpu=None, scope=Scope.STEP, step=step, **times))


@contextlib.contextmanager
def judged_bench(folder):
    with (
        contextlib.closing(Store(folder)) as store,
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        store.connection.execute("PRAGMA synchronous = OFF")
        bench = JudgedBench(store, loop)
        try:
            yield bench
        finally:
            bench.committer.close()
