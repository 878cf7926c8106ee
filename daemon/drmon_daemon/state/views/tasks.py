"""A job's tasks and commands as users see them."""

from collections import Counter

from msgspec.structs import asdict, replace

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.parts import itemized
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import Job, TaskRecord
from drmon_schemas.activity import JOB_COMMANDS, MAX_RATE, CommandUsage
from drmon_schemas.jobs import TaskInfo


def shown_tasks(job: Job, usage: UsageTotals) -> list[TaskInfo]:
    shown = []
    for number, items in enumerate(itemized(job, usage), 1):
        for item in items:
            marks = floors.marks(task := item.task)
            known = floors.known(task, [total for total in floors.FIELDS if total in marks])
            shown.append(info := TaskInfo(**asdict(replace(task, attempt=number, floors=known))))
            if item.running and item.record and not task.stale:
                _add_rates(info, item.record)
    return shown


def _add_rates(info: TaskInfo, record: TaskRecord) -> None:
    if (own := record.activity) is None or own.cpu_rate is None:
        return
    info.cpu_rate = min(round(own.cpu_rate, 3), MAX_RATE)
    if record.usage.read_bytes is not None and record.usage.written_bytes is not None:
        info.read_rate = min(round(own.read_rate or 0), MAX_RATE)
        info.write_rate = min(round(own.write_rate or 0), MAX_RATE)
        info.quiet_time = round(own.quiet_time, 1)


def busiest_commands(usage: UsageTotals) -> list[CommandUsage]:
    milliseconds: Counter[str] = Counter()
    for task in usage.attempts[-1].tasks if usage.attempts else ():
        for command in task.commands:
            milliseconds[command.name] += round(command.cpu_time * 1000)
    busiest = milliseconds.most_common(JOB_COMMANDS)
    return [CommandUsage(name, min(used / 1000, MAX_SECONDS)) for name, used in busiest]
