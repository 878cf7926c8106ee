"""What a batch system gives an import: the jobs that have ended, from its books or from a file."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from drmon_schemas.history import PastJob, Span


class BooksError(Exception):
    """The books cannot be read, or a file is refused. The message names the cause."""


class Slice(NamedTuple):
    """Some ended jobs: a few thousand at most, so that memory stays bounded."""

    jobs: list[PastJob]
    #: This slice and those before it hold every job that ended in this time.
    covered: Span | None
    #: How much of the whole has been read, from 0 to 1.
    progress: float
    #: What the user should know, such as a figure that a file's columns do not give.
    remarks: tuple[str, ...] = ()


class Books(Protocol):
    def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        """The jobs with an attempt that ended in this time, and perhaps a few more.

        Nothing is read before the caller asks for the next slice, so the caller sets the pace. The
        same file and times give the same slices. Raises BooksError.
        """
