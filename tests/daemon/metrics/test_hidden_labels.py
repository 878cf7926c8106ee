"""/metrics without the labels that name people and their jobs."""

import signal

import pytest

from drmon_schemas.reports import ReservationChanged
from drmon_schemas.resources import ReservationInfo
from tests.harness.daemon.scraping import exposition, scrape
from tests.harness.processes import drmon
from tests.harness.reports import running, task
from tests.harness.senders import Host, Scheduler

CPU = 'drmon_owner_cpu_seconds_total{queue="all.q"}'


def two_users(site, hidden):
    site.start_broker()
    daemon = site.start_daemon("--hide-labels", hidden)
    Scheduler(site).send(
        ReservationChanged(ReservationInfo(reservation_id="r", reservation_name="x", owner="bob")),
        running("1", job_name="secret"),
        running("2", on={"node2": 2}, job_owner="bob"),
    )
    hosts = Host(site), Host(site, "node2")
    hosts[0].sample(task("1", cpu=3, memory=10))
    hosts[1].sample(task("2", on="node2", cpu=4, memory=20, job_owner="bob"))
    site.job("1", cpuTime=3)
    site.job("2", cpuTime=4)
    return daemon, hosts


@pytest.mark.parametrize(("hidden", "left"), [("job_name", "alice"), ("owner", "secret")])
def test_each_label_goes_by_itself(site, hidden, left):
    two_users(site, hidden)
    assert [word for word in ("alice", "secret") if word in exposition(site)] == [left]


def test_owners_are_added_up_and_a_sum_never_lacks_one(site):
    daemon, hosts = two_users(site, "owner,job_name")
    assert not [word for word in ("alice", "bob", "secret", "owner=") if word in exposition(site)]
    expected = {
        CPU: 7,
        'drmon_owner_wait_seconds_count{queue="all.q"}': 2,
        'drmon_owner_wait_seconds_sum{queue="all.q"}': 20,
        'drmon_owner_jobs_ended_total{queue="all.q",state="DONE"}': 0,
        'drmon_owner_jobs{state="RUNNING"}': 2,
        'drmon_owner_slots_used{queue="all.q"}': 3,
        'drmon_owner_memory_bytes{queue="all.q"}': 30,
        'drmon_reservation_info{name="x",reservation_id="r"}': 1,
    }
    assert expected.items() <= scrape(site).items()

    daemon.stop(signal.SIGKILL)
    site.start_daemon("--hide-labels", "owner")
    hosts[0].sample(task("1", cpu=5))
    site.job("1", cpuTime=5)
    assert CPU not in scrape(site)
    hosts[1].sample(task("2", on="node2", cpu=6, job_owner="bob"))
    site.job("2", cpuTime=6)
    assert scrape(site)[CPU] == 11


def test_a_misspelt_label_is_refused(tmp_path):
    done = drmon("daemon", "--hide-labels", "user", "--listen", ":0", "--state-dir", tmp_path)
    assert done.returncode == 1 and "--hide-labels" in done.stderr
