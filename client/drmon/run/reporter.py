"""Tells the host agent about a local job. Nothing here may hold up or break the command."""

import os
import socket
import time
from pathlib import Path

from drmon_agents.host.local.protocol import ACCEPTED, ENDINGS_FOLDER, Announcement, socket_address
from drmon_bus.config.settings import SYSTEM_STATE_DIR, RunSettings
from drmon_schemas.codec import encode

ANSWER_TIMEOUT = 2.0
#: How long the end of a watched job waits for an agent that is restarting.
RESTART_TIMEOUT = 5.0
RETRY_EVERY = 0.2


def state_dirs(settings: RunSettings) -> list[Path]:
    """Where to look for an agent, in order. The systemd unit keeps its state in `host/`."""
    if settings.state_dir:
        return [settings.state_path, settings.state_path / "host"]
    return list(dict.fromkeys([settings.state_path, SYSTEM_STATE_DIR / "host", SYSTEM_STATE_DIR]))


class Reporter:
    def __init__(self, places: list[Path]) -> None:
        self._places = places
        #: The first agent reached keeps the job, or two would report it.
        self.home: Path | None = None

    def announce(self, message: Announcement) -> bool:
        """Send without waiting for an answer; true if an agent's socket took it."""
        if connection := self._send(message):
            connection.close()
        return connection is not None

    def finish(self, message: Announcement) -> bool:
        """Hand over the last message; true if an agent has it or will find it."""
        deadline = time.monotonic() + RESTART_TIMEOUT
        while True:
            if connection := self._send(message):
                with connection:
                    connection.settimeout(ANSWER_TIMEOUT)
                    try:
                        if connection.recv(len(ACCEPTED)) == ACCEPTED:
                            return True
                    except TimeoutError:
                        self._leave(message)
                        return False
                    except ConnectionError:
                        pass
            if self._leave(message):
                return True
            if not self.home or time.monotonic() > deadline:
                return False
            time.sleep(RETRY_EVERY)

    def _send(self, message: Announcement) -> socket.socket | None:
        for place in [self.home] if self.home else self._places:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            try:
                with socket_address(place) as address:
                    connection.connect(address)
                connection.sendall(encode(message) + b"\n", socket.MSG_NOSIGNAL)
            except OSError:
                connection.close()
            else:
                self.home = place
                return connection
        return None

    def _leave(self, message: Announcement) -> bool:
        """Put the message where the agent looks when it is back. Other users may not."""
        if not self.home:
            return False
        name = f"{os.getpid()}-{message.nonce}"
        draft = self.home / ENDINGS_FOLDER / f".{name}"
        try:
            with draft.open("xb") as file:
                # Whatever the umask: the agent's user must read what root leaves.
                os.fchmod(file.fileno(), 0o644)
                file.write(encode(message))
            draft.rename(draft.with_name(name))
        except OSError:
            return False
        return True
