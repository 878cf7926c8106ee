"""Names a job's tasks in a sentence."""

from collections.abc import Sequence

from drmon_schemas.enums import Role
from drmon_schemas.jobs import StepInfo, TaskUsage
from drmon_schemas.units import first_few


def task_name(task: TaskUsage) -> str:
    """Such as `rank 3 of step 0 on node2`."""
    if task.rank is not None:
        what = f"rank {task.rank}" + (f" of step {task.step_id}" if task.step_id else "")
    else:
        what = "the script" if task.role is Role.MASTER else f"task {task.task_id}"
    return f"{what} on {task.machine_name}"


def task_names(tasks: Sequence[TaskUsage]) -> str:
    return first_few([task_name(task) for task in tasks], 3)


def step_name(step: StepInfo) -> str:
    """Such as `step 0 (python3)`."""
    return f"step {step.step_id}" + (f" ({step.name})" if step.name else "")


def sentence(text: str) -> str:
    """The text with a capital and a full stop. It must not begin with a user's or a host's name."""
    return f"{text[:1].upper()}{text[1:]}."
