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
    """Goes before a command. The capability only lets it reach this interpreter and its files."""
    need_root()
    reach = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    try:
        group = pwd.getpwnam(name).pw_gid
    except KeyError:
        # A lab's user.
        group = name
    return ["setpriv", f"--reuid={name}", f"--regid={group}", "--clear-groups", *reach]


def socket_of(name, family=socket.AF_INET):
    """One that the kernel takes for that user's, with no process to start."""
    need_root()
    libc = ctypes.CDLL(None)
    # It changes only this thread.
    libc.setfsuid(pwd.getpwnam(name).pw_uid)
    try:
        return socket.socket(family)
    finally:
        libc.setfsuid(0)
