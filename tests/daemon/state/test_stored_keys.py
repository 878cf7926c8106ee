"""The keys under which the store saves the state. A renamed key loads silently and loses data.

Add a new field to the end of its list. To rename one, keep its key: `field(name="old")`.
"""

import msgspec
import pytest

from drmon_daemon.state import array_model, failure_model, model, signs_model, task_map
from drmon_daemon.state.figures.stretches import Rates
from drmon_daemon.state.usage.job_lookup import record_key
from drmon_daemon.storage.job_rows import Placement, Row
from tests.harness.reports import task

KEYS = {
    "Array": """
        tasks declared declared_size cancelled unnumbered_dropped reused departed least_size
        listed_size start_time finish_time latest_submission changed_at announced_at ended_at
        revision announced_revision counted latest_ends scattered_failures survived
    """,
    "TaskRecord": "witness usage offset began confirmed seen watched peak_virtual step activity",
    "MissedTask": "time machine step_id covered",
    "Pause": "start finish part",
    "Attempt": """
        machines queue_name slots dispatch_time start_time enforced planned_duration
        planned_memory origins ratings gpus spare_slots earlier_sizes watched_gpu_time
        idle_gpu_time suspended_time suspension_counted pauses frees_slots polled_from
        watched_from left end end_offset recorded_dispatch forgotten undelivered billing last_seen
        blamed_at
    """,
    "JobEnd": "state sub_state annotation exit_status terminating_signal finish_time cancelled_by",
    "Series": "attempt start step cells",
    "Durations": "count seconds buckets",
    "Outcomes": "owner queue done failed undetermined waits runs",
    "AccountTotals": """
        account project cpu_seconds slot_seconds gpu_seconds billing_seconds done failed
    """,
    "Job": """
        number job_id update_time report state authority polled out_of_sight submission_time
        latest_submission submitted original alterations has_tasks array in_array attempts runs
        unplaced refused_machines reporters misses idle_machines held peak_memory series
        overflowed cpu_floor charged account counted reserved reserved_in state_changes gone_at
        ended_at verdict first_seen imported kept_from signs announced parts
    """,
    "Host": """
        name facts listed lister load load_told heard interval clock_offset silent silent_since
        cpu_seconds backlog memory_used strays published_memory published_strays drifted
    """,
    "SchedulerAgent": """
        name system heard last_success interval poll_duration poll_error backlog restricted
        private stale listed shared blind_until covered directives wording
    """,
    "Reservation": "info lister first_seen blind_until resized reserved_before used",
    "Queue": "info lister",
    "Cursor": """
        through sample sampled checksums sent dropped highest gap_expected since replaced started
        backlog_left told_until
    """,
    "SenderState": "sender streams heard version",
    "Failure": "job start finish partners array tasks count excused name",
    "Streak": "host failures reported flag closed",
    "FailedTasks": "count numbers",
    "Flag": """
        host raised since latest failures quick owners jobs arrays array siblings neighbours cleared
    """,
    "TaskMap": "stride edges marks counts",
    "Activity": """
        time cpu_time read_bytes written_bytes active_at cpu_rate read_rate write_rate work
        active_time longest_pause blocked_time major_faults quiet_cpu_time
    """,
    "Climb": "limit start points held",
    "Crowder": "job cpus slots pinned",
    "Crowding": "latest seconds lost crowders",
    "Signs": "attempt climbs crowding peak_swap filled_limit strays_on strays_at stray_time"
    " rated_gpu_time busy_gpu_time",
    "Announced": "owner topic_id kinds",
    "Rates": "start finish slots usable gpus awake",
}
TYPES = {
    kind.__name__: kind
    for module in (model, array_model, failure_model, signs_model)
    for kind in (*vars(module).values(), task_map.TaskMap, Rates)
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct)
    if kind.__module__.startswith("drmon_daemon")
}


@pytest.mark.parametrize("name", TYPES)
def test_each_stored_type_has_its_keys_in_order(name):
    assert list(TYPES[name].__struct_encode_fields__) == KEYS[name].split()


def test_types_that_are_stored_as_lists_stay_so():
    listed = {name for name, kind in TYPES.items() if kind.__struct_config__.array_like}
    assert listed == {
        *("MissedTask", "Pause", "Rates", "Activity", "Climb", "Crowder", "Crowding", "Announced")
    }
    assert signs_model.JobRef._fields == ("job_id", "owner", "account", "project")


def test_stored_words_and_flags_keep_their_values():
    assert list(model.Source) == ["host", "accounting", "scheduler"]
    flags = {flag.name: flag.value for flag in model.Counted}
    assert flags == {"WAIT": 1, "RUN": 2, "END": 4, "UNDETERMINED": 8}
    marks = [
        getattr(array_model, n) for n in ("UNREPORTED", "DROPPED", "NEVER_RAN", "LOST", "ERROR")
    ]
    assert marks == ["UNTOLD", "DROPPED", "NEVER_RAN", "LOST", "ERROR"]
    assert record_key(model.Source.HOST, task("1", "0.1", "node2", 1.5)) == "host 1.5 node2 0.1"


def test_the_columns_keep_their_names_and_order():
    """Loose rows are stored by position, and packed columns by name."""
    assert " ".join((*Row._fields, *Placement._fields)) == (
        "number first_seen job_id listed scheduled is_array state sub_state exit_status owner"
        " job_queue account project qos name reservation array_job_id array_task submission_time"
        " ended_at finish_time placed wait ends queue attempt start finish"
        " timed measured slots usable"
        " hosts gpus rates billing memory idle_gpu_time cpu_time normalized_cpu_time cpu_is_exact"
        " series_start series_step watched origin succeeded killed wallclock_asked cpu_asked"
        " memory_asked virtual_asked wallclock_need cpu_need memory_need virtual_need peak_memory"
        " peak_is_exact memory_ceiling directives step_limited placements machine slot_part"
        " cpu_part"
    )
