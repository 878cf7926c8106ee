"""A bench with a real store, from which reports are compiled."""

import contextlib

from drmon_daemon.report.compile import ReportSpec, compile_report
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import Origins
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


class StoredBench(Bench):
    """A bench whose changes go to a real store."""

    def __init__(self, store, scheduler):
        self.store = store
        super().__init__(scheduler)
        self.began = self.now

    def _collect(self):
        self.store.commit(self.commit(checkpoint=True))

    def report(self, since=0, until=None, by="owner", sort="slots", limit=99, owner=None):
        self._collect()
        span = self.began + since, self.now if until is None else self.began + until
        gaps = list(open_gaps(self.cluster, self.now))
        with contextlib.closing(self.store.reader()) as reader:
            spec = ReportSpec(*span, by, sort, limit, owner, FORMS, [], gaps)
            return compile_report(reader.connection, spec)


def run_often(stored, lengths, first=0, **fields):
    for number, seconds in enumerate(lengths, first):
        Runner(stored, str(number), **DEFAULTS | fields).work(seconds).end()
