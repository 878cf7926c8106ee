"""An array's page in headless Chromium."""

from drmon_schemas.reports import TasksCancelled
from tests.harness.arrays import remainder, task_end, task_runs
from tests.harness.senders import Scheduler
from tests.harness.web.page import card, stat


def test_an_arrays_id_shows_the_whole_array(site, page, expect):
    site.start_broker()
    site.start_daemon()
    scheduler = Scheduler(site)
    scheduler.send(
        remainder("1-12", of="1-12"),
        *(task_end(n, int(n in (2, 5, 6)), str(7 + n)) for n in range(1, 10)),
        TasksCancelled(array_job_id="7", task_ids="10-11"),
        task_runs(12, "7"),
    )
    site.job("7_12")
    page.goto(f"{site.url}/#/jobs/7")
    expect(page.locator(".title .state")).to_have_text("Running")
    scheduler.send(task_end(12, 0, "7"))
    expect(page.locator(".title .state")).to_have_text("Failed")
    for label, count in {"Tasks": 12, "Done": 7, "Failed": 3, "Never started": 2}.items():
        expect(stat(page, label)).to_contain_text(f"{label}{count}")
    expect(card(page, "Array").locator("code")).to_contain_text(["2,5-6", "10-11"])

    page.get_by_role("link", name="list them").click()
    page.get_by_role("link", name="7_12").click()
    expect(page.locator(".title .state")).to_have_text("Done")
