"""Asks the kernel which user is at the other end of a TCP connection."""

import ipaddress
import os
import socket
import struct
from typing import Any

# From linux/netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBxxI36sIq")
_ANSWER = struct.Struct("=4x36s24xII")
_ENDS = struct.Struct("!HH16s16s")


def peer_uid(own: tuple[Any, ...], peer: tuple[Any, ...]) -> int | None:
    """The peer's user id. None unless a process in this network namespace holds its socket."""
    source, target = (ipaddress.ip_address(address[0]) for address in (peer, own))
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = _ENDS.pack(peer[1], own[1], source.packed, target.packed)
    query = _QUERY.pack(family, socket.IPPROTO_TCP, 0xFFFFFFFF, ends, 0, -1)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            size = _HEADER.size + len(query)
            kernel.send(_HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + query)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    found, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # Two quirks of the kernel. If no connection matches, it answers with a listener on the peer's
    # port, so the ports must be compared. And a socket that its owner has closed has no inode, and
    # is reported as root's.
    return int(uid) if inode and found[:4] == ends[:4] else None


def is_trusted(uid: int | None) -> bool:
    """True for root and this process's own user, who could read the service's files anyway."""
    return uid in (0, os.geteuid())
