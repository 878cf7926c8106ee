"""Runs a scheduler's client commands."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple, TypeVar

from drmon_agents.scheduler.protocol import PollError
from drmon_bus.service.watchdog import bounded_wait

T = TypeVar("T")

_MAX_ERROR_LENGTH = 300


class Output(NamedTuple):
    program: str
    status: int
    stdout: str
    stderr: str

    def checked(self) -> str:
        """The standard output of a command that succeeded."""
        if not self.status:
            return self.stdout
        how = "was killed by signal" if self.status < 0 else "exited with status"
        message = " ".join(self.stderr.split())[:_MAX_ERROR_LENGTH]
        failure = f"{self.program} {how} {abs(self.status)}"
        raise PollError(f"{failure}: {message}" if message else failure)


class Commands:
    """A batch system overrides where its commands are, or the environment that they need."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def program(self, name: str) -> Path:
        if not (found := shutil.which(name)):
            raise PollError(f"there is no {name} on the PATH")
        return Path(found)

    def environment(self) -> Mapping[str, str]:
        return os.environ

    async def run(
        self, name: str, *args: str, env: Mapping[str, str] = {}, stdin: str | None = None
    ) -> Output:
        env = {**self.environment(), **env}
        return await run(self.program(name), *args, env=env, timeout=self.timeout, stdin=stdin)

    async def ask(self, name: str, *args: str, env: Mapping[str, str] = {}) -> str:
        """The standard output of a command that must succeed."""
        return (await self.run(name, *args, env=env)).checked()

    async def parse(self, parser: Callable[[str], T], name: str, *args: str) -> T:
        # A large cluster's listing takes seconds to parse, which would block the event loop.
        return await asyncio.to_thread(parser, await self.ask(name, *args))


async def run(
    program: Path, *args: str, env: Mapping[str, str], timeout: float, stdin: str | None = None
) -> Output:
    """Run a command to its end. Neither a timeout nor a cancellation leaves it running."""
    source = DEVNULL if stdin is None else PIPE
    try:
        # A new session shields the command from the terminal's Ctrl-C, which would fail the poll.
        process = await asyncio.create_subprocess_exec(
            program, *args, env=env, stdin=source, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except OSError as error:
        raise PollError(f"cannot run {program}: {error.strerror}") from None
    try:
        given = None if stdin is None else stdin.encode()
        with bounded_wait():
            async with asyncio.timeout(timeout):
                stdout, stderr = await process.communicate(given)
    except BaseException as error:
        # Kill the whole group, because the program may be a wrapper script.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck on a dead file server outlives SIGKILL.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 1)
        if isinstance(error, TimeoutError):
            raise PollError(f"{program.name} gave no answer within {timeout:g} s") from None
        raise
    return Output(
        program.name,
        await process.wait(),
        stdout.decode(errors="replace"),
        stderr.decode(errors="replace"),
    )
