"""Shows how far an import has come, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from drmon.display import terminal
from drmon.display.table import escape_controls

#: Seconds between lines of progress, where there is no terminal.
LINE_INTERVAL = 5.0


class Meter:
    """A line now and then."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._shown_at = clock, clock()

    def advance(self, fraction: float, jobs: int) -> None:
        if self._clock() - self._shown_at >= LINE_INTERVAL:
            self._shown_at = self._clock()
            terminal.remark(f"{fraction:.0%} read, {jobs:,} jobs")

    def remark(self, text: str) -> None:
        terminal.remark(text)


class _Bar(Meter):
    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=1)

    def advance(self, fraction: float, jobs: int) -> None:
        self._progress.update(self._task, completed=fraction, description=f"{jobs:,} jobs")

    def remark(self, text: str) -> None:
        self._progress.console.out(escape_controls(text), highlight=False)


@contextlib.contextmanager
def meter() -> Iterator[Meter]:
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield Meter()
        return
    jobs = TextColumn("{task.description}")
    columns = BarColumn(), TaskProgressColumn(), jobs, TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as progress:
        yield _Bar(progress)
