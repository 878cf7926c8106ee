"""The text that `drmon up` prints once it runs. Each command in it must work as printed."""

import os
import shlex
import shutil
import sys

from drmon.simulate.settings import is_simulated
from drmon_bus.config.addresses import Address
from drmon_bus.config.loading import load
from drmon_bus.config.settings import ClientSettings, RunSettings, UpSettings
from drmon_bus.errors import FatalError
from drmon_schemas import __version__
from drmon_schemas.topics import Topics

DEMO_FINDINGS = (
    " Try it on the id that\n`drmon jobs` gives for demo-crashes now, "
    "and for demo-hangs in six minutes."
)


def banner(
    settings: UpSettings, http: Address, mqtt: Address, system: str | None, *notes: str, demo: bool
) -> str:
    url, broker = f"http://{http.reachable()}", mqtt.reachable()
    state = settings.state_path.absolute()
    try:
        clients, runs = load(ClientSettings, {}), load(RunSettings, {})
        # A flag is omitted only if it is needless both with and without this terminal's variables
        # and settings file.
        url_is_default = url == clients.url == ClientSettings().url
        state_is_default = state == runs.state_path == RunSettings().state_path
    except FatalError:
        url_is_default = state_is_default = False
    url_flag = [] if url_is_default else ["--url", url]
    if settings.http_token_file:
        token_file = os.path.abspath(os.path.expanduser(settings.http_token_file))
        url_flag += ["--http-token-file", token_file]
    state_flag = [] if state_is_default else ["--state-dir", str(state)]
    drmon, topic = _own_command(), Topics(settings.cluster).all_job_states
    commands = [
        *([*drmon, name, *url_flag] for name in ("jobs", "machines", "watch")),
        [*drmon, "run", *state_flag, "--", "sleep", "5"],
        ["mosquitto_sub", "-h", broker.host, "-p", str(broker.port), "-v", "-t", topic],
    ]
    exposed = [
        f"Anyone who can reach {address} sees what the scheduler shows its users."
        for address in (http, mqtt)
        if settings.allow_anonymous and not (address.is_loopback or settings.http_token_file)
    ]
    watched = f"{system} and local jobs" if system else "local jobs (no batch system found)"
    if is_simulated(settings.cluster):
        watched = "local jobs, and what `drmon simulate` sends"
    return "\n".join(
        [
            f"drmon {__version__} is up{', with demo jobs' if demo else ''}.",
            *notes,
            *exposed,
            "",
            f"  Watching  {watched}",
            f"  Web page  {url}/",
            f"  API       {url}/api/v1/jobs",
            f"  Metrics   {url}/metrics",
            f"  Broker    mqtt://{broker}",
            f"  State     {state}",
            "",
            "In another terminal, try:",
            "",
            *(f"  {shlex.join(command)}" for command in commands),
            "",
            f"`drmon why JOB` says why a job failed or is slow.{DEMO_FINDINGS if demo else ''}",
            "Ctrl-C stops it.",
        ]
    )


def _own_command() -> list[str]:
    """The command that runs this drmon. `make run` uses an environment that is not on PATH."""
    script = os.path.abspath(sys.argv[0])
    if script.endswith(".py"):
        return [sys.executable, "-m", "drmon"]
    found = shutil.which("drmon")
    # An activated environment is on this terminal's PATH only.
    on_path = found and os.path.samefile(found, script) and "VIRTUAL_ENV" not in os.environ
    return ["drmon" if on_path else script]
