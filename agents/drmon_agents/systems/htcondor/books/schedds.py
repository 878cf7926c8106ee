"""The books of a live pool: one pass over each schedd's history, newest first."""

import asyncio
import codecs
import contextlib
import gzip
import math
import os
import pickle
import signal
import tempfile
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from subprocess import DEVNULL, PIPE
from typing import IO

from drmon_agents.scheduler.books import BooksError, Slice, in_thread, overlap
from drmon_agents.scheduler.commands import Output
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.htcondor.books import jobs
from drmon_agents.systems.htcondor.books.jobs import ADS_PER_SLICE, end_of, is_wanted, past_jobs
from drmon_agents.systems.htcondor.client import Client
from drmon_agents.systems.htcondor.parse import template
from drmon_agents.systems.htcondor.parse.classads import Ad, leading_json
from drmon_agents.systems.htcondor.parse.jobs import ATTRIBUTES
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.history import Span

#: The most ads that one schedd is asked to read.
SCAN_LIMIT = 10_000_000
#: Reading stops after this many ads in a row that are too old. `-since` would stop at the first,
#: but a job that was left in the queue is written long after its end.
OLD_RUN = 1000
_CHUNK = 2**20
_ATTRIBUTES = (*ATTRIBUTES, *template.attributes(HIDE_ALL))
_SCHEDD_ATTRIBUTES = ("Name", "Machine", "MyAddress", "JobsCompleted")
_ENDED = "JobStatus == 3 || JobStatus == 4"


class PoolBooks:
    def __init__(self, timeout: float) -> None:
        self._client = Client(timeout)

    async def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        """A time is covered once every schedd's history has been read through it."""
        span = since, min(until, time.time())
        try:
            ads = await self._client.ads("condor_status", "-schedd", attributes=_SCHEDD_ATTRIBUTES)
            # Only the names: a machine's release and its slots may have changed since a job ran.
            pool = Pool(await self._client.ads("condor_status", attributes=("Name", "Machine")))
        except PollError as error:
            raise BooksError(str(error)) from None
        schedds = sorted({name: ad for ad in ads if (name := ad.text("Name"))}.items())
        if not schedds:
            raise BooksError("the collector knows no schedd")
        whole_from = -math.inf
        failures: list[str] = []
        for done, (name, ad) in enumerate(schedds):
            reporter = Reporter(pool, HIDE_ALL, ad.text("Machine"))
            try:
                with tempfile.TemporaryFile() as file:
                    history = _History(file, span)
                    await self._fetch(ad, history)
                    async for part in in_thread(history.slices(name, reporter)):
                        last = done == len(schedds) - 1 and not failures
                        covered = overlap(part.covered, whole_from, math.inf) if last else None
                        progress = (done - len(failures) + part.progress) / len(schedds)
                        yield Slice(part.jobs, covered, progress, part.remarks)
                    whole_from = max(whole_from, history.whole_from)
            except (PollError, OSError) as error:
                failures.append(f"cannot read the history of schedd {name}: {error}")
        if failures:
            raise BooksError("; ".join(failures))

    async def _fetch(self, schedd: Ad, history: "_History") -> None:
        if not (address := schedd.text("MyAddress")):
            raise PollError("the collector has no address for it")
        # The queue comes first, so that a job which leaves it meanwhile is not missed.
        query = ("condor_q", "-address", address, "-allusers", "-constraint", _ENDED)
        queued = await self._client.ads(*query, attributes=_ATTRIBUTES)
        await asyncio.to_thread(history.add_queued, queued)
        asked = ("-scanlimit", str(SCAN_LIMIT), "-json", "-attributes", ",".join(_ATTRIBUTES))
        async with contextlib.aclosing(self._output("-name", address, *asked)) as chunks:
            async for chunk in chunks:
                if await asyncio.to_thread(history.add, chunk):
                    return
        history.exhausted(had_jobs=bool(schedd.count("JobsCompleted")) and not queued)

    async def _output(self, *args: str) -> AsyncGenerator[bytes, None]:
        """condor_history's output as it comes. The timeout is for each silence, not the whole."""
        client = self._client
        program = client.program("condor_history")
        with tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                program,
                *args,
                env=client.environment(),
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=errors,
                limit=_CHUNK,
                start_new_session=True,
            )
            assert process.stdout
            try:
                while chunk := await asyncio.wait_for(process.stdout.read(_CHUNK), client.timeout):
                    yield chunk
                status = await asyncio.wait_for(process.wait(), client.timeout)
            except TimeoutError:
                raise PollError(f"{program.name} was silent for {client.timeout:g} s") from None
            finally:
                if process.returncode is None:
                    # The whole group, because the program may be a wrapper script.
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 1)
            errors.seek(0)
            Output(program.name, status, "", errors.read(4096).decode(errors="replace")).checked()


class _History:
    """One schedd's wanted ads, kept in a temporary file.

    A schedd drops a reader that pauses, and cannot go on from a place. So the history is fetched
    at once, and given at the caller's pace.
    """

    def __init__(self, file: IO[bytes], span: Span) -> None:
        self._file, self._span = file, span
        self._writer = gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""
        self._wanted: list[Ad] = []
        self._groups = self._old_run = 0
        self._oldest: deque[Ad] = deque(maxlen=ADS_PER_SLICE)
        #: The history has every job that ended since this time.
        self.whole_from = span[0]

    def add_queued(self, ads: list[Ad]) -> None:
        """Ended jobs that are still in the queue. One with a host is still being stopped."""
        for ad in ads:
            if is_wanted(ad, self._span) and not ad.has("RemoteHost"):
                self._keep(ad, math.inf)
        self._write(math.inf)

    def add(self, chunk: bytes) -> bool:
        """True once enough has been read."""
        found, self._rest = leading_json(self._rest + self._decoder.decode(chunk))
        if found.stray or len(self._rest) > 16 * _CHUNK:
            what = found.stray[0] if found.stray else self._rest
            raise PollError(f"condor_history printed something that is not JSON: {what[:300]}")
        for ad in found.ads:
            self._oldest.appendleft(ad)
            self._old_run = self._old_run + 1 if (end_of(ad) or 0) < self._span[0] else 0
            if self._old_run >= OLD_RUN:
                return True
            if is_wanted(ad, self._span):
                self._keep(ad, None)
        return False

    def exhausted(self, *, had_jobs: bool) -> None:
        """The history has ended, since it was rotated or a schedd limits how much it reads."""
        if self._rest.strip():
            raise PollError("condor_history's JSON is truncated")
        if self._oldest:
            self.whole_from = max(self.whole_from, jobs.reach(list(self._oldest)))
        elif had_jobs:
            self.whole_from = math.inf

    def slices(self, schedd: str, reporter: Reporter) -> Iterator[Slice]:
        self._write(math.inf)
        self._writer.close()
        self._file.seek(0)
        with gzip.GzipFile(fileobj=self._file, mode="rb") as reader:
            for done in range(1, self._groups + 1):
                ads, read_from = pickle.load(reader)
                covered = overlap(self._span, max(read_from, self.whole_from), math.inf)
                yield Slice(past_jobs(ads, schedd, reporter), covered, done / (self._groups + 1))
        yield Slice([], overlap(self._span, self.whole_from, math.inf), 1.0)

    def _keep(self, ad: Ad, read_from: float | None) -> None:
        self._wanted.append(ad)
        if len(self._wanted) >= ADS_PER_SLICE:
            self._write(read_from or max(end_of(each) or 0 for each in self._wanted) + 1)

    def _write(self, read_from: float) -> None:
        """No ad that is still to come ended after `read_from`."""
        if self._wanted:
            pickle.dump((self._wanted, read_from), self._writer)
            self._wanted, self._groups = [], self._groups + 1
