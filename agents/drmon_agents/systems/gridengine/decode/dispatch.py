"""Recognises which Grid Engine output a saved text is, and passes it to that output's reader.

Times with no zone are taken to be local times.
"""

import contextlib
import re

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.decoded import Decoded, DecodeError, refuse_empty
from drmon_agents.systems.gridengine.decode import accounting, qacct
from drmon_agents.systems.gridengine.decode.details import read_details
from drmon_agents.systems.gridengine.decode.listing import read_hosts, read_listing
from drmon_agents.systems.gridengine.parse import markup, qrstat, reporting

# A terminal's capture has a prompt or a login banner before the document, and a prompt after it.
_ROOT = re.compile(r"(?:<\?xml[^<>]*>\s*|^[ \t]*)(<([A-Za-z_][\w.-]*)(?:\s[^<>]*|/)?>)", re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_INDENT = re.compile(r"^[ \t]+", re.M)
_TERMINAL_WIDTHS = range(60, 241)

# The constants from here on explain why a text is refused.
_ACCEPTED = "decode reads qstat, qhost or qrstat with -xml, qacct -j, or an accounting file"
_PBS = "it is output of PBS or Torque, not of Grid Engine"
_OTHER_ROOTS = {
    "Data": _PBS,
    "message": "it holds only the scheduler's messages: give qstat -j a job id, or '*'",
    "qquota_result": f"it is qquota output; {_ACCEPTED}",
}
# How much of a text is searched: enough for a login banner and a table's heading.
_HEAD = 16384
_OTHER_TEXTS = {
    r"<\?xml": "this XML output is truncated before its first element",
    r"^job-ID\s+prior\s|^queuename\s+qtype\s": "it is qstat's plain table: add -xml",
    r"^CLUSTER QUEUE\s": "it is qstat's table of cluster queues: add -xml, and leave out -g c",
    r"^job_number:\s": "it is the plain text of qstat -j: add -xml",
    r"^HOSTNAME\s+ARCH\s": "it is qhost's plain table: add -xml",
    r"^ar-id\s+name\s|^id\s+\d+\s*\nname\b": "it is qrstat's plain text: add -xml",
    r"\bWALLCLOCK\s+UTIME\s": "it is qacct's summary, which names no job: add -j",
    reporting.RECORD_START.pattern: "it is the reporting file: give the accounting file beside it",
    r'^Job [Ii][Dd]:? |^\d\d/\d\d/\d{4} [\d:]{8};[A-Z];|"pbs_version"': _PBS,
    r"^ *JOBID\s+PARTITION\s|^JobId=\d": "it is output of Slurm, not of Grid Engine",
    r'^[\[{]\s*["{]': f"it is JSON, but not one accounting record on each line; {_ACCEPTED}",
}
_FAILURE = re.compile(
    r"^Following (?:jobs|advance reservations) do not exist.*\s*.*"
    r"|^(?:\w+: )?(?:critical error|error|denied|unable to|Unable to)\b.*"
    r"|^.*command not found.*",
    re.M,
)


def decode(text: str) -> Decoded:
    refuse_empty(text)
    unwrapped = _unwrapped(text)
    # Wrapped XML and wrapped qacct output would parse, but with wrong values.
    wrapped = _is_wrapped_xml(text) or qacct.is_wrapped(text)
    try:
        return _decode(unwrapped if wrapped else text)
    except DecodeError:
        if unwrapped != text:
            with contextlib.suppress(DecodeError):
                return _decode(unwrapped)
        raise


def _unwrapped(text: str) -> str:
    """Joins the lines that a terminal broke at its width."""
    lines = text.split("\n")
    width = max(map(len, lines))
    if width not in _TERMINAL_WIDTHS:
        return text
    return "".join(line if len(line) == width else f"{line}\n" for line in lines)


def _is_wrapped_xml(text: str) -> bool:
    lines = text[text.find("<?xml") : text.rfind(">") + 1].split("\n")
    broken = {len(line) for line in lines if line.strip() and not line.rstrip().endswith(">")}
    return "<?xml" in text and broken == {max(map(len, lines))}


def _decode(text: str) -> Decoded:
    try:
        if found := _ROOT.search(text):
            return _from_xml(text, found)
        text = _INDENT.sub("", _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " "))
        if qacct.recognises(text):
            return qacct.read(text)
        if accounting.recognises(text):
            return accounting.read(text)
    except PollError as error:
        raise DecodeError(str(error)) from None
    except (ValueError, OverflowError):
        raise DecodeError(
            "it is damaged: it holds a number that Grid Engine never prints"
        ) from None
    raise DecodeError(_why_refused(text))


def _from_xml(text: str, root: re.Match[str]) -> Decoded:
    if root[2] not in _READERS:
        unknown = f"it is XML with the root <{root[2]}>; {_ACCEPTED}"
        raise DecodeError(_OTHER_ROOTS.get(root[2], unknown))
    if len(re.findall(r"<\?xml\s+version=.1\.0.[^<>]*>\s*<", text)) > 1:
        raise DecodeError("it holds more than one XML output; decode each by itself")
    program, read = _READERS[root[2]]
    if root[1].endswith("/>"):
        return read(root[1])
    body, end, _ = text[root.start(1) :].rpartition(f"</{root[2]}>")
    # A listing has a second <job_info> inside its root.
    if not end or len(re.findall(rf"<{root[2]}(?:\s[^<>]*)?(?<!/)>", body)) > body.count(end) + 1:
        raise DecodeError(f"this {program} output is truncated: it lacks </{root[2]}>")
    return read(body + end)


def _no_jobs(text: str) -> Decoded:
    asked = markup.texts(markup.parse(text, "qstat -j", "unknown_jobs"), ".//ST_name")
    if asked == ("*",):
        return Decoded()
    raise DecodeError(f"qstat -j says that job {', '.join(asked)} does not exist")


def _reservations(text: str) -> Decoded:
    found = list(qrstat.parse_reservations(text, None).values())
    unknown = ", ".join(re.findall(r"<ar_unknown>\s*<id>(\d+)", text))
    remarks = [f"qrstat says that reservation {unknown} does not exist"] if unknown else []
    if remarks and not found:
        raise DecodeError(remarks[0])
    return Decoded(reservations=found, remarks=remarks)


#: By root element: the program that prints it, and its reader.
_READERS = {
    "job_info": ("qstat", read_listing),
    "detailed_job_info": ("qstat -j", read_details),
    "unknown_jobs": ("qstat -j", _no_jobs),
    "comunication_error": ("qstat -j", _no_jobs),
    "qhost": ("qhost", read_hosts),
    "qrstat": ("qrstat", _reservations),
}


def _why_refused(text: str) -> str:
    head = text[:_HEAD]
    for pattern, why in _OTHER_TEXTS.items():
        if re.search(pattern, head, re.M):
            return why
    if failures := _FAILURE.findall(head):
        return f"it is an error message: {' '.join(failures[-1].split())[:200]}"
    first = text.strip().partition("\n")[0]
    return f"it starts with {first[:60]!r}, and is of no known kind; {_ACCEPTED}"
