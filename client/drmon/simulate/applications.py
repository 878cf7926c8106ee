"""The programs that simulated users run repeatedly, and their requests."""

import math
import random
from typing import NamedTuple

from msgspec.structs import replace

from drmon_schemas.enums import Origin
from drmon_schemas.jobs import JobTemplate, Origins
from drmon_schemas.resources import Limits

MIB, GIB = 2**20, 2**30
#: The limits of a job that requests none.
DEFAULT_WALLCLOCK, DEFAULT_MEMORY = 86_400.0, 4 * GIB

_USERS = ("ada", "bela", "chen", "dara", "emil", "femi", "gita", "hugo", "ines", "jun")
_PROJECTS = ("climate", "genomics", "materials", "physics", "vision")
_PROGRAMS = ("align", "anneal", "fit", "fold", "forecast", "mesh", "relax", "render", "train")


class Application(NamedTuple):
    owner: str
    program: str
    tasks: int
    run_time: float
    #: Each task's share of a CPU, its memory, and the bytes that it reads each second.
    busy: float
    memory: int
    reading: int
    #: A task's share of its GPU, if it has one. At 0 it never opens the device.
    gpu_busy: float
    template: JobTemplate
    limits: Limits
    origins: Origins


def user_name(index: int) -> str:
    suffix, position = divmod(index, len(_USERS))
    return f"{_USERS[position]}{suffix or ''}"


def random_application(
    rng: random.Random, owner: str, tasks: int, run_time: float, base: JobTemplate
) -> Application:
    """Most applications over-request, some take the queue's defaults, and a few may time out."""
    program, project = rng.choice(_PROGRAMS), rng.choice(_PROJECTS)
    name, memory = f"{program}-{rng.randrange(100)}", rng.randrange(200, 3000) * MIB
    style = rng.choices(("generous", "careless", "tight"), (75, 20, 5))[0]
    if style == "careless":
        wallclock, per_task = max(DEFAULT_WALLCLOCK, 2 * run_time), DEFAULT_MEMORY
    else:
        minutes = math.ceil(run_time * rng.uniform(2, 12) / 60)
        wallclock = math.ceil(run_time * 1.1) if style == "tight" else minutes * 60
        per_task = math.ceil(memory * rng.uniform(1.2, 5) / GIB) * GIB
    limits = Limits(wallclock_limit=float(wallclock), memory_limit=per_task * tasks)
    asked = Limits() if style == "careless" else limits
    hard = {} if style == "careless" else {"time": wallclock, "mem": per_task}
    origin = Origin.INHERITED if style == "careless" else Origin.DECLARED
    folder = f"/home/{owner}/{project}"
    template = replace(
        base,
        job_name=name,
        remote_command=f"{folder}/{program}.sh",
        working_directory=folder,
        output_path=f"{folder}/{name}.out",
        error_path=f"{folder}/{name}.err",
        join_files=False,
        accounting_id=project,
        project=project,
        priority=0,
        min_slots=tasks,
        max_slots=tasks,
        rerunnable=True,
        wallclock_limit=asked.wallclock_limit,
        memory_limit=asked.memory_limit,
        hard={key: f"{value:.0f}" for key, value in hard.items()} | (base.hard or {}),
        hard_values={key: float(value) for key, value in hard.items()} | (base.hard_values or {}),
    )
    return Application(
        owner=owner,
        program=program,
        tasks=tasks,
        run_time=run_time,
        busy=rng.uniform(0.05, 0.5) if rng.random() < 0.2 else rng.uniform(0.8, 0.98),
        memory=memory,
        reading=rng.randrange(10_000, 5_000_000),
        gpu_busy=0.0 if rng.random() < 0.2 else rng.uniform(0.3, 0.9),
        template=template,
        limits=limits,
        origins=Origins(
            wallclock_limit=origin,
            memory_limit=origin,
            planned_duration=origin,
            planned_memory=origin,
        ),
    )
