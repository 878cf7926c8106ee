"""Gets the agent a CPU on a full node, in the milliseconds between a job's end and its cgroup's."""

import contextlib
import ctypes
import os
import struct

#: The shipped unit sets the same, since its user is not allowed to.
NICE = -10
#: The system call's number by architecture. glibc has a function for it only from 2.41.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274, "ppc64le": 355}


def go_before_jobs() -> None:
    """Raises the priority of this thread and its future threads, unless one has been chosen."""
    if os.getpriority(os.PRIO_PROCESS, 0) == 0:
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, NICE)


def ask_for_short_slices() -> None:
    """From Linux 6.12, a thread with short slices runs sooner on waking, at the same CPU share."""
    if (number := _SCHED_SETATTR.get(os.uname().machine)) and not os.sched_getscheduler(0):
        nice, nanoseconds = os.getpriority(os.PRIO_PROCESS, 0), 700_000
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, nanoseconds, 0, 0)
        ctypes.CDLL(None).syscall(*map(ctypes.c_long, (number, 0)), attributes, ctypes.c_long(0))
