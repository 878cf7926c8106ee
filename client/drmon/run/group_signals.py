"""Distinguishes a signal sent to the whole process group from one sent to the wrapper alone.

The command shares the wrapper's group, so that terminals, pipelines and job control work as they
would without drmon. Forwarding a signal that the group got would deliver it twice, and the kernel
does not say how a signal was addressed. So an idle `cat` runs in the group with all signals
blocked: a signal that is pending for `cat` was sent to the group.
"""

import contextlib
import os
import re
import signal
from pathlib import Path


class GroupSignalProbe:
    def __init__(self) -> None:
        self.pid: int | None = None
        # Only the wrapper holds the writing end, so `cat` ends when the wrapper does.
        self._input, _ = os.pipe()
        self._start()

    def received(self, number: int) -> bool:
        """Whether the probe also got this signal since the last call for the same signal."""
        if not self._pending() >> (number - 1) & 1:
            return False
        # A pending signal cannot be cleared from outside, so start a new probe and send it the
        # other pending signals again.
        others = self._pending() & ~(1 << (number - 1))
        self.stop()
        self._start()
        for other in range(1, others.bit_length() + 1):
            if self.pid and others >> (other - 1) & 1:
                os.kill(self.pid, other)
        return True

    def stop(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid = None

    def _pending(self) -> int:
        try:
            status = Path(f"/proc/{self.pid}/status").read_bytes()
        except OSError:
            return 0
        mask = re.search(rb"ShdPnd:\s+(\w+)", status)
        return int(mask[1], 16) if mask else 0

    def _start(self) -> None:
        with contextlib.suppress(OSError):
            self.pid = os.posix_spawn(
                "/bin/cat",
                ["cat"],
                {},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, self._input, 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsigmask=signal.valid_signals(),
            )
