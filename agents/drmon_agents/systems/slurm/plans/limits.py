"""Adds to a job's report its planned and enforced limits, spare CPUs, and forms for suggestions.

A form says how the job's script must spell a new limit, and within which bounds Slurm accepts one.
"""

from msgspec.structs import replace

from drmon_agents.systems.slurm.directives import TIME
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.jobs.saved import RequestOrigins
from drmon_agents.systems.slurm.parse import submit_line, values
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.partitions import Defaults
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.parse.values import MIB
from drmon_agents.systems.slurm.plans.site import Site
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport


def add_plan(report: JobReport, row: Row, found: RequestOrigins) -> None:
    limit = values.time_limit(row.time_limit)
    resources = values.tres(row.tres)
    size = values.size(resources.get("mem")) or None
    # The jobcomp file has the TRES of the request, which whole cores may have enlarged. A job that
    # waits for all of a node's memory shows the size of an arbitrary node.
    exact = resources.get("cpu") == row.cpus if row.has_nodes else row.min_memory != "0"
    set_aside = size if found.counts_memory and exact else None
    origins = Origins(
        wallclock_limit=found.time if limit else None,
        memory_limit=found.memory if size else None,
        planned_duration=found.time if limit else None,
        planned_memory=found.memory if set_aside else None,
    )
    report.planned_duration, report.planned_memory = limit or None, set_aside
    report.origins = None if origins == Origins() else origins


def add_limits(report: JobReport, row: Row, asked_cpus: int | None, site: Site) -> None:
    if not (row.has_nodes and report.enforced):
        return
    names = (share.machine_name for share in report.allocated_machines)
    nodes = [site.nodes[name] for name in names if name in site.nodes]
    defaults = site.defaults.get(row.partition) or Defaults()
    forms = _time_form(row, defaults, site), _memory_form(row, defaults, nodes, site)
    given = values.tres_memory(row.tres)
    limit = int(given * site.memory_factor) if given and site.memory_factor else None
    report.spare_slots = _spare_slots(row, asked_cpus, nodes)
    report.directives = list(filter(None, forms))
    report.enforced = replace(report.enforced, memory_limit=limit)


def _spare_slots(row: Row, asked: int | None, nodes: list[Node]) -> int:
    """The CPUs that the job got only because Slurm gives out whole cores.

    With two threads to a core, that is 1 for `-c1`, and 4 for `-c4 --hint=nomultithread`.
    """
    given, threads = values.number(row.cpus), max((n.cpus_per_core or 1 for n in nodes), default=1)
    typed = submit_line.options(row.submit_line)
    # Up to 25.11 squeue has no Exclusive column, and --exclusive shows as OverSubscribe=NO.
    exclusive = row.exclusive == "NODE" if row.exclusive else row.oversubscribe == "NO"
    if exclusive or typed.get("--exclusive") == "" or not (given and asked):
        return 0
    asked = max(asked, (values.number(row.min_cpus) or 0) * len(nodes))
    most = asked * threads
    whole_nodes = given == sum(node.info.slots or 0 for node in nodes)
    if whole_nodes and not (row.oversubscribe or typed.keys() & {"--hint", "--threads-per-core"}):
        # An accounting record does not say whether the script asked for whole nodes. So only the
        # rounding up to one whole core on each node is sure to be spare.
        most = asked + len(nodes) * (threads - 1)
    return given - asked if asked < given <= most else 0


def _time_form(row: Row, defaults: Defaults, site: Site) -> DirectiveForm | None:
    """sbatch refuses a --time below --time-min. Above a maximum, the job is refused or waits."""
    typed = submit_line.options(row.submit_line).get("--time-min")
    least = values.duration(row.min_time) or values.sbatch_time(typed)
    by_qos = site.time_limits.by_qos if site.time_limits else {}
    qos_limits = [limit for qos in (defaults.qos, row.qos) for limit in by_qos.get(qos or "", ())]
    most = min(filter(None, [defaults.max_time, *qos_limits]), default=None)
    if most:
        # A QOS can lift the partition's limit, so the job's own limit is known to be allowed.
        most = max(most, values.time_limit(row.time_limit) or 0)
    return replace(TIME, least=least, most=most) if least or most else None


def _memory_form(
    row: Row, defaults: Defaults, nodes: list[Node], site: Site
) -> DirectiveForm | None:
    """sbatch refuses two kinds of memory request, so the form uses the option that the job did."""
    if not (request := memory.request_of(row)):
        return None
    # Where sacct does not count GPUs, --mem-per-gpu can pass for one of the other options.
    hidden_gpus = row.asked_tres and not site.counts_gpus and any("gpu" in n.gres for n in nodes)
    if hidden_gpus and request.option not in submit_line.options(row.submit_line):
        return None
    text = f"#SBATCH {request.option}={{}}M"
    given, cap = values.tres(row.tres), defaults.max_memory
    total, node_count = values.size(given.get("mem")) or 0, values.number(given.get("node")) or 1
    cpus = memory.asked_cpus(row) or 1
    if request.option == "--mem-per-cpu":
        # Slurm meets a request above MaxMemPerCPU with more CPUs for each task, and leaves no sign.
        # A smaller request would get fewer CPUs, and so too little memory: the form pins the CPUs.
        if cap.per_cpu and 2 * total > cap.per_cpu * request.parts and cpus > 1:
            if not (each := values.number(row.cpus_per_task)):
                return None
            text += f" --cpus-per-task={each}" if each > 1 else ""
        cpus = request.parts
    sizes = [cap.per_node, *(node.info.phys_memory for node in nodes)]
    caps = [cap.per_cpu and cap.per_cpu * cpus, *(size and size * node_count for size in sizes)]
    most = min(filter(None, caps), default=None)
    step = MIB * request.parts
    most = most and max(most, total) // step * step
    return DirectiveForm(limit="memory_limit", text=text, unit=MIB, parts=request.parts, most=most)
