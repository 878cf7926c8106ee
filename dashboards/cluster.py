"""The whole cluster: how full it is, who uses it, and how long jobs wait."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.board import board, choice
from dashboards.common import LATE_USAGE, WAITING, job_table, scheduler_data
from dashboards.panels import Column, Panel, Unit, graph, spread, stat, table
from dashboards.queries import machine_cpus, rate, silent_hosts

QUEUE = 'queue=~"$queue"'
#: A disabled host offers no slots, though its jobs still hold some.
SLOTS = "(drmon_machine_slots_used > drmon_machine_slots or drmon_machine_slots)"


def _percentiles(title: str, histogram: str) -> Panel:
    counts = f"sum by (le) (increase({histogram}_bucket{{{QUEUE}}}[1h]))"
    shares = {"median": 0.5, "90th percentile": 0.9}
    lines = {name: f"histogram_quantile({share}, {counts})" for name, share in shares.items()}
    return graph(title, lines, Unit.SECONDS, note="Of the hour before, estimated from buckets.")


def build() -> Dashboard:
    reporting = "drmon_machine_agent_up == 1"
    cpus = rate(f"drmon_owner_cpu_seconds_total{{{QUEUE}}}")
    ends = rate(f"drmon_owner_jobs_ended_total{{{QUEUE}}}")
    lost = rate(f"drmon_owner_jobs_undetermined_total{{{QUEUE}}}")
    summary = [
        stat("Running jobs", 'sum(drmon_jobs{state="RUNNING"})'),
        stat("Waiting jobs", f"sum(drmon_jobs{{{WAITING}}})", note="Held jobs are included."),
        stat(
            "Slots in use",
            "sum(drmon_machine_slots_used and drmon_machine_slots)"
            f" / sum({SLOTS} and drmon_machine_slots_used)",
            Unit.RATIO,
            note="A disabled host's slots count for as long as jobs hold them.",
        ),
        stat("Hosts not reporting", silent_hosts(), bad=True),
        stat(
            "Hosts that fail jobs",
            "count(drmon_machine_suspect) or 0 * count(drmon_machine_info)",
            bad=True,
        ),
        scheduler_data(),
    ]
    use = [
        graph(
            "Slots and CPUs",
            {
                "slots": f"sum{SLOTS}",
                "slots used": "sum(drmon_machine_slots_used)",
                "CPUs busy": f"sum{machine_cpus()}",
            },
            note="Busy CPUs are those of reporting hosts.",
        ),
        graph(
            "Memory of reporting hosts",
            {
                "installed": f"sum(drmon_machine_physical_memory_bytes and {reporting})",
                "in use": "sum(drmon_machine_memory_used_bytes)",
                "held by jobs": "sum(drmon_machine_job_memory_bytes)",
            },
            Unit.BYTES,
        ),
    ]
    jobs = [
        graph("Jobs", {"{{state}}": f"sum by (state) (drmon_jobs{{{QUEUE}}})"}, stacked=True),
        graph(
            "Jobs ended, per hour",
            {
                "{{state}}": f"3600 * sum by (state) ({ends})",
                "UNDETERMINED": f"3600 * sum({lost})",
            },
            note="An UNDETERMINED job that is settled later also counts as DONE or FAILED then.",
        ),
    ]
    shares = [
        graph(
            "Slots used, by queue",
            {"{{queue}}": f"drmon_queue_slots_used{{{QUEUE}}}"},
            stacked=True,
        ),
        graph(
            "CPUs busy: the ten busiest users",
            {"{{owner}}": f"topk(10, sum by (owner) ({cpus}))"},
            note=LATE_USAGE,
            link="owner",
        ),
    ]
    accounts = [
        graph(
            "Slots used: the ten largest accounts",
            {"{{account}}": "topk(10, sum by (account) (drmon_account_slots_used))"},
            stacked=True,
        )
    ]
    waits = [
        _percentiles("Wait of jobs that started", "drmon_queue_wait_seconds"),
        spread("Waits", f"drmon_queue_wait_seconds_bucket{{{QUEUE}}}"),
    ]
    runs = [
        _percentiles("Run time of jobs that ended", "drmon_queue_run_seconds"),
        spread("Run times", f"drmon_queue_run_seconds_bucket{{{QUEUE}}}"),
    ]
    hosts = table(
        "Hosts",
        "drmon_machine_info",
        {"machine": "Host"},
        [
            Column("Slots used", "drmon_machine_slots_used"),
            Column("Slots on offer", "drmon_machine_slots"),
            Column("CPUs busy", machine_cpus()),
            Column("Load", "drmon_machine_load1"),
            Column("Jobs' memory", "drmon_machine_job_memory_bytes", Unit.BYTES),
            Column("In use", "drmon_machine_memory_used_bytes", Unit.BYTES),
            Column("Installed", "drmon_machine_physical_memory_bytes", Unit.BYTES),
            Column("Stray processes", "drmon_machine_stray_processes"),
            Column(
                "Suspect failures",
                "drmon_machine_suspect_failures or 0 * drmon_machine_threads_per_core",
            ),
            Column("Reporting", "drmon_machine_agent_up"),
        ],
    )
    widest = job_table("Jobs that hold slots", f"drmon_job_info{{{QUEUE}}}")
    return board(
        "cluster",
        "How full the cluster is, who uses it, and how long jobs wait.",
        [choice("queue", "Queue", "drmon_jobs", several=True)],
        {
            "The whole cluster": [summary, use, accounts],
            "The chosen queues": [jobs, shares, waits, runs, [widest]],
            "Hosts": [[hosts]],
        },
    )
