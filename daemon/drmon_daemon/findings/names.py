"""Names a job's tasks in a sentence."""

from collections.abc import Sequence

from drmon_schemas.enums import Role
from drmon_schemas.jobs import StepInfo, TaskUsage
from drmon_schemas.units import first_few


def task_name(task: TaskUsage, step: StepInfo | None = None) -> str:
    """Such as `rank 3 of step 0 on node2`."""
    if task.rank is not None:
        what = f"{_rank(task)} {task.rank}{_of_launch(task, step)}"
    else:
        what = "the script" if task.role is Role.MASTER else f"task {task.task_id}"
    return f"{what} on {task.machine_name}"


def task_names(tasks: Sequence[TaskUsage], step: StepInfo | None = None) -> str:
    """Ranks of one launch are named together: `ranks 2, 3 of step 0 on node1, node2`.

    If they are ranks of `step`, its name follows its number.
    """
    launches = {None if task.rank is None else _of_launch(task, step) for task in tasks}
    if len(tasks) < 2 or len(launches) > 1 or None in launches:
        return first_few([task_name(t, None if i else step) for i, t in enumerate(tasks)], 3)
    ranks = [str(rank) for rank in sorted(task.rank or 0 for task in tasks)]
    hosts = list(dict.fromkeys(task.machine_name for task in tasks))
    return f"{_rank(tasks[0])}s {first_few(ranks, 4)}{launches.pop()} on {first_few(hosts, 3)}"


def _rank(task: TaskUsage) -> str:
    """The ranks that mpirun starts are parts of a task, and have no step of their own."""
    return "MPI rank" if task.part_of else "rank"


def _of_launch(task: TaskUsage, step: StepInfo | None) -> str:
    if not task.step_id or task.part_of:
        return ""
    named = step and step.step_id == task.step_id and step_name(step)
    return f" of {named or f'step {task.step_id}'}"


def step_name(step: StepInfo) -> str:
    """Such as `step 0 (python3)`."""
    return f"step {step.step_id}" + (f" ({step.name})" if step.name else "")


def sentence(text: str) -> str:
    """The text with a capital and a full stop. It must not begin with a user's or a host's name."""
    return f"{text[:1].upper()}{text[1:]}."
