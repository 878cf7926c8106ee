"""The health of drmon itself."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.board import board
from dashboards.common import scheduler_data
from dashboards.panels import Column, Unit, graph, stat, table, verdict
from dashboards.queries import in_range, rate, silent_hosts


def _of_daemon(figure: str) -> str:
    """Other programs have metrics of the same name, and a daemon that is down has only `up`."""
    return f"{figure} and on (job, instance) last_over_time(drmon_build_info[1d])"


def _own(name: str) -> str:
    return f'{name}{{cluster="$cluster"}}'


def build() -> Dashboard:
    summary = [
        verdict("Daemon", f"min(1 - ({_of_daemon(_own('up'))}))", "scraped", "down"),
        verdict("Broker", "1 - drmon_broker_connected", "connected", "unreachable"),
        scheduler_data(),
        stat("Hosts not reporting", silent_hosts(), bad=True),
        stat(
            "Records lost in this time range",
            f"ceil(sum({in_range('drmon_records_lost_total')}))",
            bad=True,
        ),
        stat("Series over the budget", "sum(drmon_series_dropped)", bad=True),
    ]
    flow = [
        graph(
            "Messages and events, per second",
            {
                "{{channel}}": rate("drmon_messages_received_total"),
                "job events": rate("drmon_events_total"),
            },
        ),
        graph(
            "Losses, per second",
            {
                "messages: {{reason}}": rate("drmon_messages_dropped_total"),
                "records: {{reason}}": rate("drmon_records_lost_total"),
            },
        ),
        graph(
            "Waiting in the daemon",
            {
                "events to publish": "drmon_events_unpublished",
                "jobs that no scheduler has named": "drmon_unnamed_jobs",
            },
        ),
    ]
    agents = [
        graph(
            "Scheduler polls",
            {
                "{{scheduler}}: duration": "drmon_scheduler_poll_duration_seconds",
                "{{scheduler}}: age of the last good one": (
                    "timestamp(drmon_scheduler_stale)"
                    " - drmon_scheduler_last_success_timestamp_seconds"
                ),
            },
            Unit.SECONDS,
        ),
        graph(
            "Records in outboxes",
            {"the fullest {{kind}} agent": "max by (kind) (drmon_outbox_records)"},
            note="What a silent agent holds is unknown.",
        ),
    ]
    hosts = table(
        "Host agents",
        "drmon_machine_info",
        {"machine": "Host"},
        [
            Column(
                "Last heard, ago",
                "time() - drmon_machine_last_report_timestamp_seconds",
                Unit.SECONDS,
            ),
            Column("Reporting", "drmon_machine_agent_up"),
            Column(
                "Jobs not measured", "drmon_machine_unmeasured_jobs or 0 * drmon_machine_agent_up"
            ),
            Column("Known to the scheduler", "drmon_machine_known_to_scheduler"),
        ],
        note="A host that one side does not know may have two spellings of its name.",
    )
    daemon = [
        graph(title, {"{{instance}}": _of_daemon(figure)}, unit)
        for title, figure, unit in (
            ("CPUs busy", rate(_own("process_cpu_seconds_total")), Unit.NUMBER),
            ("Memory", _own("process_resident_memory_bytes"), Unit.BYTES),
            ("Scrape time", _own("scrape_duration_seconds"), Unit.SECONDS),
            ("Series", _own("scrape_samples_scraped"), Unit.NUMBER),
        )
    ]
    return board(
        "health",
        "Whether drmon hears everything, and what it costs.",
        [],
        {"Delivery": [summary, flow], "Agents": [agents, [hosts]], "The daemon": [daemon]},
    )
