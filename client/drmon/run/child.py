"""Starts the command as a shell would, forwards signals to it, and collects its exit status."""

import contextlib
import ctypes
import errno
import os
import re
import resource
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_WAITED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


class GroupSignalProbe:
    """Distinguishes a signal sent to the whole process group from one sent to the wrapper alone.

    The command shares the wrapper's group, so that terminals, pipelines and job control work as
    they would without drmon. Forwarding a signal that the group got would deliver it twice, and the
    kernel does not say how a signal was addressed. So an idle `cat` runs in the group with all
    signals blocked: a signal that is pending for `cat` was sent to the group.
    """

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


class Child:
    """The running command. The constructor raises OSError if the command cannot be started."""

    def __init__(self, command: list[str], environment: dict[bytes, bytes]) -> None:
        # As a subreaper, this process adopts the command's orphans, so they count for the job.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # If SIGCHLD was inherited as ignored, the kernel would discard the exit status.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _WAITED)
        self._pid = _spawn(command, environment, mask)
        self.probe = GroupSignalProbe()
        #: The exit status, or minus the signal's number.
        self.code: int | None = None
        #: The peak resident memory of the largest process reaped, in bytes.
        self.peak_memory = 0

    def handle_signal(self, seconds: float) -> None:
        """Wait up to `seconds` (more than 0) for one signal, and handle it."""
        # Python's sigtimedwait returns a bogus signal if a SIGSTOP outlasts its timeout.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        info = signal.sigwaitinfo(_WAITED)
        if info.si_signo == signal.SIGALRM and info.si_code == _SI_KERNEL:
            return
        if info.si_signo == signal.SIGCHLD:
            self._reap()
            return
        from_terminal = info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP
        to_group = self.probe.received(info.si_signo) or (from_terminal and not self.probe.pid)
        if not to_group or os.getpgid(self._pid) != os.getpgrp():
            try:
                os.kill(self._pid, info.si_signo)
            except PermissionError:
                return
        if info.si_signo in _STOPS and signal.SIGCONT not in signal.sigpending():
            _raise_unblocked(info.si_signo)

    def _reap(self) -> None:
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            self.peak_memory = max(self.peak_memory, used.ru_maxrss * 1024)
            if pid == self._pid:
                self.code = os.waitstatus_to_exitcode(status)
            elif pid == self.probe.pid:
                self.probe.pid = None


def original_environment() -> dict[bytes, bytes]:
    """The environment that this process started with. Python adds LC_CTYPE in the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    pairs = (entry.partition(b"=") for entry in entries)
    return {key: value for key, equals, value in pairs if key and equals}


def exit_like(code: int) -> NoReturn:
    """Exit as the command did. A shell stops a loop only if its child died of the Ctrl-C."""
    if code < 0:
        # This process's core file would overwrite the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code in _WAITED:
            signal.signal(-code, signal.SIG_DFL)
        _raise_unblocked(-code)
    raise SystemExit(code if code >= 0 else 128 - code)


def _raise_unblocked(number: int) -> None:
    """Send this process a signal, and unblock the signal just long enough for its delivery."""
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))


def _spawn(command: list[str], environment: dict[bytes, bytes], mask: Iterable[int]) -> int:
    def spawn(argv: list[str]) -> int:
        # Python ignores these two signals, and the command must not inherit that.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(argv[0], argv, environment, setsigmask=mask, setsigdef=restored)

    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        return spawn(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        script = shutil.which(command[0]) or command[0]
        with open(script, "rb") as file:
            if b"\0" in file.readline(256):
                raise
        # Shells run a text file that has no #! line as a shell script.
        return spawn(["/bin/sh", script, *command[1:]])
