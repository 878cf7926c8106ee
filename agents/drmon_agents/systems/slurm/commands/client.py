"""Runs Slurm's commands in an environment that cannot change what they print."""

import os
import secrets
from collections.abc import Mapping

from drmon_agents.scheduler.commands import Commands

#: These filter and reformat in silence.
_DROPPED = ("SQUEUE_", "SINFO_", "SCONTROL_", "SACCT_", "SLURM_CLUSTERS")
_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
# Keeps apart an array's tasks that wait for different reasons, up to 22.05.
_SETTINGS["SQUEUE_ARRAY_UNIQUE"] = "1"


def new_token() -> str:
    """A mark that no user can put in a job's name. Pass it in the environment: `ps` shows argv."""
    return "@" + secrets.token_urlsafe(6)


class Client(Commands):
    def environment(self) -> Mapping[str, str]:
        inherited = {key: text for key, text in os.environ.items() if not key.startswith(_DROPPED)}
        return inherited | _SETTINGS
