"""Reads accounting files once, oldest first, and parses only the lines of the time asked for."""

import math
import re
from collections.abc import Iterator, Sequence

from drmon_agents.scheduler.books import BooksError, Slice, overlap
from drmon_agents.systems.gridengine.books.files import EARLY, AccountingFile, end_of
from drmon_agents.systems.gridengine.books.jobs import Gatherer, JobLines, key_of
from drmon_agents.systems.gridengine.parse import accounting
from drmon_schemas.history import Span

JOBS_PER_SLICE = 2000
#: A slice is given after this many lines even if it is empty, so that no step takes long.
LINES_PER_SLICE = 100_000
#: A job is given only once this many more have ended, since a slave's line may follow its master's.
_HELD_BACK = 200
#: Seconds by which a slave's clock may be behind its master's.
_CLOCK_ERROR = 300.0
#: Files whose names do not show that they follow each other are taken to, if fewer seconds lie
#: between their lines. A daily rotation's missing file leaves more.
_LONGEST_SILENCE = 12 * 3600.0
#: How many separate times are claimed.
_MOST = 10
_NUMBERED = re.compile(r"(accounting(?:\.jsonl)?)(?:\.(\d{1,3}))?(?:\.gz)?")
#: How the records of 6.0 and 6.1 end, and a later one that was cut before its reservation.
_OLD_END = re.compile(r"\.\d{6}\s*$")


class Scan:
    """`slices` blocks. A live cell's files are in order, and the last may be in mid-write."""

    def __init__(self, files: Sequence[AccountingFile], span: Span, *, live: bool) -> None:
        self._files, self._live = files, live
        self._since, self._until = span
        self._jobs = Gatherer()
        #: The parallel jobs that began before `since`, by number. Their first slaves were skipped.
        self._straddling: dict[int, list[JobLines]] = {}
        #: The end in the last line that had one.
        self._clock = -math.inf
        #: The times over which no line is missing, oldest first, and the start of the present one.
        self._runs: list[Span] = []
        self._run_start: float | None = None
        self._remarks: list[str] = []
        self._damaged = self._undated = self._respelt = 0
        self._first_damage = ""
        self._progress = 0.0

    def slices(self, *, whole_from: float | None, whole_until: float | None) -> Iterator[Slice]:
        """No line is missing between `whole_from` and the first, or the last and `whole_until`."""
        places = self._places(self._since)
        if whole_from is not None and (not places or places[0] == (self._files[0], 0)):
            self._run_start = whole_from
        total, done = sum(file.size - offset for file, offset in places), 0
        failure = None
        for index, (file, offset) in enumerate(places):
            if index and not self._follows(places[index - 1][0], file):
                self._end_run()
            try:
                for _ in self._read(file, offset):
                    self._progress = min(0.99, (done + file.position - offset) / (total or 1))
                    yield self._slice(len(self._jobs.ended) - _HELD_BACK)
            except BooksError as error:
                # The rest is given first, so that a damaged file costs only its own lost lines.
                failure = failure or error
                self._end_run()
            done += file.size - offset
        self._end_run(whole_until)
        self._jobs.finish()
        while self._jobs.ended:
            yield self._slice(JOBS_PER_SLICE)
        yield from self._straddlers()
        yield from self._conclusion(all_read=failure is None)
        if failure:
            raise failure
        if self._respelt:
            raise BooksError(
                f"{self._respelt} line(s) are left out, since no colons separate their fields"
            )
        if self._damaged:
            left_out = f"{self._damaged} line(s) are left out, and all others were read"
            raise BooksError(f"{self._first_damage}; {left_out}")

    def _places(self, time: float) -> list[tuple[AccountingFile, int]]:
        """The files that can hold lines which ended after `time`, and where in each to begin."""
        if not self._live:
            # A saved file may be several files joined in any order.
            return [(file, 0) for file in self._files]
        first = max((i for i, f in enumerate(self._files) if f.begins_before(time)), default=0)
        return [(file, file.offset_of(time)) for file in self._files[first:]]

    def _read(self, file: AccountingFile, offset: int) -> Iterator[None]:
        """Yields whenever a slice is due."""
        ended = self._jobs.ended
        # The last record that had an end.
        previous = ""
        for number, text in enumerate(file.lines(offset), 1):
            end = end_of(text)
            if end is None or self._is_wanted(end, text) or not text.endswith("\n"):
                try:
                    end = self._take(text, previous)
                except ValueError as error:
                    end = None
                    place = f"line {number}" + (f" after byte {offset}" if offset else "")
                    self._note_damage(file, place, text, error, at_top=not previous and not offset)
            if end is not None:
                self._clock, previous = end, text
                if self._run_start is None:
                    self._run_start = end
            if len(ended) >= JOBS_PER_SLICE + _HELD_BACK or not number % LINES_PER_SLICE:
                yield

    def _is_wanted(self, end: float, text: str) -> bool:
        """Later lines are wanted too if they tell how a job of this time went on."""
        if end <= self._until + _CLOCK_ERROR:
            return end >= self._since
        return accounting.glance(text, "job_number") in self._jobs.requeued

    def _take(self, text: str, previous: str) -> float | None:
        """Gives the line's end, or raises ValueError."""
        unended = not text.endswith("\n")
        if unended and previous and _OLD_END.search(text) and not _OLD_END.search(previous):
            raise ValueError("it lacks its last fields")
        if not (line := accounting.parse_line(text)):
            if previous and text.startswith(accounting.HEADER):
                # Another file was joined on here, and any time may lie between the two.
                self._end_run()
            return None
        time = line.finish_time or self._clock
        # A line with no end that comes before all others may be of any time.
        if time == -math.inf:
            self._jobs.add(line, math.inf)
        elif self._is_wanted(time, text):
            self._jobs.add(line, time)
        return line.finish_time

    def _note_damage(
        self, file: AccountingFile, place: str, text: str, error: ValueError, *, at_top: bool
    ) -> None:
        if self._live and file is self._files[-1] and not text.endswith("\n"):
            return
        if not accounting.RECORD_START.match(text):
            title = at_top and (text.count(":") < 6 or text.startswith("qname:"))
            if title or accounting.PROMPT.fullmatch(text.rstrip()):
                # A spreadsheet saves the same fields with another delimiter.
                self._respelt += text.count(":") < 6 and len(re.split(r"[;,|\t]", text)) > 30
                return
        self._end_run()
        time = end_of(text) or self._clock
        if time == -math.inf or self._since - EARLY <= time <= self._until:
            self._damaged += 1
            what = "truncated, damaged or no accounting record"
            self._first_damage = self._first_damage or f"{file.path}: {place} is {what}: {error}"

    def _follows(self, older: AccountingFile, newer: AccountingFile) -> bool:
        """Whether no file is missing between these two."""
        old, new = (_NUMBERED.fullmatch(file.path.name) for file in (older, newer))
        if old and new and old[2] and old[1] == new[1]:
            # logchecker.sh counts from 0, and logrotate from 1.
            return int(old[2]) - 1 in ({int(new[2])} if new[2] else {-1, 0})
        return not newer.ends or newer.ends[0] - self._clock < _LONGEST_SILENCE

    def _end_run(self, until: float | None = None) -> None:
        if self._run_start is not None:
            run = self._run_start, self._clock if until is None else until
            self._runs += filter(None, [overlap(run, self._since, self._until)])
        self._run_start = None

    def _slice(self, count: int) -> Slice:
        jobs = []
        for job in self._jobs.take(min(count, JOBS_PER_SLICE)):
            if not job.is_dated:
                self._undated += 1
            elif self._straddles(job):
                self._straddling.setdefault(int(job.attempts[0][0].number), []).append(job)
            else:
                jobs.append(job.to_job())
        remarks, self._remarks = tuple(self._remarks), []
        return Slice(jobs, None, self._progress, remarks)

    def _straddles(self, job: JobLines) -> bool:
        return any(
            master.parallel_environment and master.start_time < self._since + _CLOCK_ERROR
            for master, _ in job.attempts
            if master.start_time
        )

    def _straddlers(self) -> Iterator[Slice]:
        """Goes back for the slaves that ended before `since`, of masters that ended after it."""
        jobs = [job for own in self._straddling.values() for job in own]
        starts = [master.start_time for job in jobs for master, _ in job.attempts]
        earliest = min(filter(None, starts), default=math.inf) - _CLOCK_ERROR
        for file, offset in self._places(earliest) if jobs else ():
            if self._live and min(file.ends, default=0) > self._since + _LONGEST_SILENCE:
                break
            try:
                for count, text in enumerate(file.lines(offset), 1):
                    if accounting.glance(text, "job_number") in self._straddling:
                        self._add_early_slave(text)
                    if not count % LINES_PER_SLICE:
                        yield Slice([], None, self._progress)
            except BooksError as error:
                self._runs.clear()
                self._remarks.append(f"parallel jobs may lack their first tasks: {error}")
        for first in range(0, len(jobs), JOBS_PER_SLICE):
            part = jobs[first : first + JOBS_PER_SLICE]
            yield Slice([job.to_job() for job in part], None, self._progress)

    def _add_early_slave(self, text: str) -> None:
        try:
            line = accounting.parse_line(text)
        except ValueError:
            return
        if not (line and line.pe_task and line.start_time and line.finish_time):
            return
        for job in self._straddling[int(line.number)] if line.finish_time < self._since else ():
            master, slaves = next(each for each in job.attempts if each[0].start_time)
            assert master.start_time
            # A slave of the attempt before ended before this one's dispatch.
            began = line.start_time >= master.start_time - _CLOCK_ERROR
            if key_of(master) == key_of(line) and began and line.finish_time >= master.start_time:
                slaves.append(line)

    def _conclusion(self, *, all_read: bool) -> Iterator[Slice]:
        if self._undated:
            self._remarks.append(
                f"{self._undated} job(s) are left out, since their lines have no start or end, "
                "as when a job could not start and was then deleted"
            )
        runs = sorted(sorted(self._runs, key=lambda run: run[0] - run[1])[:_MOST])
        yield from (Slice([], run, self._progress) for run in runs[:-1])
        # The backfill tries again only if the books fail before their end.
        progress = 1.0 if all_read else self._progress
        yield Slice([], runs[-1] if runs else None, progress, tuple(self._remarks))
