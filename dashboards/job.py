"""One job."""

from grafana_foundation_sdk.builders.dashboard import TextBoxVariable
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.board import board
from dashboards.panels import Column, Unit, graph, table, verdict
from dashboards.queries import job_cpus, rate, whole

JOB = 'job_id="$job_id"'
GAPS = "There is a gap while the job's usage is out of date or lacks a host."


def _of(name: str) -> str:
    return f"drmon_{name}{{{JOB}}}"


def _whole(figure: str) -> str:
    return whole(figure, JOB)


def build() -> Dashboard:
    facts = table(
        "Job",
        f"{_of('job_info')} * on (job_id) group_left (state) {_of('job_state')}",
        {"job_id": "Job"},
        [
            Column("Slots", _of("job_slots")),
            Column("Run time", _of("job_wallclock_seconds"), Unit.SECONDS),
            Column("Time left", _of("job_wallclock_remaining_seconds"), Unit.SECONDS),
            Column("CPU time", _of("job_cpu_seconds_total"), Unit.SECONDS),
            Column("Peak memory", _of("job_peak_memory_bytes"), Unit.BYTES),
        ],
        labels={
            "name": "Name",
            "state": "State",
            "owner": "Owner",
            "queue": "Queue",
            "reservation_id": "Reservation",
        },
        note="At the end of the time range. A job has series from its start until 3 minutes after "
        "its end, so end the range there for one that is over.",
    ).height(4)
    flags = [
        verdict(title, f"max({_of(f'job_{flag}')} or 0 * {_of('job_info')})", good, bad)
        for title, flag, good, bad in (
            ("State and usage", "stale", "current", "out of date"),
            ("Totals", "partial", "of all hosts", "partial"),
        )
    ]
    flags += [
        verdict(
            f"The {name} above is",
            f'''max(drmon_job_floor{{{JOB}, figure="{key}"}} or 0 * {_of(total)})''',
            "exact",
            "a lower bound",
        )
        for name, total, key in (
            ("CPU time", "job_cpu_seconds_total", "cpuTime"),
            ("peak memory", "job_peak_memory_bytes", "peakMemory"),
        )
    ]
    use = [
        graph("CPUs", {"busy": job_cpus(JOB), "slots": _of("job_slots")}, note=GAPS),
        graph(
            "Memory",
            {"held": _whole(_of("job_memory_bytes")), "limit": _of("job_memory_limit_bytes")},
            Unit.BYTES,
            note=GAPS,
        ),
    ]
    more = [
        graph(
            "Virtual memory",
            {
                "mapped": _whole(_of("job_virtual_memory_bytes")),
                "limit": _of("job_virtual_memory_limit_bytes"),
            },
            Unit.BYTES,
            note=GAPS,
        ),
        graph(
            "I/O",
            {way: _whole(rate(_of(f"job_{way}_bytes_total"))) for way in ("read", "written")},
            Unit.BYTES_A_SECOND,
            note=GAPS,
        ),
    ]
    task, gpu = "{{machine}} {{task}}", "{{machine}} GPU {{gpu}}"
    task_cpus = f"({rate(_of('task_cpu_seconds_total'))} unless on (job_id) {_of('job_stale')})"
    tasks = [
        graph("CPUs busy, by task", {task: task_cpus}, link="machine"),
        graph("Memory, by task", {task: _of("task_memory_bytes")}, Unit.BYTES, link="machine"),
        graph(
            "Waiting for a CPU, by task",
            {task: _of("task_run_queue_wait_ratio")},
            Unit.RATIO,
            note="Ranks that wait for a straggler spin, and look busy. The straggler shows here.",
            link="machine",
        ),
    ]
    hosts = table(
        "Hosts",
        _of("job_machine_slots"),
        {"machine": "Host"},
        [
            Column("Its slots", _of("job_machine_slots")),
            Column("Its busy CPUs", f"sum by (machine) {task_cpus}"),
            Column("Its memory", f"sum by (machine) ({_of('task_memory_bytes')})", Unit.BYTES),
            Column("Slots of all jobs", "drmon_machine_slots_used"),
            Column("Load", "drmon_machine_load1"),
        ],
    )
    gpus = [
        graph("GPU use", {gpu: _of("job_gpu_utilization_ratio")}, Unit.RATIO),
        graph("GPU memory", {gpu: _of("job_gpu_memory_bytes")}, Unit.BYTES),
        graph("GPU power", {gpu: _of("job_gpu_power_watts")}, Unit.WATTS),
    ]
    return board(
        "job",
        "One job's use against its limits, and its tasks side by side.",
        # A list to choose from could have 100,000 entries.
        [TextBoxVariable("job_id").label("Job id").default_value("")],
        {
            "Use": [[facts], flags, use, more],
            "Hosts, and the tasks of a parallel job": [tasks, [hosts]],
            "GPUs": [gpus],
        },
    )
