"""Which of a service's loops are still going round."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class _Pulse:
    name: str
    seen: float = field(default_factory=time.monotonic)
    waits: int = 0


# Inherited by the tasks that a loop starts, so that their waits count as its own.
_current: ContextVar[_Pulse | None] = ContextVar("pulse", default=None)


@contextlib.contextmanager
def bounded_wait() -> Iterator[None]:
    """Within it, the calling loop is not stuck. What it waits for must have a time limit."""
    pulse = _current.get() or _Pulse("")
    pulse.waits += 1
    try:
        yield
    finally:
        pulse.waits -= 1
        pulse.seen = time.monotonic()


class Pulses:
    """A loop is a task, and is watched from its first beat until it ends or retires."""

    def __init__(self) -> None:
        self._pulses: dict[asyncio.Task[object], _Pulse] = {}

    def beat(self, name: str | None = None) -> None:
        task = asyncio.current_task()
        assert task
        if task not in self._pulses:
            self._pulses[task] = _Pulse(name or "the main loop")
            _current.set(self._pulses[task])
            task.add_done_callback(self._forget)
        self._pulses[task].seen = time.monotonic()

    def retire(self) -> None:
        if task := asyncio.current_task():
            self._forget(task)

    def unseen_since(self, moment: float) -> list[str]:
        """The loops that have been at one piece of work since then. Any thread may ask."""
        return [p.name for p in list(self._pulses.values()) if not p.waits and p.seen < moment]

    def _forget(self, task: asyncio.Task[object]) -> None:
        self._pulses.pop(task, None)
