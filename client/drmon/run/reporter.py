"""Reports a local job to the host agent. Nothing here may delay or break the command."""

import os
import socket
import time
from pathlib import Path

from drmon_agents.host.local.protocol import ACCEPTED, ENDINGS_FOLDER, Announcement, socket_address
from drmon_bus.config.settings import SYSTEM_STATE_DIR, RunSettings
from drmon_schemas.codec import encode

ANSWER_TIMEOUT = 2.0
#: Seconds for which a job's last message is retried while the agent restarts.
RESTART_TIMEOUT = 5.0
RETRY_EVERY = 0.2


def state_dirs(settings: RunSettings) -> list[Path]:
    """Where to look for an agent, in order. The systemd unit keeps its state in `host/`."""
    if settings.state_dir:
        return [settings.state_path, settings.state_path / "host"]
    return list(dict.fromkeys([settings.state_path, SYSTEM_STATE_DIR / "host", SYSTEM_STATE_DIR]))


class Reporter:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        #: Set by the first agent that is reached. Only that agent is used afterwards, or two would
        #: report the job.
        self._agent_dir: Path | None = None

    def announce(self, message: Announcement) -> bool:
        """Send without waiting for an answer. Returns whether an agent's socket accepted it."""
        if connection := self._send(message):
            connection.close()
        return connection is not None

    def finish(self, message: Announcement) -> bool:
        """Send the job's last message. Returns whether an agent has it, or will find it on disk."""
        deadline = time.monotonic() + RESTART_TIMEOUT
        while True:
            if connection := self._send(message):
                with connection:
                    connection.settimeout(ANSWER_TIMEOUT)
                    try:
                        if connection.recv(len(ACCEPTED)) == ACCEPTED:
                            return True
                    except TimeoutError:
                        self._spool(message)
                        return False
                    except ConnectionError:
                        pass
            if self._spool(message):
                return True
            if not self._agent_dir or time.monotonic() > deadline:
                return False
            time.sleep(RETRY_EVERY)

    def _send(self, message: Announcement) -> socket.socket | None:
        for folder in [self._agent_dir] if self._agent_dir else self._folders:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            try:
                with socket_address(folder) as address:
                    connection.connect(address)
                connection.sendall(encode(message) + b"\n", socket.MSG_NOSIGNAL)
            except OSError:
                connection.close()
            else:
                self._agent_dir = folder
                return connection
        return None

    def _spool(self, message: Announcement) -> bool:
        """Write the message where the agent reads it on restart. Other users lack the right to."""
        if not self._agent_dir:
            return False
        name = f"{os.getpid()}-{message.nonce}"
        draft = self._agent_dir / ENDINGS_FOLDER / f".{name}"
        try:
            with draft.open("xb") as file:
                # Override the umask, so that the agent's user can read a file that root wrote.
                os.fchmod(file.fileno(), 0o644)
                file.write(encode(message))
            draft.rename(draft.with_name(name))
        except OSError:
            return False
        return True
