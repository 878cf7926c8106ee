"""Reads Grid Engine's XML, which is often malformed. It repairs that, but refuses truncation."""

import re
from datetime import UTC, datetime, tzinfo
from typing import TypeAlias

from lxml import etree

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse.quantities import unix_time

Element: TypeAlias = etree._Element
#: The zone that a command ran in; None for this machine's own. The agent runs them in UTC.
Zone: TypeAlias = tzinfo | None

# XML forbids these characters, but qstat prints a user's variables and context unescaped.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)")
# Tags are made from the names of internal lists, such as `JATASK:      25.` or none at all.
_BAD_TAG = re.compile(
    r"""<(?!\?|/?[A-Za-z_][\w.-]*(?:\s+[\w:]+=(?:"[^"]*"|'[^']*'))*\s*/?>)(/?)[^<>]*>""", re.ASCII
)
# The fields whose text a user chooses.
_FREE_TEXT = re.compile(
    r"(<(JB_name|JB_job_name|full_job_name|JB_account|JB_cwd|JB_script_file|VA_variable|VA_value"
    r"|JB_submission_command_line|ST_name|PN_path|CE_stringval|JRE_job_name|QIM_message|jobvalue"
    r"|hard_request|soft_request|predecessor_jobs_req)(?: [^<>]*)?(?<!/)>)"
    r"((?:(?!<\2[ >]).)*?)(?=</\2>)",
    re.S,
)
_BRACKETS = str.maketrans({"<": "&lt;", ">": "&gt;"})
# The root's attributes only name a schema, whose address may be invalid or broken across lines.
_ROOT_ATTRIBUTES = re.compile(r"\A(\s*(?:<\?[^<>]*>\s*)?<\w+)\s[^<>]*?(?=/?>)")
# An unset time is printed as the start of 1970, in any zone.
_UNSET = 86400


def parse(text: str, program: str, *roots: str) -> Element:
    """The root element, which must be one of `roots`."""
    root = try_parse(text)
    if root is None:
        text = _ROOT_ATTRIBUTES.sub(r"\1", text, 1)
        root = try_parse(_FREE_TEXT.sub(lambda m: m[1] + m[3].translate(_BRACKETS), text))
    if root is None:
        raise PollError(f"{program} did not print a whole XML document")
    # qstat -j exits 0 when the qmaster is down. The spelling is Grid Engine's.
    if root.tag == "comunication_error":
        raise PollError(f"{program}: {root.findtext('.//AN_text')}")
    if root.tag not in roots:
        raise PollError(f"{program} printed <{root.tag}> in place of <{roots[0]}>")
    return root


def try_parse(text: str) -> Element | None:
    """The root element after repairs to characters and tag names. None if it is still malformed."""
    text = _BAD_TAG.sub(r"<\1element>", _FORBIDDEN.sub("\ufffd", text))
    # qstat writes `%lt;` for `<`.
    text = _BARE_AMPERSAND.sub("&amp;", text.replace("%lt;", "&lt;"))
    parser = etree.XMLParser(huge_tree=True, resolve_entities=False, remove_blank_text=True)
    try:
        return etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError:
        return None


def fields(element: Element) -> dict[str, str]:
    """The text of each child that has any. One pass is far cheaper than a search for each."""
    return {child.tag: child.text for child in element if child.text}


def texts(element: Element, path: str) -> tuple[str, ...]:
    return tuple(found.text for found in element.iterfind(path) if found.text)


def timestamp(text: str | None, zone: Zone = UTC) -> float | None:
    """Unix seconds from a Unix time in any unit, or from an ISO time. None if unset or absurd."""
    if not text:
        return None
    try:
        if "T" in text:
            return local_timestamp(datetime.fromisoformat(text), zone)
        return unix_time(float(text)) or None
    except ValueError:
        return None


def local_timestamp(shown: datetime, zone: Zone) -> float | None:
    """Unix seconds. None if unset, absurd, or in an hour that a clock change repeats or skips."""
    shown = shown.replace(tzinfo=shown.tzinfo or zone)
    time = shown.timestamp()
    unambiguous = time == shown.replace(fold=1).timestamp()
    return time if unambiguous and time > _UNSET and unix_time(time) == time else None
