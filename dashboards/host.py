"""One host."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.board import board, choice
from dashboards.common import job_table, scheduler_data
from dashboards.panels import Unit, graph, stat, verdict
from dashboards.queries import machine_cpus

HOST = 'machine="$machine"'


def _of(name: str) -> str:
    return f"drmon_{name}{{{HOST}}}"


def build() -> Dashboard:
    cores = f"{_of('machine_sockets')} * {_of('machine_cores_per_socket')}"
    awake = f"({_of('machine_agent_up')} unless {_of('machine_powered_down')})"
    summary = [
        verdict("Agent", f"1 - {awake}", "reporting", "silent"),
        verdict("Takes jobs", f"1 - {_of('machine_available')}", "yes", "no"),
        verdict(
            "Jobs here",
            f"{_of('machine_suspect')} or 0 * {_of('machine_slots_used')}",
            "not flagged",
            "flagged as failing",
            note="`drmon machines` gives the evidence.",
        ),
        stat("Sockets", _of("machine_sockets")),
        stat("Cores", cores),
        stat("Threads in a core", _of("machine_threads_per_core"), note="1 when unknown."),
        scheduler_data(),
    ]
    use = [
        graph(
            "CPUs",
            {
                "hardware threads": f"{cores} * {_of('machine_threads_per_core')}",
                "busy with jobs": machine_cpus(HOST),
                "load": _of("machine_load1"),
            },
        ),
        graph(
            "Memory",
            {
                "installed": _of("machine_physical_memory_bytes"),
                "allocated": _of("machine_memory_allocated_bytes"),
                "in use": _of("machine_memory_used_bytes"),
                "held by jobs": _of("machine_job_memory_bytes"),
            },
            Unit.BYTES,
        ),
        graph("Slots", {"on offer": _of("machine_slots"), "used": _of("machine_slots_used")}),
    ]
    holders = [
        graph(
            "Slots, by job", {"{{job_id}}": _of("job_machine_slots")}, stacked=True, link="job_id"
        ),
        graph(
            "Reserved slots",
            {
                "{{reservation_id}} reserved": _of("reservation_slots_reserved"),
                "{{reservation_id}} used": _of("reservation_slots_used"),
            },
            note="It includes reservations that have not begun.",
            link="reservation_id",
        ),
    ]
    # With no strays, their CPUs and memory are known to be 0.
    none = f"{_of('machine_stray_processes')} == 0"
    strays = [
        graph(
            "Processes in no job",
            {
                "processes": _of("machine_stray_processes"),
                "CPUs busy": f"{_of('machine_stray_cpus')} or {none}",
            },
            note="`drmon machines` with the host's name says whose they are.",
        ),
        graph(
            "Their memory", {"held": f"{_of('machine_stray_memory_bytes')} or {none}"}, Unit.BYTES
        ),
    ]
    gpus = [
        graph("GPU use", {"GPU {{gpu}}": _of("gpu_utilization_ratio")}, Unit.RATIO),
        graph("GPU memory", {"GPU {{gpu}}": _of("gpu_memory_used_bytes")}, Unit.BYTES),
        graph("GPU power", {"GPU {{gpu}}": _of("gpu_power_watts")}, Unit.WATTS),
    ]
    return board(
        "host",
        "One host's capacity, its use, and who holds it.",
        [choice("machine", "Host", "drmon_machine_info")],
        {
            "Use": [summary, use],
            "Who holds it": [holders, [job_table("Jobs on it", _of("job_machine_slots"))], strays],
            "GPUs": [gpus],
        },
    )
