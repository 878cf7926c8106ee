"""Asks one of a batch system's own programs what it calls this host."""

import logging
import subprocess
from collections.abc import Mapping
from pathlib import Path

log = logging.getLogger(__name__)

TIMEOUT = 10.0


def ask_name(system: str, *command: str | Path, env: Mapping[str, str] | None = None) -> str | None:
    words = ask(system, *command, env=env).split()
    return words[0] if len(words) == 1 else None


def ask(system: str, *command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """What it prints, or nothing if it fails."""
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("%s cannot name this host, so --name may be needed: %s", system, error)
        return ""
    return done.stdout.decode(errors="replace")
