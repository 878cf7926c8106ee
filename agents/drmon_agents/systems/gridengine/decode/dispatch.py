"""Recognises which Grid Engine output a saved text is, and passes it to that output's reader.

Times with no zone are taken to be in this machine's.
"""

import contextlib
import re

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.decoded import Decoded, DecodeError, refuse_empty
from drmon_agents.systems.gridengine.decode import accounting, qacct
from drmon_agents.systems.gridengine.decode.details import read_details
from drmon_agents.systems.gridengine.decode.listing import read_hosts, read_listing
from drmon_agents.systems.gridengine.decode.refusals import why_not_text, why_not_xml
from drmon_agents.systems.gridengine.parse import markup, qrstat

# A terminal's capture has a prompt or a login banner before the document, and a prompt after it.
_ROOT = re.compile(r"(?:<\?xml[^<>]*>\s*|^[ \t]*)(<([A-Za-z_][\w.-]*)(?:\s[^<>]*|/)?>)", re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_INDENT = re.compile(r"^[ \t]+", re.M)
_TERMINAL_WIDTHS = range(60, 241)
_PROGRAMS = {
    "job_info": "qstat",
    "detailed_job_info": "qstat -j",
    "unknown_jobs": "qstat -j",
    "comunication_error": "qstat -j",
    "qhost": "qhost",
    "qrstat": "qrstat",
}


def decode(text: str) -> Decoded:
    refuse_empty(text)
    unwrapped = _unwrapped(text)
    try:
        # Wrapped XML and wrapped qacct output would parse, but with wrong values.
        return _decode(unwrapped if _is_wrapped_xml(text) or qacct.is_wrapped(text) else text)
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
            return _from_xml(_document(text, found), found[2])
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
    raise DecodeError(why_not_text(text))


def _document(text: str, root: re.Match[str]) -> str:
    if root[2] not in _PROGRAMS:
        raise DecodeError(why_not_xml(root[2]))
    if len(re.findall(r"<\?xml\s+version=.1\.0.[^<>]*>\s*<", text)) > 1:
        raise DecodeError("it holds more than one XML output; decode each by itself")
    if root[1].endswith("/>"):
        return root[1]
    body, end, _ = text[root.start(1) :].rpartition(f"</{root[2]}>")
    # A listing has a second <job_info> inside its root.
    if not end or len(re.findall(rf"<{root[2]}(?:\s[^<>]*)?(?<!/)>", body)) > body.count(end) + 1:
        raise DecodeError(f"this {_PROGRAMS[root[2]]} output is truncated: it lacks </{root[2]}>")
    return body + end


def _from_xml(text: str, root: str) -> Decoded:
    if root == "job_info":
        return read_listing(text)
    if root == "detailed_job_info":
        return read_details(text)
    if root == "qhost":
        return read_hosts(text)
    if root == "qrstat":
        return _reservations(text)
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
