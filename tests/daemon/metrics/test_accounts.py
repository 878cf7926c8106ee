"""Totals by account and project."""

from drmon_daemon.state import accounts
from drmon_schemas.enums import Scope
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.jobs import JobTemplate
from tests.harness.daemon.scraping import scrape
from tests.harness.reports import T0, ended, running, waiting
from tests.harness.senders import Scheduler


def charged_to(account, project=None):
    return {"current": JobTemplate(accounting_id=account, project=project)}


def test_the_totals_outlive_a_crash(site):
    site.start_broker()
    daemon, grant = site.start_daemon(), charged_to('a"b', "p")
    Scheduler(site).send(
        running("1", on={"node1": 4}, billing=6, allocated_gpus=[GpuClaim("node1", "0")], **grant),
        ended("1", start=T0 + 10, finish=T0 + 110, cpu=250, scope=Scope.ATTEMPT),
        running("2", on={"node1": 3}, **grant),
        waiting("3", **charged_to("before")),
        waiting("3", **charged_to("after")),
    )
    site.job("3")
    daemon.kill()
    site.start_daemon()
    found = {key[14:]: n for key, n in scrape(site).items() if n and "drmon_account_" in key}
    own = 'account="a\\"b",project="p"'
    assert found == {
        f'jobs{{{own},state="RUNNING"}}': 1,
        'jobs{account="after",project="",state="QUEUED"}': 1,
        f"slots_used{{{own}}}": 3,
        f"cpu_seconds_total{{{own}}}": 250,
        f"slot_seconds_total{{{own}}}": 400,
        f"gpu_seconds_total{{{own}}}": 100,
        f"billing_seconds_total{{{own}}}": 600,
        f'jobs_ended_total{{{own},state="DONE"}}': 1,
    }


def test_accounts_past_the_limit_share_a_name(bench, monkeypatch):
    monkeypatch.setattr(accounts, "MAX_ACCOUNTS", 2)
    for number, account in enumerate("abcda"):
        bench.send(ended(str(number), job=charged_to(account)))
        bench.commit()
    found = {totals.account: totals.done for totals in bench.cluster.accounts.values()}
    assert found == {"a": 2, "b": 1, "(other)": 2}
