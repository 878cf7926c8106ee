"""What `drmon run` tells the host agent: one line of JSON on each connection.

Every message describes the whole job, so any one of them is enough for an agent that has just
started. No message names a user or another process: the kernel says who is calling.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from drmon_schemas.base import Bytes, Count, Instant, Name, Record, Seconds

SOCKET_NAME = "host.sock"
#: Where a wrapper that may write to the state directory leaves its last message, if no agent
#: took it. The file's name is the wrapper's pid, a dash and the nonce.
ENDINGS_FOLDER = "local-endings"
MAX_MESSAGE = 64 * 1024
#: The agent's answer, once the message is committed.
ACCEPTED = b"ok\n"


class Counters(Record, kw_only=True):
    """The totals of a wrapper's reaped children. The kernel adds the wrapper's own I/O to them."""

    cpu_time: Seconds
    read_bytes: Bytes | None = None
    written_bytes: Bytes | None = None


class Ending(Record, kw_only=True):
    finish_time: Instant
    exit_status: Annotated[int, Meta(ge=0, le=255)] | None = None
    signal: Annotated[int, Meta(ge=1, le=127)] | None = None
    #: Why the command could not be started.
    failure: str | None = None
    used: Counters
    peak_memory: Bytes | None = None


class Announcement(Record, kw_only=True):
    #: Random, and the same in every message of one wrapper.
    nonce: Name
    name: Name
    command: str
    #: None when the arguments are too long to send.
    args: list[str] | None = None
    working_directory: str | None = None
    start_time: Instant
    #: The same moment in clock ticks since boot. The wrapper's older children are not the job's.
    start_ticks: Count
    before: Counters
    #: A child of the wrapper that is no part of the job.
    helper_pid: Count | None = None
    ending: Ending | None = None


@contextlib.contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A short name for the socket: an address holds 108 bytes, and a path may be longer."""
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
