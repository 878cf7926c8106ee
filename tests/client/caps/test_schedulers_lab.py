"""Caps change what real schedulers do, and the report names the jobs that lack them.

A job without caps is submitted before its capped twin. When the twin runs, the scheduler has
therefore seen the first one and passed it over.
"""

import contextlib
from types import SimpleNamespace

import pytest

from tests.harness.client.caps_labs import GridEngine, Slurm
from tests.harness.client.jdl import MIB
from tests.harness.processes import drmon
from tests.harness.site import Site
from tests.harness.waiting import wait_for

HOUR = 3600
TOO_MUCH = "#$ -l h_rt=3600,mem_free=100M\n#SBATCH --time=60 --mem=100M"


@pytest.fixture(scope="module", params=[GridEngine, Slurm], ids=["gridengine", "slurm"])
def cluster(request, drmon_command):
    with request.param.running(drmon_command) as running:
        yield running


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"), cluster.lab)) as site:
        site.start_broker()
        site.start_service("node1", "agent", "host", "--interval", "0.3", where="node1")
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.7")
        site.start_daemon()
        wait_for(lambda: site.get("machines/node1")["hasAgent"], "the host agent")
        yield site


def report(site, *flags):
    done = site.lab.in_network(drmon, "report", "--url", site.url, "--by", "name", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until_sampled(site, *jobs):
    def sampled(job):
        info = site.job(job, jobState="RUNNING")
        assert info["memory"] and (info["wallclockTime"] or 0) >= 2, info
        return True

    wait_for(lambda: all(map(sampled, jobs)), "samples")


def finish(cluster, site, **jobs_by_name):
    """End the jobs one name at a time, since simultaneous ends queue up for the agent."""
    for name, jobs in jobs_by_name.items():
        wait_until_sampled(site, *jobs)
        cluster.finish(name)
        for job in jobs:
            site.job(job, jobState="DONE")


@pytest.fixture(scope="module")
def twins(cluster, site):
    """Runs a job without caps and the same job with caps, both to their ends."""
    with cluster.reserved(hours_ahead=6):
        plain = cluster.submit("plain")
        capped = cluster.submit("capped", "WALL >= 240 && CPU >= 230 && RAM >= 100 && VMEM >= 900")
        site.job(capped, jobState="RUNNING")
        states, limits = cluster.states(), cluster.limits(capped)
    # The plain job starts beside the others, so it was the reservation that held it back.
    finish(cluster, site, plain=[plain], capped=[capped])
    ids = {"plain.sh": plain, "capped.sh": capped}
    return SimpleNamespace(plain=states[plain], capped=states[capped], limits=limits, ids=ids)


def test_only_the_job_with_a_wallclock_cap_is_backfilled(twins):
    assert (twins.plain, twins.capped) == ("waiting", "running")
    assert twins.limits in (
        {"h_rt=14400", "h_cpu=13800", "h_rss=100M", "mem_free=100M", "h_vmem=900M"},
        {"time=4:00:00", "mem=100M"},
    )


def test_the_report_names_the_over_asking_of_the_job_without_caps(twins, site):
    def named():
        rows = {row["key"]: row for row in site.get("report?by=name")["items"]}
        for name, hours, mib, defaults in (("plain.sh", 72, 1200, 1), ("capped.sh", 4, 100, 0)):
            row = rows[name]
            held = row["slotTime"]
            assert row["unusedWallclockTime"] == pytest.approx(hours * HOUR - held, abs=1)
            if "peakMemory" in site.job(twins.ids[name])["floors"]:
                assert row["unusedMemoryTime"] is None
            else:
                # The job itself needs a few MiB.
                assert (mib - 20) * MIB * held < (row["unusedMemoryTime"] or 0) < mib * MIB * held
            assert row["inheritedLimitJobs"] + row["defaultLimitJobs"] == defaults
        return True

    wait_for(named, "the report")
    waste = report(site, "--sort", "time").partition("ranked by unused wallclock")[2]
    plain, capped = (line.split() for line in waste.splitlines()[2:4])
    assert (plain[0], plain[4], plain[-1]) == ("plain.sh", "72.0", "1")
    assert (capped[0], capped[4], capped[-1]) == ("capped.sh", "4.00", "0")


@pytest.fixture
def tidy(cluster):
    yield
    cluster.clear()


def advised(cluster, site, name):
    """The suggested memory limit. None if a busy machine made the agent miss one job's peak."""
    finish(cluster, site, **{name: [cluster.submit(name, directives=TOO_MUCH) for _ in range(5)]})

    def suggestion():
        found = {each["jobName"]: each for each in site.get("report")["suggestions"]}
        return found.get(f"{name}.sh")

    return wait_for(suggestion, "a suggestion")["limits"]["memoryLimit"]


def test_the_scheduler_takes_the_limits_suggested_for_a_recurring_job(cluster, site, tidy):
    name = next(n for n in ("nightly", "daily", "weekly", "yearly") if advised(cluster, site, n))
    slot = site.get("status")["wording"].get("slot", "slot")
    heading = f"{name}.sh of {cluster.user} on 1 {slot}: 5 runs"
    (text,) = (part for part in report(site).split("\n\n") if heading in part)
    pasted = "\n".join(line for line in text.splitlines() if line.startswith("#"))
    job = cluster.submit(name, directives=pasted)
    assert cluster.limits(job) in (
        {"h_rt=60", "h_rss=64M", "mem_free=64M"},
        {"time=1:00", "mem=64M"},
    )
    cluster.finish(name)
    site.job(job, jobState="DONE")


def test_a_small_job_shares_a_node_only_with_its_memory_cap(cluster, site, tidy):
    # Both schedulers take one user's jobs in the order of submission.
    large = cluster.submit("large", "RAM >= 1600")
    plain = cluster.submit("small")
    own_limit = "#$ -l h_rt=600\n#SBATCH --time=10"
    capped = cluster.submit("small", "RAM >= 100 && WALL >= 240", own_limit)
    site.job(capped, jobState="RUNNING")
    assert cluster.states() == {large: "running", plain: "waiting", capped: "running"}
    assert cluster.limits(capped) in (
        {"h_rt=600", "h_rss=100M", "mem_free=100M"},
        {"time=10:00", "mem=100M"},
    )
