"""From release 0.1.0, with jobs in its history and one running, to the package and back."""

import re

from tests.harness.labs.vm import UNITS
from tests.harness.manual import blocks
from tests.harness.vm.jobs import Run, drain, submit
from tests.harness.vm.release import TOKEN, install_release
from tests.harness.waiting import wait_for

KEPT = "jobId jobUid jobName jobOwner jobState exitStatus submissionTime finishTime cpuTime"
PROGRAMS = f"for unit in {UNITS}; do ps -o args= -p $(systemctl show -P MainPID $unit); done"
PAGE = "admin/backup-and-upgrades"
# The page's "Going back", with its restore.
BACK = """
mv /etc/drmon/drmon.toml.old /etc/drmon/drmon.toml
rm /var/lib/drmon/daemon/store.sqlite*
install -o drmon -m 600 /var/backups/drmon-*.sqlite /var/lib/drmon/daemon/store.sqlite
ln -sfnT $(readlink /opt/link) /opt/drmon
{units}
systemctl daemon-reload
systemctl restart drmon-daemon
"""


def test_an_upgrade_keeps_the_history_and_watches_new_jobs(machine):
    def job(job_id):
        return machine.get(f"jobs/{job_id}", flags=TOKEN)

    def history(user, flags=""):
        items = machine.get("jobs", user, flags)["items"]
        return {
            j["jobId"]: {key: j[key] for key in KEPT.split()} for j in items if j["jobId"] in old
        }

    install_release(machine)
    waits = "work 20 2 0; until [[ -e /run/upgraded ]]; do sleep 2; done"
    spanning = submit(machine, "spanning", [], waits)
    old = {
        submit(machine, "done", [], "work 30 2 10"): "DONE",
        submit(machine, "failed", [], "exit 3", "bob"): "FAILED",
    }
    wait_for(lambda: {id: job(id)["jobState"] for id in old} == old, "the jobs to end", 300)
    # The copy of the token that the release's install page gives to users.
    token = f"-H 'Authorization: Bearer {machine.run('cat /etc/drmon/client.token').strip()}'"
    before, running = history("bob", token), job(spanning)
    assert running["jobState"] == "RUNNING" and max(j["cpuTime"] or 0 for j in before.values()) > 1
    store_id = machine.get("jobs", flags=TOKEN)["storeId"]
    assert machine.run(f"touch /run/before; {PROGRAMS}").count("/opt/drmon-") == 3

    machine.follow("Upgrading", page=PAGE)
    assert machine.run(PROGRAMS).count("/usr/lib/drmon/bin/python -I /usr/bin/drmon ") == 3
    assert machine.run(f"systemctl is-enabled {UNITS}").split() == ["enabled"] * 3
    assert machine.run("realpath /usr/local/bin/drmon") == "/usr/lib/drmon/bin/drmon\n"
    assert machine.run("find /opt/link/ -newer /run/before") == ""
    # The release's token and settings still work.
    assert wait_for(lambda: history("bob", token)) == before and len(before) == 2
    assert machine.get("jobs", flags=TOKEN)["storeId"] == store_id

    new = submit(machine, "new", [], "work 50 1 1")
    machine.run("touch /run/upgraded")
    machine.follow("From wheels to the package", page=PAGE)
    drain(machine)
    assert history("root") == before
    assert [entry["jobName"] for entry in history("bob", token).values()] == ["failed"]
    spanned, watched = Run(machine, spanning).info, Run(machine, new)
    assert (spanned["jobUid"], spanned["jobState"]) == (running["jobUid"], "DONE")
    assert spanned["cpuTime"] >= 2
    assert watched.info["peakMemory"] >= 0.98 * watched.held > 0
    assert "peakMemory" not in watched.info["floors"]
    assert not re.search(r"(?m)^  warn", machine.run("drmon doctor"))

    machine.run("apt remove --yes drmon")
    assert machine.run(f"! systemctl is-active {UNITS}").split() == ["inactive"] * 3
    machine.run(BACK.format(units=blocks("admin/install", "From wheels\n")[2]))
    assert wait_for(lambda: history("bob", token)) == before
