"""Bounds the shared memory of a task that `/proc` does not show. No I/O.

A file in tmpfs, a memfd, or the part of a shared mapping that an ended worker filled is in no
process's sizes. The task can have made only what its writes and its page faults allow, and only
while the host's shared memory grew.
"""

from msgspec import Struct


class UnmappedShared(Struct, kw_only=True, gc=False):
    #: The most shared memory that the task can have, and the part of it that no process maps.
    most: int = 0
    hidden: int = 0
    #: At the last reading: what its processes held privately, and the host's shared memory.
    private: int = 0
    host: int | None = None
    #: The least that the host has had since the task began.
    host_least: int | None = None

    def note(
        self, host: int | None, *, faulted: int, written: int, private: int, spike: int, mapped: int
    ) -> None:
        """`faulted` and `written`, which was for no storage, are bytes since the last reading."""
        if host is not None and self.host is not None:
            unexplained = max(0, faulted - max(0, max(private, spike) - self.private))
            self.host_least = min(host, self.host, self.host_least or self.host)
            made = min(max(0, host - self.host), unexplained + written)
            self.most = min(self.most + made, host - self.host_least)
        self.hidden, self.host, self.private = max(0, self.most - mapped), host, private
