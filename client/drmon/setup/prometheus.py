"""Gives Prometheus a token, and a configuration that scrapes the daemon with it."""

import json
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from drmon.setup import files, settings
from drmon.setup.authority import CA_FILE
from drmon.setup.files import ROOT_ONLY, SERVICE_SECRET, Permissions
from drmon.setup.installer import Installer
from drmon.setup.systemd import DAEMON, restart
from drmon_bus.config.secrets import read_secret
from drmon_bus.config.settings import DaemonSettings

FOLDER = Path("/etc/prometheus/drmon")
CONFIG = FOLDER / "prometheus.yml"


def install(installer: Installer, cluster: settings.Cluster) -> None:
    named = settings.current(DaemonSettings).metrics_token_file
    token_file = Path(named or files.ETC / "metrics.token")
    if token_file.exists():
        installer.fix_permissions(token_file, SERVICE_SECRET)
    else:
        fresh = f"{secrets.token_hex(32)}\n".encode()
        installer.put(token_file, fresh, SERVICE_SECRET, restart(DAEMON) if named else ())
    token = f"{read_secret(str(token_file), 'metrics_token_file')}\n".encode()
    group = files.group_of("prometheus")
    secret = Permissions(0o640, group=group) if group else ROOT_ONLY
    installer.put_copy(FOLDER / "token", token, token_file, secret)
    installer.put_copy(FOLDER / "ca.pem", CA_FILE.read_bytes(), CA_FILE)
    text = (
        files.shipped("deploy/prometheus/prometheus-tls.yml")
        .replace("head.example.org:9931", urlsplit(cluster.url).netloc)
        .replace("cluster: default", f"cluster: {json.dumps(cluster.name)}")
    )
    installer.put_config(CONFIG, text)
    alerts = "drmon-alerts.yml"
    installer.put_config(FOLDER / alerts, files.shipped(f"deploy/prometheus/{alerts}"))
    if not group:
        installer.note(
            f"there is no user prometheus, so only root can read {FOLDER / 'token'}; "
            "run this again after installing Prometheus"
        )
