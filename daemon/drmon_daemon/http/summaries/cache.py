"""Caches summaries, so that open web pages take a bounded share of the daemon's time."""

import asyncio
import time
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from drmon_daemon.pacing import REST, SLICE

T = TypeVar("T")
#: A computation that yields wherever it may be paused. The state may change during a pause.
Work = Generator[None, None, T]

#: The part of the daemon's time that one cache may spend on refreshing its answers.
SHARE = 0.05
SHORTEST_LIFE = 0.5
#: An answer that nobody has asked for in this many seconds is dropped.
IN_USE = 35.0
MAX_ANSWERS = 1000


@dataclass
class _Answer(Generic[T]):
    task: asyncio.Task[T] | None = None
    asked: float = 0.0
    made: float = 0.0
    cost: float = 0.0


class SummaryCache(Generic[T]):
    """Callers with the same key share one answer, whose life is in proportion to its cost."""

    def __init__(self, lock: asyncio.Lock, clock: Callable[[], float] = time.monotonic) -> None:
        """Caches that share a `lock` run one slice of work at a time between them."""
        self._lock, self._clock = lock, clock
        #: Least recently used first.
        self._answers: dict[Hashable, _Answer[T]] = {}

    async def get(self, key: Hashable, work: Callable[[], Work[T]]) -> T:
        now, answers = self._clock(), self._answers
        answer = answers[key] = answers.pop(key) if key in answers else _Answer[T]()
        answer.asked = now
        for old in list(answers):
            if len(answers) <= MAX_ANSWERS and now - answers[old].asked < IN_USE:
                break
            del answers[old]
        life = max(SHORTEST_LIFE, answer.cost * len(answers) / SHARE)
        if answer.task is None or (answer.task.done() and now - answer.made > life):
            answer.task = asyncio.create_task(self._make(answer, work()))
        # Other callers may still wait for the task when this one is cancelled.
        return await asyncio.shield(answer.task)

    async def _make(self, answer: _Answer[T], work: Work[T]) -> T:
        answer.cost = 0.0
        while True:
            async with self._lock:
                began = self._clock()
                try:
                    while self._clock() - began < SLICE:
                        next(work)
                except StopIteration as end:
                    return cast(T, end.value)
                finally:
                    answer.made = self._clock()
                    answer.cost += answer.made - began
                await asyncio.sleep(REST)
