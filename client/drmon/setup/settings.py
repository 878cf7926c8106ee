"""Writes /etc/drmon/drmon.toml or, if the admin has edited it, notes what it lacks."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import msgspec

from drmon.setup import files
from drmon.setup.installer import Actions, Installer
from drmon_bus.config.addresses import Address
from drmon_bus.config.loading import load
from drmon_bus.config.settings import ClientSettings, DaemonSettings, HostSettings, Settings

S = TypeVar("S", bound=Settings)

FILE = files.ETC / "drmon.toml"
MQTT_PORT, HTTP_PORT = 8883, 9931

_TOKEN_EFFECTS = {
    "daemon": "so users of this machine need a token or munge",
    "client": "which shows every job to all who can read it",
}


class Cluster(msgspec.Struct, frozen=True):
    """The settings that all of a cluster's machines share."""

    name: str
    brokers: tuple[str, ...]
    url: str

    @property
    def has_mosquitto(self) -> bool:
        """Whether the broker is Mosquitto. A NATS cluster has several addresses."""
        return len(self.brokers) == 1


def current(kind: type[S]) -> S:
    """The settings as the services see them. This removes DRMON_* from the environment."""
    for variable in [name for name in os.environ if name.startswith("DRMON_")]:
        del os.environ[variable]
    return load(kind, {}, str(FILE)) if FILE.exists() else kind()


def cluster(server: str | None = None) -> Cluster:
    """The cluster's settings. An address without TLS is replaced by `server`'s, or is empty."""
    daemon, url = current(DaemonSettings), current(ClientSettings).url
    brokers = tuple(broker for broker in daemon.broker if broker.startswith("mqtts://"))
    url = url if url.startswith("https://") else ""
    if server:
        brokers = brokers or (f"mqtts://{Address(server, MQTT_PORT)}",)
        url = url or f"https://{Address(server, HTTP_PORT)}"
    return Cluster(daemon.cluster, brokers, url)


def install(
    installer: Installer,
    cluster: Cluster,
    sections: Collection[str],
    actions: Actions,
    host_name: str | None = None,
) -> None:
    """Write the settings file, or note how the admin's differs in `sections`.

    With a `host_name` of None, the file's own host name is kept.
    """
    brokers = cluster.brokers[0] if len(cluster.brokers) == 1 else cluster.brokers
    text = (
        files.shipped("systemd/drmon-tls.toml")
        .replace('"mqtts://monitor:8883"', _toml(brokers))
        .replace('"https://monitor:9931"', _toml(cluster.url))
        .replace('cluster = "default"', f"cluster = {_toml(cluster.name)}")
    )
    own = current(HostSettings).name
    if name := own if host_name is None else host_name:
        text = text.replace("[host]\n", f"[host]\nname = {_toml(name)}\n")
    if not installer.put_unless_edited(FILE, text.encode(), actions=actions):
        wanted, found = tomllib.loads(text), tomllib.loads(FILE.read_text("utf-8-sig"))
        differences = [line for s in sections for line in _differences(s, wanted, found)]
        installer.note_kept(FILE, differences)


def _differences(section: str, wanted: dict[str, Any], found: dict[str, Any]) -> Iterator[str]:
    theirs = _section(found, section)
    # The keys above the first section are about the broker, which a client does not use.
    ours = wanted[section] if section == "client" else _section(wanted, section)
    for key, value in ours.items():
        if theirs.get(key, "default" if key == "cluster" else None) != value:
            other = f" (it has {_toml(theirs[key])})" if key in theirs else ""
            yield f"lacks: [{section}] {key} = {_toml(value)}{other}"
    if section in _TOKEN_EFFECTS and "http_token_file" in theirs:
        yield f"adds:  [{section}] http_token_file, {_TOKEN_EFFECTS[section]}"


def _section(document: dict[str, Any], name: str) -> dict[str, Any]:
    shared = {key: value for key, value in document.items() if not isinstance(value, dict)}
    return {key.replace("-", "_"): v for key, v in (shared | document.get(name, {})).items()}


def _toml(value: object) -> str:
    """Format a value as TOML, whose strings, booleans and arrays accept JSON's syntax."""
    return json.dumps(value, ensure_ascii=False, default=str)
