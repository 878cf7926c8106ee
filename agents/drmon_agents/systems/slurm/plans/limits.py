"""The terms on which a job has its nodes: CPUs it did not ask for, and how its limits are spelt."""

from msgspec.structs import replace

from drmon_agents.systems.slurm.directives import TIME
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.jobs.memory import MIB
from drmon_agents.systems.slurm.parse import submit_line, values
from drmon_agents.systems.slurm.parse.defaults import Defaults
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans.origins import Site
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.reports import JobReport


def with_terms(report: JobReport, row: Row, asked_cpus: int | None, site: Site) -> JobReport:
    if not (row.has_nodes and report.enforced):
        return report
    names = (share.machine_name for share in report.allocated_machines)
    nodes = [site.nodes[name] for name in names if name in site.nodes]
    defaults = site.defaults.get(row.partition) or Defaults()
    forms = _time_form(row, defaults, site), _memory_form(row, defaults, nodes, site)
    given = values.size(values.tres(row.tres).get("mem"))
    limit = int(given * site.memory_share) if given and site.memory_share else None
    return replace(
        report,
        spare_slots=_spare_slots(row, asked_cpus, nodes),
        directives=list(filter(None, forms)),
        enforced=replace(report.enforced, memory_limit=limit),
    )


def _spare_slots(row: Row, asked: int | None, nodes: list[Node]) -> int:
    """CPUs that it got only because cores are given out whole."""
    given, threads = values.number(row.cpus), max((n.cpus_per_core or 1 for n in nodes), default=1)
    typed = submit_line.options(row.submit_line)
    # Up to 25.11 there is no such column, and --exclusive shows as OverSubscribe=NO.
    exclusive = row.exclusive == "NODE" if row.exclusive else row.oversubscribe == "NO"
    if exclusive or typed.get("--exclusive") == "" or not (given and asked):
        return 0
    asked = max(asked, (values.number(row.min_cpus) or 0) * len(nodes))
    most = asked * threads
    whole_nodes = given == sum(node.info.slots or 0 for node in nodes)
    if whole_nodes and not (row.oversubscribe or typed.keys() & {"--hint", "--threads-per-core"}):
        # A record does not say whether the job's script asked for them.
        most = asked + len(nodes) * (threads - 1)
    return given - asked if asked < given <= most else 0


def _time_form(row: Row, defaults: Defaults, site: Site) -> DirectiveForm | None:
    """sbatch refuses a --time below --time-min. Above a maximum, the job is refused or waits."""
    typed = submit_line.options(row.submit_line).get("--time-min")
    least = values.duration(row.min_time) or values.typed_time(typed)
    by_qos = site.walls.by_qos if site.walls else {}
    walls = [wall for qos in (defaults.qos, row.qos) for wall in by_qos.get(qos or "", ())]
    most = min(filter(None, [defaults.max_time, *walls]), default=None)
    if most:
        # A QOS can lift the partition's limit.
        most = max(most, values.time_limit(row.time_limit) or 0)
    return replace(TIME, least=least, most=most) if least or most else None


def _memory_form(
    row: Row, defaults: Defaults, nodes: list[Node], site: Site
) -> DirectiveForm | None:
    """sbatch refuses two kinds of request for memory, so it is the kind that the job has."""
    if not (asked := memory.asked(row)):
        return None
    hidden_gpus = row.asked_tres and not site.counts_gpus and any("gpu" in n.gres for n in nodes)
    if hidden_gpus and asked.option not in submit_line.options(row.submit_line):
        return None
    text = f"#SBATCH {asked.option}={{}}M"
    given, cap = values.tres(row.tres), defaults.max_memory
    total, count = values.size(given.get("mem")) or 0, values.number(given.get("node")) or 1
    cpus = memory.asked_cpus(row) or 1
    if asked.option == "--mem-per-cpu":
        # Slurm meets a request above MaxMemPerCPU with more CPUs for each task, and leaves no sign.
        # A smaller one would get fewer CPUs, and so too little memory.
        if cap.per_cpu and 2 * total > cap.per_cpu * asked.parts and cpus > 1:
            if not (each := values.number(row.cpus_per_task)):
                return None
            text += f" --cpus-per-task={each}" if each > 1 else ""
        cpus = asked.parts
    sizes = [cap.per_node, *(node.info.phys_memory for node in nodes)]
    caps = [cap.per_cpu and cap.per_cpu * cpus, *(size and size * count for size in sizes)]
    most = min(filter(None, caps), default=None)
    unit = MIB * asked.parts
    return DirectiveForm(
        limit="memory_limit",
        text=text,
        unit=MIB,
        parts=asked.parts,
        most=most and max(most, total) // unit * unit,
    )
