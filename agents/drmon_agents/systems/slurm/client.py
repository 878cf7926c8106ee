"""Finds Slurm's commands and runs them, in an environment that cannot change what they print."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from drmon_agents.scheduler import commands
from drmon_agents.scheduler.protocol import PollError

#: These filter and reformat in silence.
_DROPPED = ("SQUEUE_", "SINFO_", "SCONTROL_", "SACCT_", "SLURM_CLUSTERS")
_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
# Keeps apart an array's tasks that wait for different reasons, up to 22.05.
_SETTINGS["SQUEUE_ARRAY_UNIQUE"] = "1"


def new_token() -> str:
    """A mark that no user can put in a job's name. Pass it in the environment: `ps` shows argv."""
    return "@" + secrets.token_urlsafe(6)


class Client:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    async def ask(self, name: str, *args: str, env: Mapping[str, str] = {}) -> str:
        return (await self.run(name, *args, env=env)).checked()

    async def run(
        self, name: str, *args: str, env: Mapping[str, str] = {}, stdin: str | None = None
    ) -> commands.Output:
        if not (program := shutil.which(name)):
            raise PollError(f"there is no {name} on the PATH")
        inherited = {key: text for key, text in os.environ.items() if not key.startswith(_DROPPED)}
        whole = {**inherited, **_SETTINGS, **env}
        return await commands.run(
            Path(program), *args, env=whole, timeout=self._timeout, stdin=stdin
        )
