"""Tells from a task's CPU rate and its I/O when its threads are worth reading. No I/O."""

from msgspec import Struct

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND

#: Ticks. A shorter time gives no rate, since `/proc` counts CPU time in ticks.
MIN_STEP = TICKS_PER_SECOND * 9 // 10
#: A rate has changed if it has moved by this part and by this many CPUs.
CHANGE, MIN_CHANGE = 0.15, 0.03
#: Below the first rate a task sleeps. Above the second for each busy thread, it waits for nothing.
ASLEEP, FLAT_OUT = 0.01, 0.85
#: Bytes a second. Less is a log, not work.
MIN_TRAFFIC = 2**14
#: For how many steps a task stays restless after the last sign of it.
RESTLESS_STEPS = 6
#: Commands are read when the CPU time of the same processes has grown by this part, and by at
#: least these seconds.
GROWTH, MIN_GROWTH = 0.1, 0.05


class Pace(Struct, gc=False):
    #: At the end of the last step: the tick, and the task's CPU time and bytes of I/O.
    at: int = 0
    cpu_time: float = 0.0
    traffic: int = 0
    #: How many of the next steps end with a look at all threads.
    looks: int = 0
    #: How many end with a reading of the threads' states.
    restless: int = 0
    #: The CPU time at which the task's processes last changed, and at which to read them again.
    changed_at: float = 0.0
    read_at: float = 0.0

    def step(
        self, tick: int, cpu_time: float, traffic: int, known_rate: float, busy: int
    ) -> tuple[float, float]:
        """Returns the step's seconds and CPU time. `known_rate` and `busy` are of the last look."""
        first, seconds = not self.at, (tick - self.at) / TICKS_PER_SECOND
        used, moved = max(0.0, cpu_time - self.cpu_time), traffic - self.traffic
        self.at, self.cpu_time, self.traffic = tick, cpu_time, traffic
        if first:
            self.looks = 2
            return 0.0, 0.0
        rate = used / seconds
        if (change := abs(rate - known_rate)) > MIN_CHANGE and change > CHANGE * known_rate:
            # The first look covers the time before the change too.
            self.looks = 2
        if rate < FLAT_OUT * busy and (rate > ASLEEP or moved > MIN_TRAFFIC * seconds):
            self.restless = RESTLESS_STEPS
        elif self.restless:
            self.restless -= 1
        return seconds, used

    def note_reading(self, cpu_time: float, *, changed: bool) -> None:
        """The processes have been read. `changed`: they are not those of the reading before."""
        if changed:
            self.changed_at = cpu_time
        self.read_at = cpu_time + max(MIN_GROWTH, GROWTH * (cpu_time - self.changed_at))
