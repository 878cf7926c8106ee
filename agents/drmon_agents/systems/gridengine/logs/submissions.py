"""Gives an altered job the request that drmon's server JSV recorded at its submission."""

import asyncio
import contextlib
import logging
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import asdict, replace

from drmon_agents.scheduler.follower import START, Follower
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.jsv import Submission, parse_line, rebuild
from drmon_schemas.enums import Original
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobReport

log = logging.getLogger(__name__)

#: In the cell's common directory. The JSV keeps one older file, with `.1` added.
FILE_NAME = "drmon-originals"
#: The most bytes of lines that are kept in memory: a little more than the JSV's two files.
MOST_BYTES = 20 * 2**20
#: How far a job's submission time may lie from the times in the JSV's record, in seconds.
SLACK = 2

_LINE_START = re.compile(rb'\{"job":(\d+),')
_DATED = re.compile(rb'"(?:a|dl)":"')
# The JSV assumes that the qmaster counts months from 0. Only this version is known to do so.
_MONTHS_FROM_ZERO = "SGE 8.1.9"
_VERSION_TIMEOUT = 10.0


class _Rebuilt(NamedTuple):
    """A job's submitted template. It is valid for this very `line` and `current` template."""

    line: bytes
    current: JobTemplate
    submission: Submission
    submitted: JobTemplate | None
    original: Original


class SubmissionLog:
    def __init__(self, cell: Cell) -> None:
        self._client = Client(cell, _VERSION_TIMEOUT)
        self._path = cell.common / FILE_NAME
        self._follower = Follower(self._path, START)
        self._older: Follower | None = Follower(self._path.with_name(f"{FILE_NAME}.1"), START)
        self._lock = asyncio.Lock()
        self._last_error: str | None = None
        #: The last line for each job number, with the least recently used first.
        self._lines: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        #: Whether the recorded dates can be trusted. None until a line with a date has been read.
        self._dates_trusted: bool | None = None
        #: By job number, for the jobs of the last poll.
        self._cache: dict[str, _Rebuilt] = {}

    async def refresh(self) -> None:
        async with self._lock:
            try:
                chunks = self._chunks()
                while lines := await asyncio.to_thread(next, chunks, None):
                    if self._dates_trusted is None and any(map(_DATED.search, lines)):
                        self._dates_trusted = await self._counts_months_from_zero()
                    self._index(lines)
                self._last_error = None
            except OSError as error:
                if error.strerror != self._last_error:
                    log.warning(
                        "cannot read %s, so altered jobs may lack their original: %s",
                        error.filename or self._path,
                        error.strerror,
                    )
                self._last_error = error.strerror

    def apply(self, report: JobReport) -> JobReport:
        """Adds the recorded request, if there is one, to an accounting line's report."""
        return self._apply(report, {})

    def apply_to_poll(self, jobs: Collection[JobReport]) -> list[JobReport]:
        """The same for all the jobs of a poll, most of which the next poll will have too."""
        listed = {job.array_job_id or job.job_id for job in jobs}
        self._cache = {number: each for number, each in self._cache.items() if number in listed}
        return [self._apply(job, self._cache) for job in jobs]

    def _apply(self, report: JobReport, cache: dict[str, _Rebuilt]) -> JobReport:
        number = report.array_job_id or report.job_id
        # The daemon compares the original with the first template, so the two must come together.
        if report.current is None or (line := self._lines.get(number)) is None:
            return report
        rebuilt = cache.get(number)
        if not rebuilt or rebuilt.line is not line or rebuilt.current is not report.current:
            if not (rebuilt := self._rebuild(line, report, report.current)):
                return report
            cache[number] = rebuilt
        if not _belongs_to(rebuilt.submission, report):
            return report
        self._lines.move_to_end(number)
        return replace(report, submitted=rebuilt.submitted, original=rebuilt.original)

    def _rebuild(self, line: bytes, report: JobReport, current: JobTemplate) -> _Rebuilt | None:
        submission = parse_line(line)
        if submission is None or submission.request is None:
            return None
        # `qstat -j` gives a submitted name only at JB_version 0. At a later version it may still
        # vouch for some fields, such as the hard requests, and those override the JSV's.
        vouched = None if report.submitted and report.submitted.job_name else report.submitted
        versioned = vouched is not None or report.original is Original.UNKNOWN
        template, original = rebuild(
            submission, current, versioned=versioned, dates=bool(self._dates_trusted)
        )
        if vouched:
            known = {name: value for name, value in asdict(vouched).items() if value is not None}
            template = replace(template, **known | {"drms_specific": template.drms_specific})
        same = original is Original.KNOWN and template == current
        return _Rebuilt(line, current, submission, None if same else template, original)

    def _chunks(self) -> Iterator[list[bytes]]:
        """The unread lines of both files, oldest first. Each step blocks on I/O."""
        with contextlib.closing(self._follower):
            # The current file is read first, so that a rotation between the two cannot hide it.
            first = self._follower.read()
            if self._older:
                with contextlib.closing(self._older), contextlib.suppress(OSError):
                    yield from iter(self._older.read, [])
                self._older = None
            if first:
                yield first
                yield from iter(self._follower.read, [])

    def _index(self, lines: list[bytes]) -> None:
        for line in lines:
            # Even a line that was cut short shows that the number has a new job.
            if start := _LINE_START.match(line):
                number = start[1].decode()
                self._size += len(line) - len(self._lines.pop(number, b""))
                self._lines[number] = line
        while self._size > MOST_BYTES:
            self._size -= len(self._lines.popitem(last=False)[1])

    async def _counts_months_from_zero(self) -> bool | None:
        try:
            output = await self._client.run("qstat", "-help")
        except PollError:
            return None
        return output.stdout.partition("\n")[0].strip() == _MONTHS_FROM_ZERO


def _belongs_to(submission: Submission, report: JobReport) -> bool:
    """Whether the record is of this job. Numbers are reused after a wrap or a reinstallation."""
    if report.job_owner != submission.owner or report.submission_time is None:
        return False
    if report.submission_time <= submission.ended + SLACK:
        return report.submission_time >= submission.began - SLACK
    # Rescheduling has overwritten the submission time.
    request, command = submission.request or {}, report.current and report.current.remote_command
    same_job = (request.get("N"), request.get("CMDNAME")) == (report.job_name, command)
    return report.restarted and same_job
