"""Use and waste by owner and queue: as much of the usage report as Prometheus can tell."""

from grafana_foundation_sdk.builders.dashboard import DashboardLink, TextBoxVariable
from grafana_foundation_sdk.models.dashboard import Dashboard, DashboardLinkType

from dashboards.board import board, choice
from dashboards.common import MOST_ROWS, scheduler_data
from dashboards.panels import Column, Panel, Unit, graph, stat, table
from dashboards.queries import in_range

TOP = 10
ESTIMATE = (
    "Prometheus estimates these from its samples, so they lack short jobs and times without "
    "scrapes. The usage report counts every run that drmon knows of."
)
PEAK = "Set aside beyond each job's peak so far, of running jobs whose peak is exact."
REPORT = "${web:raw}/#/report?since=${__from:date:seconds}&until=${__to:date:seconds}"


def _of(name: str, *matchers: str) -> str:
    return f"drmon_owner_{name}{{" + ", ".join(('queue=~"$queue"', *matchers)) + "}"


def _hours(gauge: str) -> str:
    """A gauge's integral in hours.

    A time with no sample adds nothing, where a mean would fill it in.
    """
    return f"sum_over_time({_of(gauge)}[$__range:$__interval]) * $__interval_ms / 3600000"


def _top(figure: str) -> dict[str, str]:
    return {"{{owner}}": f"topk({TOP}, sum by (owner) ({figure}))"}


def _accounts(label: str) -> list[Panel]:
    def column(title: str, figure: str, unit: Unit = Unit.NUMBER) -> Column:
        return Column(title, f"sum by ({label}) ({figure})", unit)

    cpu = f"{in_range(_of('cpu_seconds_total'))} / 3600"
    rows = f"sum by ({label}) ({_hours('slots_used')} or {cpu})"
    use = [
        column("Slot-hours", _hours("slots_used")),
        column("Not measured", _hours("unmeasured_slots")),
        column("CPU-hours", cpu),
        column("GPU-hours", _hours("gpus")),
    ]
    waste = [
        column("Idle slot-hours", _hours("idle_slots")),
        column("Idle GPU-hours", _hours("idle_gpus")),
        column("Unused memory times hours", _hours("unused_memory_bytes"), Unit.BYTES),
        column("Jobs on defaults now", _of("default_limit_jobs")),
    ]
    return [
        table(f"{title}, by {label}", rows, {label: label.capitalize()}, columns, note=ESTIMATE)
        for title, columns in (("Use", use), ("Waste", waste))
    ]


def _jobs() -> list[list[Panel]]:
    chosen = 'drmon_job_info{queue=~"$queue"}'
    running = f'{chosen} and on (job_id) drmon_job_state{{state="RUNNING"}}'
    cpu = "drmon_job_cpu_efficiency_ratio"
    asked = "(drmon_job_slots - drmon_job_spare_slots or drmon_job_slots)"
    idle = f"({asked} * (1 - {cpu}) and on (job_id) ({running}))"
    idlest = table(
        "Running jobs with most idle slots",
        f"drmon_job_info and on (job_id) topk({MOST_ROWS}, {idle})",
        {"job_id": "Job"},
        [
            Column("Idle slots", f"clamp_min({idle}, 0)"),
            Column("Slots", "drmon_job_slots"),
            Column("CPU used", cpu, Unit.RATIO),
            Column("Memory used", "drmon_job_memory_efficiency_ratio", Unit.RATIO),
            Column("Run time", "drmon_job_wallclock_seconds", Unit.SECONDS),
            Column("Planned duration", "drmon_job_planned_duration_seconds", Unit.SECONDS),
        ],
        labels={"name": "Name", "owner": "Owner", "queue": "Queue"},
        note="Means over the latest attempt, without suspension and spare slots. A job whose CPU "
        "time is only a floor is left out.",
    )
    ended = f"drmon_job_wallclock_efficiency_ratio * on (job_id) group_left (owner) {chosen}"
    wallclock = graph(
        "Wallclock used of that asked for",
        {"{{owner}}": f"bottomk({TOP}, avg by (owner) ({ended}))"},
        Unit.RATIO,
        note=f"The mean over jobs that ended in the 3 minutes before, for the {TOP} lowest owners.",
    )
    return [[idlest], [wallclock]]


def build() -> Dashboard:
    unmeasured = "Slots of jobs whose CPU time is not known count as neither busy nor idle."
    summary = [
        stat("Idle slots", f"sum({_of('idle_slots')})", note=unmeasured),
        stat("Slots not measured", f"sum({_of('unmeasured_slots')})", note=unmeasured),
        stat("Unused memory", f"sum({_of('unused_memory_bytes')})", Unit.BYTES, note=PEAK),
        stat(
            "Jobs on default limits",
            f"sum({_of('default_limit_jobs')})",
            note="Their wallclock or memory is inherited, or equals the default.",
        ),
        scheduler_data(),
    ]
    waste = [
        graph("Idle slots, by owner", _top(_of("idle_slots")), note=unmeasured, link="owner"),
        graph("Idle GPUs, by owner", _top(_of("idle_gpus")), link="owner"),
        graph(
            "Memory",
            {
                "set aside": f"sum({_of('planned_memory_bytes')})",
                "known to be unused": f"sum({_of('unused_memory_bytes')})",
            },
            Unit.BYTES,
            note=PEAK,
        ),
    ]
    web = TextBoxVariable("web").label("drmon's web page").default_value("http://127.0.0.1:9931")
    report = DashboardLink("Usage report and suggested limits").type(DashboardLinkType.LINK)
    return board(
        "efficiency",
        "What jobs hold and leave unused. The usage report, linked above, also suggests limits.",
        [choice("queue", "Queue", "drmon_jobs", several=True), web],
        {
            "Now": [summary, waste],
            "In this time range": [_accounts("owner"), _accounts("queue")],
            "Jobs": _jobs(),
        },
        [report.url(REPORT).target_blank(True)],
    )
