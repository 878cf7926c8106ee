"""Parses a line of drmon's server JSV, and rebuilds the template that the job was submitted with.

The JSV is told less than `qstat -j` shows, and in another notation. A field that its record leaves
in doubt is reported as unknown, so that a job that nobody altered never shows an alteration.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.ranges import OPEN_RANGE
from drmon_schemas.base import Value
from drmon_schemas.enums import Original
from drmon_schemas.jobs import JobTemplate

#: A qalter of these, or of the job share, leaves `JB_version` at 0.
_UNVERSIONED = (
    *("priority", "accounting_id", "working_directory", "input_path", "output_path", "error_path"),
    *("join_files", "email", "email_on_started", "email_on_terminated"),
)
# qstat's XML changes these characters, so a value that holds one cannot be compared with it.
_MANGLED = re.compile("[\x00-\x08\x0a-\x1f\ufffe\uffff]|%lt;")
_HOST = r"[\w.-]+"


class Submission(msgspec.Struct, frozen=True):
    job: int
    owner: str
    #: The JSV had the job from `began` to `ended`, by the qmaster's clock.
    began: int = msgspec.field(name="from")
    ended: int = msgspec.field(name="to")
    #: The earlier value of each parameter that the site's own JSV changed.
    replaced: dict[str, str | None]
    #: By JSV parameter, with a character for each byte. None, here or for a value, is unknown.
    request: dict[str, str | None] | None


_DECODER = msgspec.json.Decoder(Submission)


def parse_line(line: bytes) -> Submission | None:
    """None for a line that a full disk cut short."""
    try:
        return _DECODER.decode(line)
    except ValueError:
        return None


def rebuild(
    submission: Submission, current: JobTemplate, *, versioned: bool, dates: bool
) -> tuple[JobTemplate, Original]:
    """The submitted template, and how much of it is known.

    `versioned` says that JB_version may have risen, so that any field may have been altered.
    `dates` says that the dates in the record can be trusted.
    """
    reader = _FieldReader(submission, current, dates)
    values, unknown = {}, set()
    for name, read in reader.fields():
        if versioned or name in _UNVERSIONED:
            try:
                values[name] = read()
            except ValueError:
                values[name] = None
                unknown.add(name)
    try:
        specific = reader.specific(versioned)
    except ValueError:
        specific = {}
        unknown.add("drms_specific")
    template = replace(current, **values, drms_specific=specific)
    if versioned or template != current:
        # The JSV records neither arguments nor variables, and a qalter may have changed both.
        template = replace(template, args=None, job_environment=None)
    return template, Original.PARTLY_KNOWN if unknown else Original.KNOWN


class _FieldReader:
    """Reads template fields from a record. Each method raises ValueError for an unknown value."""

    def __init__(self, submission: Submission, current: JobTemplate, dates: bool) -> None:
        self._request = submission.request or {}
        self._replaced = submission.replaced
        self._current = current
        self._dates = dates
        # An accounting line shows only a part of the template, and never the priority.
        self._from_poll = current.priority is not None

    def fields(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        current = self._current
        yield "job_name", lambda: self.text("N")
        yield "remote_command", self._command
        yield "working_directory", lambda: self.text("cwd")
        yield "input_path", lambda: self._paths("i", current.input_path)
        yield "output_path", lambda: self._paths("o", current.output_path)
        yield "error_path", lambda: self._paths("e", current.error_path)
        yield "join_files", lambda: self.text("j") == "y"
        yield "queue_name", lambda: self._with_hosts("q_hard", current.queue_name)
        yield "reservation_id", lambda: str(n) if (n := self._number("ar")) else None
        yield "accounting_id", lambda: self.text("A") or "sge"
        yield "project", self._project
        yield "priority", lambda: self._number("p")
        yield "parallel_environment", lambda: self.text("pe_name")
        yield "min_slots", lambda: self._first_range()[0]
        yield "max_slots", self._max_slots
        yield "dependencies", lambda: list(dict.fromkeys(_items(self.text("hold_jid"))))
        yield "start_time", lambda: self._date("a")
        yield "deadline_time", lambda: self._date("dl")
        yield "email", lambda: _items(self._with_hosts("M", ",".join(current.email or ())))
        yield "email_on_started", lambda: self._mails_at("b")
        yield "email_on_terminated", lambda: self._mails_at("e")
        yield "rerunnable", self._rerunnable
        yield "hard", lambda: self._resources("l_hard", current.hard)
        yield "soft", lambda: self._resources("l_soft", current.soft)
        yield "hard_values", lambda: self._amounts("l_hard", current.hard, current.hard_values)
        yield "soft_values", lambda: self._amounts("l_soft", current.soft, current.soft_values)
        for name in limits.FIELDS:
            yield name, functools.partial(self._limit, name)

    def specific(self, versioned: bool) -> dict[str, Value]:
        current = self._current.drms_specific
        found: dict[str, Value] = {**current, "jobShare": self._number("js")}
        if versioned:
            found |= {
                "softQueues": self._with_hosts("q_soft", str(current.get("softQueues"))),
                "masterQueues": self._with_hosts("masterq", str(current.get("masterQueues"))),
                "checkpoint": self.text("ckpt"),
                "taskConcurrency": self._number("tc"),
                "reserve": self.text("R") == "y",
                "notify": self.text("notify") == "y",
                "arrayDependencies": [*dict.fromkeys(_items(self.text("hold_jid_ad")))],
            }
        return {key: value for key, value in found.items() if value}

    def text(self, name: str) -> str | None:
        if (raw := self._request.get(name, "")) is None:
            raise ValueError(name)
        text = raw.encode("latin-1").decode(errors="replace")
        if _MANGLED.search(text):
            raise ValueError(name)
        return text or None

    def _number(self, name: str) -> int:
        return int(self.text(name) or 0)

    def _command(self) -> str | None:
        # qalter cannot change the command.
        if self._from_poll:
            return self._current.remote_command
        return None if (command := self.text("CMDNAME")) == "NONE" else command

    def _project(self) -> str | None:
        project = self.text("P")
        # The qmaster gives the owner's default to a job whose project a JSV has removed.
        if project is None and "P" in self._replaced and self._current.project:
            raise ValueError("P")
        return project

    def _paths(self, name: str, current: str | None) -> str | None:
        text = self.text(name)
        if text is None or ":" not in text:
            return text
        # A colon may end a host or be part of a path, and -o's paths come with no comma between.
        paths = ",?".join(rf"(?:{_HOST}:|:)?{re.escape(path)}" for path in _items(current))
        if not re.fullmatch(paths, text):
            raise ValueError(name)
        return current

    def _with_hosts(self, name: str, current: str | None) -> str | None:
        """Queues or addresses, whose hosts the qmaster resolves after a site's JSV has set them."""
        text = self.text(name)
        if text is None or "@" not in text or name not in self._replaced:
            return text
        if not current or sorted(map(_short, _items(text))) != sorted(map(_short, _items(current))):
            raise ValueError(name)
        return current

    def _date(self, name: str) -> float | None:
        if name in self._request and not self._dates and name not in self._replaced:
            raise ValueError(name)
        return float(self._number(name)) or None

    def _mails_at(self, letter: str) -> bool:
        letters = self.text("m") or ""
        return letter in letters and "n" not in letters

    def _rerunnable(self) -> bool | None:
        if self.text("r") == "y":
            return True
        # A JSV is not told of `-r n`, and its own `r n` unsets the field. A qalter never does.
        if "r" not in self._replaced and not (self._from_poll and self._current.rerunnable is None):
            raise ValueError("r")
        return None

    def _first_range(self) -> tuple[int, int | None]:
        if self.text("pe_name") is None:
            return 1, 1
        fewest, most = self._number("pe_min"), self._number("pe_max")
        if not 0 < fewest <= most:
            raise ValueError("pe_min")
        return fewest, None if most >= OPEN_RANGE else most

    def _max_slots(self) -> int | None:
        fewest, most = self._first_range()
        # For `-pe mpi 2-4,8` a JSV is told only 2-4, so the maximum needs the job to confirm it.
        confirmed = (fewest, most) == (self._current.min_slots, self._current.max_slots)
        if self.text("pe_name") and most and not confirmed:
            raise ValueError("pe_max")
        return most

    def _resources(self, name: str, current: dict[str, str] | None) -> dict[str, str]:
        requests = _requests(self.text(name))
        if name not in self._replaced:
            return requests
        # A site's JSV may write `mf` for mem_free, and a host by any of its names.
        current, before = current or {}, _requests(self._replaced[name])
        if requests.keys() - current.keys() - before.keys() - set(limits.NAMES):
            raise ValueError(name)
        host = requests.get("hostname")
        if host and host not in (before.get("hostname"), current.get("hostname")):
            if host != current.get("hostname", "").partition(".")[0]:
                raise ValueError(name)
            requests["hostname"] = current["hostname"]
        return requests

    def _amounts(
        self, name: str, current: dict[str, str] | None, numeric: dict[str, float] | None
    ) -> dict[str, float]:
        # A string or a flag can look like a number. Only the job's present requests have types.
        strings = limits.amounts(current or {}).keys() - (numeric or {}).keys()
        values = limits.amounts(self._resources(name, current))
        return {key: value for key, value in values.items() if key not in strings}

    def _limit(self, field: str) -> float | None:
        current, (hard, soft) = self._current, limits.FIELDS[field]
        asked = self._amounts("l_hard", current.hard, current.hard_values)
        if hard == "h_rt" or asked.keys().isdisjoint((hard, soft)):
            return limits.lower(limits.requested(asked, 1), field)

        def limit(
            values: dict[str, float], fewest: int | None, most: int | None, per_job: tuple[str, ...]
        ) -> float | None:
            slots = fewest if fewest == most else None
            return limits.lower(limits.requested(values, slots, per_job), field)

        # Whether a request counts once or for each slot shows only in the present limit.
        choices = [(), (hard,), (soft,), (hard, soft)]
        now = current.hard_values or {}, current.min_slots, current.max_slots
        shown = getattr(current, field)
        fitting = [c for c in choices if self._from_poll and limit(*now, c) == shown]
        submitted = asked, self._first_range()[0], self._max_slots()
        found = {limit(*submitted, per_job) for per_job in fitting or choices}
        if len(found) > 1:
            raise ValueError(field)
        return found.pop()


def _items(text: str | None) -> list[str]:
    return text.split(",") if text else []


def _short(address: str) -> tuple[str, str]:
    name, _, host = address.partition("@")
    return name, host.partition(".")[0]


def _requests(text: str | None) -> dict[str, str]:
    pairs = (request.partition("=") for request in re.findall(r"[^, ]+", text or ""))
    return {name: value if equals else "TRUE" for name, equals, value in pairs}
