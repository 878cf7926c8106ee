"""Reads the text of `qacct -j`, which has a block for each line of the accounting file."""

import contextlib
import itertools
import re
from dataclasses import replace
from datetime import datetime

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.gridengine.decode.accounting import read_lines
from drmon_agents.systems.gridengine.endings import FINAL
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.accounting import PROMPT, AccountingLine, to_line
from drmon_agents.systems.gridengine.parse.quantities import amount

_BLOCK_START = re.compile(r"^(?=qname[ \t]+\S+\s*\nhostname[ \t])", re.M)
_RULE = re.compile(r"^={20,}[ \t]*$", re.M)
_PAIR = re.compile(r"^(\w+)[ \t]+(.*)$", re.M)
_WHOLE = re.compile(r"\w+  |\w{12,} |={20}|$")
_NAMES = {"jobname": "job_name", "jobnumber": "job_number", "taskid": "task_number"}
_TIMES = {"qsub_time": "submission_time", "start_time": "start_time", "end_time": "end_time"}
# As printed by 6.2 and Son of Grid Engine, by Univa, and by Open Cluster Scheduler.
_TIME_FORMS = ("%a %b %d %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S")
# Every version prints these fields near the end of a block, so a block without one is truncated.
_LAST = ("cpu", "maxvmem", "arid")
_GUESSED = (
    "this qacct does not name a parallel job's tasks, so the last record of each attempt is taken "
    "for the master's, which is wrong if the job still ran; the accounting file names them"
)


def recognises(text: str) -> bool:
    return bool(_BLOCK_START.search(text))


def is_wrapped(text: str) -> bool:
    """Whether a terminal broke the text: a longest line is followed by one that starts no field."""
    lines = text.split("\n")
    width = max(map(len, lines))
    rests = (rest for line, rest in itertools.pairwise(lines) if len(line) == width)
    return recognises(text) and not all(_WHOLE.match(r) or PROMPT.fullmatch(r) for r in rests)


def read(text: str) -> Decoded:
    blocks = [
        {name: value.strip() for name, value in reversed(_PAIR.findall(block))}
        for block in _BLOCK_START.split(text)[1:]
    ]
    if len(_RULE.findall(text)) > len(blocks) + text.count("WALLCLOCK"):
        raise DecodeError("this qacct output is truncated: a record lacks its first lines")
    lines = [_line(block, number) for number, block in enumerate(blocks, 1)]
    if any("pe_taskid" in block for block in blocks):
        return read_lines(lines)
    marked = _with_slaves_marked(lines)
    return replace(read_lines(marked), remarks=[_GUESSED] if marked != lines else [])


def _line(block: dict[str, str], number: int) -> AccountingLine:
    if lacking := [name for name in _LAST if name not in block]:
        raise DecodeError(f"this qacct output is truncated: record {number} lacks {lacking[0]}")
    fields = {_NAMES.get(name, name): text for name, text in block.items() if text != "undefined"}
    try:
        fields |= {new: str(_time(block[old]) or 0) for old, new in _TIMES.items()}
        # These may have a unit or an explanation after the number.
        for name in ("failed", "exit_status", "ru_wallclock", "cpu"):
            fields[name] = block[name].partition(" ")[0].removesuffix("s")
        # Son of Grid Engine prints the kilobytes of ru_maxrss as if they were bytes.
        for name in block.keys() & {"ru_maxrss", "maxvmem"}:
            fields[name] = str(_size(block[name]))
        return to_line(fields)
    except KeyError as error:
        raise DecodeError(f"record {number} of this qacct output lacks {error.args[0]}") from None
    except ValueError as error:
        raise DecodeError(f"record {number} of this qacct output is damaged: {error}") from None


def _size(text: str) -> int:
    if not text[:1].isdecimal() or (size := amount(text.removesuffix("B"))) is None:
        raise ValueError(f"{text!r} is not a size")
    return round(size)


def _time(text: str) -> float | None:
    if text in ("-/-", "undefined"):
        return None
    whole, _, fraction = text.partition(".")
    for form in _TIME_FORMS:
        with contextlib.suppress(ValueError):
            shown = datetime.strptime(f"{whole}.{fraction or 0}", f"{form}.%f")  # noqa: DTZ007
            if (time := markup.local_timestamp(shown, None)) is None and shown.year > 1970:
                # With no start, the record would pass for that of a job that never ran.
                raise DecodeError(
                    f"{text} is not one moment in this time zone, where the clocks changed then; "
                    "run both qacct and decode with TZ=UTC"
                )
            return time
    raise ValueError(f"{text!r} is not a time")


def _with_slaves_marked(lines: list[AccountingLine]) -> list[AccountingLine]:
    """Guesses which records are of slave tasks: they come before the master's record, and start
    after the submission time in it.
    """
    masters: dict[str, AccountingLine] = {}
    marked = []
    for place, line in reversed(list(enumerate(lines, 1))):
        master = masters.get(line.job_id) if line.parallel_environment else None
        ran = line.start_time if line.failed in FINAL else None
        if master and ran and ran >= (master.submission_time or 0):
            marked.append(replace(line, pe_task=f"record-{place}"))
        else:
            masters[line.job_id] = line
            marked.append(line)
    return marked[::-1]
