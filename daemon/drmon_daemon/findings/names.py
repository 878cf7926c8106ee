"""Names a job's tasks in a sentence."""

from collections.abc import Sequence

from drmon_schemas.enums import Role
from drmon_schemas.jobs import StepInfo, TaskUsage
from drmon_schemas.units import first_few


def task_name(task: TaskUsage) -> str:
    """Such as `rank 3 of step 0 on node2`."""
    if task.rank is not None:
        what = f"{_rank(task)} {task.rank}{_of_launch(task)}"
    else:
        what = "the script" if task.role is Role.MASTER else f"task {task.task_id}"
    return f"{what} on {task.machine_name}"


def task_names(tasks: Sequence[TaskUsage]) -> str:
    """Ranks of one launch are named together: `ranks 2, 3 of step 0 on node1, node2`."""
    launches = {None if task.rank is None else _of_launch(task) for task in tasks}
    if len(tasks) < 2 or len(launches) > 1 or None in launches:
        return first_few([task_name(task) for task in tasks], 3)
    ranks = [str(rank) for rank in sorted(task.rank or 0 for task in tasks)]
    hosts = list(dict.fromkeys(task.machine_name for task in tasks))
    return f"{_rank(tasks[0])}s {first_few(ranks, 4)}{launches.pop()} on {first_few(hosts, 3)}"


def _rank(task: TaskUsage) -> str:
    """The ranks that mpirun starts are parts of a task, and have no step of their own."""
    return "MPI rank" if task.part_of else "rank"


def _of_launch(task: TaskUsage) -> str:
    return f" of step {task.step_id}" if task.step_id and not task.part_of else ""


def step_name(step: StepInfo) -> str:
    """Such as `step 0 (python3)`."""
    return f"step {step.step_id}" + (f" ({step.name})" if step.name else "")


def sentence(text: str) -> str:
    """The text with a capital and a full stop. It must not begin with a user's or a host's name."""
    return f"{text[:1].upper()}{text[1:]}."
