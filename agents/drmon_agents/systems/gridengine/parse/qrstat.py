"""Parses `qrstat -xml`: the summary, or `-ar`, which adds hosts and users."""

import re
from datetime import UTC
from xml.sax.saxutils import escape

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.quantities import slots_by_host
from drmon_schemas.base import Value
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import ReservationInfo

# qrstat escapes nothing.
_FREE_TEXT = re.compile(r"<(name|account|message)>(.*)</\1>")
_UNUSED_FREE_TEXT = re.compile(r"^\s*<(?:resource|mail) .*/>$", re.M)
_STATES = {
    "w": ReservationState.WAITING,
    "r": ReservationState.RUNNING,
    # A reserved host is out of use. The letter is W before the start, and E after it.
    "W": ReservationState.WAITING,
    "E": ReservationState.ERROR,
    "d": ReservationState.DELETED,
    "x": ReservationState.EXPIRED,
}


def parse_reservations(text: str, zone: markup.Zone = UTC) -> dict[str, ReservationInfo]:
    text = _UNUSED_FREE_TEXT.sub("", text)
    text = _FREE_TEXT.sub(lambda m: f"<{m[1]}>{escape(m[2])}</{m[1]}>", text)
    try:
        summaries = markup.parse(text, "qrstat", "qrstat").iterfind("ar_summary")
        found = (_reservation(summary, zone) for summary in summaries)
        return {reservation.reservation_id: reservation for reservation in found}
    except (KeyError, ValueError) as error:
        raise PollError(f"qrstat listed a reservation that cannot be read: {error!r}") from None


def _reservation(element: markup.Element, zone: markup.Zone) -> ReservationInfo:
    values = markup.fields(element)
    # Later releases of Open Cluster Scheduler print `exec_queue`, with tags in place of attributes.
    shares = (
        markup.fields(granted) | {str(k): str(v) for k, v in granted.items()}
        for granted in element.iter("granted_slots", "exec_queue")
    )
    hosts = slots_by_host((s["queue_instance"].partition("@")[2], int(s["slots"])) for s in shares)
    owner = values.get("owner")
    allowed, denied = (
        [entry.get("user", "") for entry in element.iterfind(f"{tag}/*")]
        for tag in ("acl_list", "xacl_list")
    )
    specific: dict[str, Value] = {
        "state": values.get("state"),
        "account": values.get("account"),
        "parallelEnvironment": element.findtext("*/parallel_environment"),
        "deniedUsers": [*denied],
        "messages": [*markup.texts(element, "message")],
    }
    # A reservation with no access list is the owner's alone. But the summary, which has no hosts,
    # never shows the lists.
    owner_only = [owner] if owner and hosts and not denied else None
    return ReservationInfo(
        reservation_id=values["id"],
        reservation_name=values.get("name"),
        reservation_state=_STATES.get(values.get("state", "")),
        owner=owner,
        users_acl=allowed or owner_only,
        reserved_start_time=markup.timestamp(values.get("start_time"), zone),
        reserved_end_time=markup.timestamp(values.get("end_time"), zone),
        reserved_slots=sum(host.slots or 0 for host in hosts) or None,
        reserved_machines=hosts,
        drms_specific={key: value for key, value in specific.items() if value},
    )
