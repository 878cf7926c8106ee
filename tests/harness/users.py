"""Acting as other users of this machine, which takes root."""

import ctypes
import os
import pwd
import socket

from tests.harness.waiting import unavailable


def need_root():
    if os.geteuid():
        unavailable("acting as another user needs root")


def as_user(name):
    """A command prefix that runs as that user.

    The capability lets the user reach the tests' Python.
    """
    need_root()
    reach = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    try:
        group = pwd.getpwnam(name).pw_gid
    except KeyError:
        # A lab's users are not in this machine's passwd file.
        group = name
    return ["setpriv", f"--reuid={name}", f"--regid={group}", "--clear-groups", *reach]


def socket_of(name, family=socket.AF_INET):
    """A socket that the kernel attributes to that user, made without starting a process."""
    need_root()
    libc = ctypes.CDLL(None)
    # setfsuid affects only this thread.
    libc.setfsuid(pwd.getpwnam(name).pw_uid)
    try:
        return socket.socket(family)
    finally:
        libc.setfsuid(0)
