"""The books in a saved file: condor_history with -long or -json, or a schedd's history file."""

import itertools
import math
import re
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from drmon_agents.scheduler.books import BooksError, Slice, TextFile, in_thread, overlap
from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.htcondor.books.jobs import end_of, is_wanted, past_jobs
from drmon_agents.systems.htcondor.parse import classads
from drmon_agents.systems.htcondor.parse.classads import Ad, Parsed
from drmon_agents.systems.htcondor.parse.jobs import TERMINAL, Universe, schedd_in
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.history import Span

#: About a thousand whole ads.
LINES_PER_SLICE = 100_000
#: No real ad has this many characters.
_LONGEST = 2**23
_ADVICE = "save the output of condor_history with -long or -json, and without -attributes"
_NEEDED = ("ClusterId", "ProcId", "JobStatus", "QDate", "EnteredCurrentStatus")
#: Without these, a job that ran would get a wrong slot time, or none.
_NEEDED_OF_RUN = ("JobStartDate", "JobCurrentStartDate")
_GLOBAL_ID = re.compile(r"^[ \t]*GlobalJobId = ", re.M)
#: -long sorts an ad's attributes, and nothing of use comes after these.
_LAST_LINE = re.compile(r"^[ \t]*(?:User|[V-Z]\w*) = .*\s*\Z", re.M)
_REPORTER = Reporter(Pool(), HIDE_ALL, None)


class SavedBooks:
    def __init__(self, path: Path) -> None:
        self._path = path

    def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        return in_thread(self._read((since, until)))

    def _read(self, span: Span) -> Iterator[Slice]:
        reader, file = _Reader(span), TextFile(self._path)
        lines = file.lines()
        try:
            while chunk := "".join(itertools.islice(lines, LINES_PER_SLICE)):
                yield reader.add(chunk, file.progress)
            yield reader.finish()
            reader.refuse_lacking()
        except ValueError as error:
            raise BooksError(f"{self._path}: {error}") from None


class _Reader:
    """Raises ValueError for a text that is refused."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._is_json: bool | None = None
        #: The text that is not parsed yet, and the number of its first line.
        self._rest, self._line = "", 1
        #: The last character that is not white space.
        self._last = ""
        self._is_array = False
        self._ads = self._unended = self._lacking = 0
        self._first_lack = ""
        #: By schedd: the ends in its first ad and in its last.
        self._ends: dict[str, tuple[float, float]] = {}

    def add(self, chunk: str, progress: float) -> Slice:
        if self._is_json is None:
            self._recognise(chunk)
        text = self._rest + chunk
        self._last = chunk.rstrip()[-1:] or self._last
        found, self._rest = (classads.leading_json if self._is_json else classads.leading_long)(
            text
        )
        parsed = len(text) - len(self._rest)
        if not self._is_json and len(_GLOBAL_ID.findall(text, 0, parsed)) > len(found.ads):
            raise ValueError(f"the empty lines between its ads are missing; {_ADVICE}")
        self._line += text.count("\n", 0, parsed)
        if len(self._rest) > _LONGEST:
            raise ValueError(f"the ad at line {self._line} is damaged, or has no end")
        return self._slice(found, progress)

    def finish(self) -> Slice:
        rest, found = self._rest.strip(), Parsed([], [])
        if self._is_json is None:
            raise ValueError("it is empty, as when the command failed and wrote only to stderr")
        if self._is_json:
            if rest.startswith("{") or (self._is_array and self._last in "},["):
                raise ValueError(f"the JSON is truncated or damaged in the ad at line {self._line}")
            found.stray.append(rest)
        else:
            found = classads.parse_long(rest)
            banner = rest.rpartition("\n")[2].startswith("*** ")
            if len(_GLOBAL_ID.findall(rest)) > 1:
                raise ValueError(f"the empty lines between its ads are missing; {_ADVICE}")
            if found.ads and not banner and not _is_whole(rest, found):
                raise ValueError(f"it is truncated in the ad at line {self._line}")
        part = self._slice(found, 1.0)
        if not self._ads and not self._is_json:
            raise ValueError(f"it holds no ClassAd; {_ADVICE}")
        remarks = [f"{self._unended} job(s) have not ended, and are left out"] * bool(self._unended)
        if self._lacking:
            return Slice(part.jobs, None, 1.0, tuple(remarks))
        # Either order of the ads is usual, and the ones between may have been written late.
        start = max((min(ends) for ends in self._ends.values()), default=math.inf)
        end = min((max(ends) for ends in self._ends.values()), default=-math.inf)
        return Slice(part.jobs, overlap(self._span, start, end), 1.0, tuple(remarks))

    def refuse_lacking(self) -> None:
        if self._lacking:
            raise ValueError(f"{self._lacking} ad(s) are left out: {self._first_lack}")

    def _recognise(self, head: str) -> None:
        if "\0" in head:
            raise ValueError(
                "it is binary, UTF-16 or compressed with something other than gzip; "
                "unpack it, or save it as UTF-8 text"
            )
        self._is_json = classads.is_json(head)
        self._is_array = self._is_json and "[" in head.partition("{")[0]
        if not self._is_json and (what := classads.other_form(head)):
            raise ValueError(f"{what}; {_ADVICE}")

    def _slice(self, found: Parsed, progress: float) -> Slice:
        if failure := classads.ERROR_LINE.search("\n".join(found.stray)):
            raise ValueError(f"the command failed: {failure[0].strip()[:200]}")
        if self._is_json and any(re.match(r'"\w+":|\}', line) for line in found.stray):
            raise ValueError(f"the JSON is damaged before line {self._line}")
        wanted = []
        for ad in found.ads:
            if not (schedd := self._schedd_of(ad)):
                continue
            if ad.count("JobStatus") not in TERMINAL or (end := end_of(ad)) is None:
                self._unended += 1
                continue
            self._ends[schedd] = self._ends.get(schedd, (end,))[0], end
            if is_wanted(ad, self._span):
                wanted.append((schedd, ad))
        if self._lacking * 2 > self._ads:
            raise ValueError(f"{self._first_lack}; {_ADVICE}")
        jobs = []
        for schedd, own in itertools.groupby(wanted, lambda each: each[0]):
            jobs += past_jobs((ad for _, ad in own), schedd, _REPORTER)
        return Slice(jobs, None, progress)

    def _schedd_of(self, ad: Ad) -> str | None:
        """None if the ad lacks an attribute that is needed, as after a crash of the schedd."""
        self._ads += 1
        if (kind := ad.text("MyType")) not in ("Job", None):
            raise ValueError(f"ad {self._ads} is of type {kind}, not a job's; {_ADVICE}")
        # Even a job that never ran has RemoteWallClockTime, and a grid job's runs are not dated.
        ran = any(map(ad.has, _NEEDED_OF_RUN)) or ad.number("RemoteWallClockTime") != 0
        ran = ran and ad.count("JobUniverse") != Universe.GRID
        lacking = [name for name in _NEEDED + _NEEDED_OF_RUN * ran if ad.number(name) is None]
        if not ad.text("Owner"):
            lacking.append("Owner")
        if not (schedd := schedd_in(ad)):
            lacking.append("GlobalJobId")
        if not lacking:
            return schedd
        self._lacking += 1
        self._first_lack = self._first_lack or f"ad {self._ads} lacks {', '.join(lacking)}"
        return None


def _is_whole(text: str, found: Parsed) -> bool:
    """For a last ad with no empty line after it. A prompt may follow it."""
    return bool(_LAST_LINE.search(text.removesuffix(found.stray[-1]) if found.stray else text))
