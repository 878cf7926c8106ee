"""Samples the main thread's stack by CPU time, so that waiting and other programs do not show."""

import signal
import time
import traceback
from collections import Counter
from pathlib import Path
from types import CodeType, FrameType

PERIOD = 0.002
OTHER_THREADS = "other threads"


class Profiler:
    def __init__(self) -> None:
        self._stacks: Counter[tuple[CodeType, ...]] = Counter()
        self._thread = self._others = 0.0

    def start(self) -> None:
        self._thread = time.thread_time()
        self._others = time.process_time() - self._thread
        signal.signal(signal.SIGPROF, self._sample)
        signal.setitimer(signal.ITIMER_PROF, PERIOD, PERIOD)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        before, self._thread = self._thread, time.thread_time()
        stack = tuple([f.f_code for f, _ in traceback.walk_stack(frame)])
        self._stacks[stack] += round(1e6 * (self._thread - before))

    def save(self, path: Path) -> None:
        """As folded stacks in microseconds, which flame graph tools read."""
        signal.setitimer(signal.ITIMER_PROF, 0)
        others = time.process_time() - time.thread_time() - self._others
        lines = [f"{OTHER_THREADS} {round(1e6 * others)}\n"]
        for stack, spent in self._stacks.items():
            names = (f"{Path(c.co_filename).stem}.{c.co_qualname}" for c in reversed(stack))
            lines.append(f"{';'.join(names)} {spent}\n")
        path.write_text("".join(lines))
