"""A bench with a real store, from which reports are compiled."""

import asyncio
import contextlib
from unittest import mock

from drmon_daemon.report.compile import ReportSpec, compile_report
from drmon_daemon.state.cluster import Covered
from drmon_daemon.state.imports.batch import Import
from drmon_daemon.state.imports.known import Known, needed_for
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_daemon.state.views.job import job_info
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.selection import JobFilter
from drmon_daemon.storage.store import Commit
from drmon_schemas.codec import decode
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import JobEvent, Origins
from drmon_schemas.topics import Kind, Sender, Topics
from tests.harness.daemon.bench import Bench
from tests.harness.daemon.runner import MIB, Runner

FORMS = [
    DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60),
    DirectiveForm(
        limit="memory_limit", text="#M {}", unit=MIB, slot_text="#each {}", any_script=True
    ),
]
DEFAULTS = {
    "planned_duration": 3600,
    "planned_memory": 1200 * MIB,
    "origins": Origins(planned_duration=Origin.INHERITED),
}
EVERY_JOB = JobFilter()


class StoredBench(Bench):
    """A bench whose changes go to a real store."""

    def __init__(self, store, scheduler):
        self.store = store
        store.commit(Commit(facts={"began": 0}))
        super().__init__(scheduler)
        self.began = self.now

    def _collect(self):
        self.store.commit(self.commit(checkpoint=True))

    def _read(self, query):
        self._collect()
        with contextlib.closing(self.store.reader()) as reader:
            return query(reader)

    def add_past(self, *jobs, covered=None, horizon=0.0, name="master"):
        """Import one batch, and return each job's outcome."""
        known = map(load_job, self._read(lambda reader: reader.jobs_for_import(needed_for(jobs))))
        adding = Import(Known(self.cluster, Sender(Kind.SCHEDULER, name), known, self.now, horizon))
        outcomes = [adding.add(job).name for job in jobs]
        if covered:
            self.cluster.changes.covered.append(Covered(*covered, name, self.now, horizon))
        self._collect()
        return outcomes

    def with_id(self, job_id):
        return list(map(load_job, self._read(lambda reader: reader.jobs_with_id(job_id))))

    def tell(self, *records, **options):
        """Send an agent's records, after the recall that the daemon makes for them."""
        self._collect()
        committer = Committer(self.store, self.cluster, Topics("default"), {})
        with contextlib.closing(committer), mock.patch("time.time", return_value=self.now):
            asyncio.run(committer.recall(records))
        self.send(*records, **options)
        self.wait(1)

    def evict(self):
        for seconds in (EVICT_AFTER, EVICT_AFTER, 1):
            self.wait(seconds)

    def listed(self, wanted=EVERY_JOB, page=1000):
        found, before = [], None
        while rows := self._read(lambda reader, at=before: reader.jobs(wanted, at, page)):
            found += (job_info(self.cluster, load_job(body), self.now) for _, body in rows)
            before = rows[-1][0]
        return found

    def published(self):
        events = (decode(row.body, JobEvent) for row in self._read(lambda r: r.events(0, 1000)))
        return [(event.event, event.job.job_id, event.job.job_state) for event in events]

    def report(self, since=0, until=None, by="owner", limit=99, machine=None, **more):
        """`more` has the labels to filter by, and other fields of `ReportSpec`."""
        self._collect()
        fields = {key: more.pop(key) for key in ReportSpec._fields if key in more}
        spec = ReportSpec(
            self.began + since,
            self.now if until is None else self.began + until,
            tuple(by.split(",")),
            limit=limit,
            wanted=JobFilter(more, machine),
            forms=FORMS,
            open_gaps=list(open_gaps(self.cluster, self.now)),
            agents=list(self.cluster.schedulers),
            capacity=self.cluster.capacity,
        )
        with contextlib.closing(self.store.reader()) as reader:
            return compile_report(reader, spec._replace(**fields))


def run_often(stored, lengths, first=0, **fields):
    for number, seconds in enumerate(lengths, first):
        Runner(stored, str(number), **DEFAULTS | fields).work(seconds).end()
