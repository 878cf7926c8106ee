"""A machine's or a queue's speed in SI00, as the daemon knows it."""

from drmon.api.connection import Api
from drmon.api.lookup import get_machine
from drmon.caps.errors import CapsError, MissingRatingError
from drmon_schemas.api import Page
from drmon_schemas.resources import MachineInfo


def machine_si00(api: Api, name: str) -> float:
    return _slowest([get_machine(api, name)])


def queue_si00(api: Api, name: str) -> float:
    """Its slowest host's, since the job may land there."""
    machines = list(api.items("machines", Page[MachineInfo]))
    if members := [machine for machine in machines if name in machine.queues]:
        return _slowest(members)
    queues = sorted({queue for machine in machines for queue in machine.queues})
    hint = f"; there is {_few(queues)}" if queues else ""
    raise CapsError(f"the daemon at {api.url} knows no host in a queue {name!r}{hint}")


def _slowest(machines: list[MachineInfo]) -> float:
    # A host with no rating may be the slowest.
    if unrated := [machine.name for machine in machines if machine.rating is None]:
        raise MissingRatingError(
            f"no speed rating is set for {_few(unrated)}; "
            "set one in the host agent, or give --si00, --hs06 or --hepscore23"
        )
    return min(machine.rating.si00 for machine in machines if machine.rating)


def _few(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
