"""The part of a job's request that `qstat -r` and an accounting line's category show."""

from dataclasses import dataclass

from drmon_agents.systems.gridengine.parse.limits import amounts, limit_fields, requested
from drmon_agents.systems.gridengine.parse.ranges import OPEN_RANGE, parse_ranges
from drmon_schemas.jobs import JobTemplate


@dataclass(frozen=True, slots=True)
class Request:
    name: str | None
    hard: dict[str, str]
    soft: dict[str, str]
    queues: tuple[str, ...] = ()
    #: The parallel environment, and the slots or range of slots asked of it.
    parallel: tuple[str, str] | None = None
    predecessors: tuple[str, ...] = ()
    array_predecessors: tuple[str, ...] = ()
    #: Resources asked for the master task or the slaves alone, which `hard` leaves out.
    scoped: tuple[str, ...] = ()

    @property
    def has_fixed_slots(self) -> bool:
        return self.parallel is None or self.parallel[1].isdecimal()

    @property
    def only_queue(self) -> str | None:
        """The cluster queue that the job is bound to, if it names just one, and not by pattern."""
        names = {queue.partition("@")[0] for queue in self.queues}
        name = names.pop() if len(names) == 1 else ""
        return name if name and set(name).isdisjoint("*?[!|&(") else None

    def to_template(self) -> JobTemplate:
        environment, slot_range = self.parallel or (None, "1")
        try:
            spans = parse_ranges(slot_range)
            fewest, most = min(s.start for s in spans), max(s.stop - 1 for s in spans)
        except ValueError:
            fewest = most = 0
        hard_values = amounts(self.hard)
        return JobTemplate(
            # Neither source says whether a parallel job's request counts for each slot or once.
            **limit_fields(requested(hard_values, 1 if most == 1 else None)),
            job_name=self.name,
            queue_name=",".join(self.queues) or None,
            parallel_environment=environment,
            min_slots=fewest or None,
            max_slots=most if 0 < most < OPEN_RANGE else None,
            hard=self.hard,
            soft=self.soft,
            hard_values=hard_values,
            soft_values=amounts(self.soft),
        )
