"""What a batch system gives an import: the jobs that have ended, from its books or from a file."""

import asyncio
import contextlib
import gzip
import io
import os
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from drmon_schemas.history import PastJob, Span

#: Seconds by which a scheduler's books may trail its jobs' ends. Grid Engine writes every 15.
LAG = 30.0

_GZIP = b"\x1f\x8b"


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

        The sender passes the records through `sanitised`, so they need not have been.
        """


class TextFile:
    """A saved file, which may be gzipped or a pipe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        #: The part of the file that has been read. It stays 0 for a pipe.
        self.progress = 0.0

    def lines(self) -> Iterator[str]:
        """Raises BooksError."""
        try:
            with self._path.open("rb") as raw:
                size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
                data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
                with io.TextIOWrapper(data, "utf-8-sig", "replace") as text:
                    while lines := text.readlines(65536):
                        self.progress = min(1.0, raw.tell() / size) if size else 0.0
                        yield from lines
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BooksError(f"{self._path} is truncated or damaged: {error}") from None
        except OSError as error:
            raise BooksError(f"cannot read {self._path}: {error.strerror}") from None


async def in_thread(slices: Iterator[Slice]) -> AsyncIterator[Slice]:
    """Reading and parsing a slice would block the event loop."""
    while found := await asyncio.to_thread(next, slices, None):
        yield found


@contextlib.asynccontextmanager
async def reading(books: Books, span: Span) -> AsyncIterator[AsyncIterator[Slice]]:
    """The slices of this time. Leaving the block closes any file or command behind them."""
    slices = books.slices(*span)
    try:
        yield slices
    finally:
        if isinstance(slices, AsyncGenerator):
            await slices.aclose()


def overlap(span: Span | None, start: float, end: float) -> Span | None:
    if span is None or max(span[0], start) >= min(span[1], end):
        return None
    return max(span[0], start), min(span[1], end)


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same times in as few spans as possible, oldest first."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def without(spans: Iterable[Span], removed: Iterable[Span]) -> list[Span]:
    """What is left of `spans`, newest first."""
    left = joined(spans)
    for low, high in removed:
        halves = (((start, min(end, low)), (max(start, high), end)) for start, end in left)
        left = [(start, end) for pair in halves for start, end in pair if start < end]
    return left[::-1]
