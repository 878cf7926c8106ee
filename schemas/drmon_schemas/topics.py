"""MQTT topic names."""

import re
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import unquote

_UNSAFE = re.compile(r"[^A-Za-z0-9._@-]")

#: Stands for the owner in the topic of a job whose owner is unknown. No name encodes to it.
UNKNOWN_OWNER = "%"


def level(text: str) -> str:
    """Percent-encode text as one topic level. (`urllib.parse.quote` would let `~` through.)"""
    return _UNSAFE.sub(lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), text)


class Kind(StrEnum):
    HOST = "hosts"
    SCHEDULER = "schedulers"


class Channel(StrEnum):
    MACHINE = "machine"
    STATUS = "status"
    USAGE = "usage"
    RECORDS = "records"
    PING = "ping"
    HISTORY = "history"


class Sender(NamedTuple):
    """An agent, as named in the topics that it publishes on."""

    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{level(self.name)}"


class Topics:
    """The topics of one cluster."""

    def __init__(self, cluster: str) -> None:
        self.prefix = f"drmon/v1/{level(cluster)}/"
        self.daemon_status = f"{self.prefix}daemon/status"
        self.daemon_claim = f"{self.prefix}daemon/claim"
        self.daemon_mark = f"{self.prefix}daemon/mark"
        self.daemon_retire = f"{self.prefix}daemon/retire"
        self.daemon_retired = f"{self.prefix}daemon/retired"
        self.all_machines = f"{self.prefix}machines/+"
        self.all_reservations = f"{self.prefix}reservations/+"
        self.all_job_states = f"{self.prefix}jobs/+/+/state"
        self.all_job_findings = f"{self.prefix}jobs/+/+/findings"

    def of(self, sender: Sender, channel: Channel) -> str:
        return f"{self.prefix}{sender}/{channel}"

    def all_of(self, kind: Kind, channel: Channel) -> str:
        return f"{self.prefix}{kind}/+/{channel}"

    def receipts(self, sender: Sender) -> str:
        return f"{self.prefix}receipts/{sender}"

    def history_receipts(self, sender: Sender) -> str:
        return f"{self.receipts(sender)}/{Channel.HISTORY}"

    def job_state(self, owner: str | None, job_id: str) -> str:
        return f"{self._job(owner, job_id)}/state"

    def job_findings(self, owner: str | None, job_id: str) -> str:
        return f"{self._job(owner, job_id)}/findings"

    def _job(self, owner: str | None, job_id: str) -> str:
        return f"{self.prefix}jobs/{level(owner) if owner else UNKNOWN_OWNER}/{level(job_id)}"

    def reservation(self, reservation_id: str) -> str:
        return f"{self.prefix}reservations/{level(reservation_id)}"

    def machine(self, name: str) -> str:
        return f"{self.prefix}machines/{level(name)}"

    def parse(self, topic: str) -> tuple[Sender, Channel]:
        """Name the agent and channel of a topic, or raise ValueError."""
        kind, encoded, channel = topic.removeprefix(self.prefix).split("/")
        name = unquote(encoded)
        # Accept only the canonical encoding, or the login "node%31" could publish as node1.
        if not 0 < len(name) <= 255 or level(name) != encoded:
            raise ValueError(f"{encoded!r} is not a name encoded as a topic level")
        return Sender(Kind(kind), name), Channel(channel)


def family(topic: str) -> str:
    """The topic's kind, without any job, host or reservation: `jobs`, or `hosts/usage`."""
    kind, *rest = topic.split("/")[3:] or [topic]
    return f"{kind}/{rest[-1]}" if kind in tuple(Kind) and rest else kind
