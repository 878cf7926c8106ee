"""Every setting, declared once. Flags, `DRMON_*` variables and `drmon.toml` all come from here."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from drmon_bus.config.addresses import parse_brokers, parse_listen
from drmon_bus.config.ratings import parse_rating
from drmon_bus.config.zones import parse_zone

SYSTEM_STATE_DIR = Path("/var/lib/drmon")
DEFAULT_LISTEN = "127.0.0.1:9931"
DEFAULT_MQTT_LISTEN = "127.0.0.1:1883"


def about(description: str, metavar: str, **checks: Any) -> Meta:
    """A setting's `--help` text and placeholder, and msgspec's constraints on its value."""
    return Meta(description=description, extra={"metavar": metavar}, **checks)


Listen = Annotated[str, about("Where to serve /metrics and the API.", "HOST:PORT")]
HttpTokenFile = Annotated[str, about("A file that holds the HTTP bearer token.", "FILE")]
MetricsTokenFile = Annotated[
    str, about("A file with a bearer token that opens only /metrics.", "FILE")
]
AllowAnonymous = Annotated[
    bool, about("Whether callers with no name may see what the scheduler shows all.", "true|false")
]
Admins = Annotated[tuple[str, ...], about("Users who see everything, as root does.", "USER,...")]
Leaders = Annotated[
    tuple[str, ...], about("Users who see an account's or project's jobs.", "ACCOUNT=USER,...")
]
FindingsFile = Annotated[
    str, about("A TOML file with the site's thresholds and advice for findings.", "FILE")
]
Interval = Annotated[float, about("Seconds between samples or polls.", "S", ge=0.1, le=3600)]
Rating = Annotated[
    str, about("The speed of one slot in SI00, HS06 or HEPScore23, as HS06=12.5.", "NAME=SCORE")
]


def parse_leaders(pairs: Iterable[str]) -> dict[str, frozenset[str]]:
    """Parse `ACCOUNT=USER` pairs into the accounts that each user leads."""
    accounts: dict[str, frozenset[str]] = {}
    for pair in pairs:
        account, _, user = (part.strip() for part in pair.rpartition("="))
        if not (account and user):
            raise ValueError(f"expected ACCOUNT=USER for each leader, with no space, not {pair!r}")
        accounts[user] = accounts.get(user, frozenset()) | {account}
    return accounts


#: Settings with a syntax of their own. Loading runs the parser as a check, and keeps the text.
PARSERS: dict[str, Callable[[Any], object]] = {
    "broker": parse_brokers,
    "leaders": parse_leaders,
    "listen": parse_listen,
    "mqtt_listen": parse_listen,
    "rating": parse_rating,
    "time_zone": parse_zone,
}


class Settings(Struct, kw_only=True, frozen=True):
    #: The table of `drmon.toml` that holds this command's own settings.
    section: ClassVar[str]


class StateSettings(Settings, kw_only=True, frozen=True):
    state_dir: Annotated[
        str,
        about("Where state is kept: /var/lib/drmon for root, else ~/.local/state/drmon.", "DIR"),
    ] = ""

    @property
    def state_path(self) -> Path:
        if self.state_dir:
            return Path(os.path.expanduser(self.state_dir))
        if os.geteuid() == 0:
            return SYSTEM_STATE_DIR
        base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        return Path(base, "drmon")


class ClusterSettings(StateSettings, kw_only=True, frozen=True):
    cluster: Annotated[
        str, about("The cluster's name in topics.", "NAME", min_length=1, max_length=100)
    ] = "default"


class ServiceSettings(ClusterSettings, kw_only=True, frozen=True):
    broker: Annotated[
        tuple[str, ...],
        about("The MQTT broker; mqtts:// has TLS. Repeat it for a cluster.", "mqtt://HOST:PORT"),
    ] = ("mqtt://127.0.0.1:1883",)
    username: Annotated[str, about("The broker login, if not the usual one.", "NAME")] = ""
    password_file: Annotated[str, about("A file that holds the login's password.", "FILE")] = ""
    ca_file: Annotated[
        str, about("The CA that signed the broker's certificate, if not a system one.", "FILE")
    ] = ""
    cert_file: Annotated[str, about("A client certificate for the broker.", "FILE")] = ""
    key_file: Annotated[str, about("Its key, if that is not in the same file.", "FILE")] = ""


class DaemonSettings(ServiceSettings, kw_only=True, frozen=True):
    section = "daemon"

    listen: Listen = DEFAULT_LISTEN
    http_cert_file: Annotated[str, about("A certificate to serve HTTPS with.", "FILE")] = ""
    http_key_file: Annotated[str, about("Its key, if that is not in the same file.", "FILE")] = ""
    http_token_file: HttpTokenFile = ""
    proxy_token_file: Annotated[
        str, about("A file with a login proxy's token. Its users see only their own jobs.", "FILE")
    ] = ""
    owner_header: Annotated[
        str, about("The header in which that proxy names the user.", "NAME", pattern="^[\\w-]+$")
    ] = "X-Remote-User"
    metrics_token_file: MetricsTokenFile = ""
    allow_anonymous: AllowAnonymous = True
    admins: Admins = ()
    leaders: Leaders = ()
    hide_labels: Annotated[
        tuple[Literal["owner", "job_name"], ...],
        about("Labels to leave out of /metrics.", "owner,job_name"),
    ] = ()
    end_grace: Annotated[
        float,
        about("Seconds to wait for a vanished job's end record before UNDETERMINED.", "S", ge=0),
    ] = 60.0
    series_budget: Annotated[
        int, about("The most per-job and per-task series in /metrics.", "N", ge=0)
    ] = 500_000
    history_days: Annotated[
        float, about("Days for which ended jobs and reservations are kept.", "DAYS", ge=1, le=1e5)
    ] = 397.0
    backfill_days: Annotated[
        float,
        about("Days of missing history to fill in from the scheduler.", "DAYS", ge=0, le=1e5),
    ] = 30.0
    time_zone: Annotated[
        str, about("The zone of the report's days, if not this machine's.", "AREA/CITY")
    ] = ""
    event_days: Annotated[
        float, about("Days for which job events are kept.", "DAYS", ge=0.01, le=1e5)
    ] = 7.0
    retire_days: Annotated[
        float,
        about("Days until a silent, unlisted host is forgotten; 0 is never.", "DAYS", ge=0, le=1e5),
    ] = 30.0
    max_unknown_hosts: Annotated[
        int, about("The most hosts to accept that no scheduler lists.", "N", ge=0)
    ] = 20_000
    findings_file: FindingsFile = ""


class BackupSettings(StateSettings, kw_only=True, frozen=True):
    section = "daemon"


class RetireSettings(ServiceSettings, kw_only=True, frozen=True):
    section = "daemon"


class AgentSettings(ServiceSettings, kw_only=True, frozen=True):
    interval: Interval = 10.0
    name: Annotated[
        str, about("The name to report under, if not the one it finds.", "NAME", max_length=200)
    ] = ""
    scheduler: Annotated[str, about("The batch system, if not the one it finds.", "SYSTEM")] = ""
    outbox_size: Annotated[
        int, about("The most that unsent records may take on disk, in MiB.", "MIB", ge=1, le=2**20)
    ] = 512


class HostSettings(AgentSettings, kw_only=True, frozen=True):
    section = "host"

    slots: Annotated[
        int,
        about("This host's slots; 0 means one per online hardware thread.", "N", ge=0, le=2**20),
    ] = 0
    rating: Rating = ""
    execd_spool: Annotated[
        str, about("Grid Engine's execd_spool_dir, if not the one it finds.", "DIR")
    ] = ""


class SchedulerSettings(AgentSettings, kw_only=True, frozen=True):
    section = "scheduler"

    command_timeout: Annotated[
        float, about("Seconds to wait for each scheduler command.", "S", ge=0.1, le=3600)
    ] = 30.0
    show_arguments: Annotated[
        tuple[str, ...], about("Commands whose arguments may be published.", "NAME,...")
    ] = ()
    show_environment: Annotated[
        tuple[str, ...], about("Variables of a job that may be published.", "NAME,...")
    ] = ()


class UpSettings(ClusterSettings, kw_only=True, frozen=True):
    section = "up"

    listen: Listen = DEFAULT_LISTEN
    http_token_file: HttpTokenFile = ""
    metrics_token_file: MetricsTokenFile = ""
    allow_anonymous: AllowAnonymous = True
    admins: Admins = ()
    leaders: Leaders = ()
    mqtt_listen: Annotated[
        str,
        about(
            f"Where the broker listens, if not {DEFAULT_MQTT_LISTEN} or a free port.", "HOST:PORT"
        ),
    ] = ""
    mqtt_logins_file: Annotated[
        str, about("A file with a NAME:PASSWORD line for each host that may report.", "FILE")
    ] = ""
    interval: Interval = 2.0
    findings_file: FindingsFile = ""
    rating: Rating = ""


class RunSettings(StateSettings, kw_only=True, frozen=True):
    section = "run"


class ClientSettings(Settings, kw_only=True, frozen=True):
    section = "client"

    url: Annotated[str, about("The daemon's HTTP address.", "URL")] = f"http://{DEFAULT_LISTEN}"
    http_token_file: HttpTokenFile = ""
    http_ca_file: Annotated[
        str, about("The CA that signed the daemon's certificate, if not a system one.", "FILE")
    ] = ""


_KINDS = DaemonSettings, HostSettings, SchedulerSettings, UpSettings, RunSettings, ClientSettings
SECTIONS: dict[str, type[Settings]] = {kind.section: kind for kind in _KINDS}
