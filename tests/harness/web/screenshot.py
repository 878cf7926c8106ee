"""Makes the README's picture: `python -m tests.harness.web.screenshot docs/guide/web.png`."""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

from drmon_schemas.enums import JobState, ReservationState
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.reports import ended, running, shares, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.web.browser import chromium, watched_page

GIB = 2**30
#: Hosts, cores and queue.
FAMILIES = {
    "bigmem": (20, 96, "bigmem"),
    "gpu": (36, 48, "gpu"),
    "rack1-n": (96, 64, "batch"),
    "rack2-n": (96, 64, "batch"),
    "rack3-n": (96, 64, "long"),
    "test": (8, 32, "debug"),
}
OWNERS = ["amara", "bjorn", "chen", "dalia", "emeka", "farah", "goran", "hana"]
NAMES = ["wrf-alps", "lammps-melt", "blast-nr", "gromacs-md", "train-unet", "vasp-relax"]
SILENT = ["rack1-n71", "rack3-n17", "rack3-n18"]
DRAINED = ["gpu29", "rack2-n90", "rack2-n91"]
OVERLOADED, BROKEN = "rack2-n12", "rack3-n40"


def populate(site):
    dice, now = random.Random(6), time.time()
    records, tasks, loads, hardware, queues = [], {}, {}, {}, {}
    for family, (count, cores, queue) in FAMILIES.items():
        totals = queues.setdefault(queue, [0, 0])
        for number in range(1, count + 1):
            name = f"{family}{number:02}"
            hardware[name] = {"sockets": 2, "cores_per_socket": cores // 2}
            hardware[name] |= {"phys_memory": 4 * cores * GIB, "slots": cores}
            parts = 0 if name in DRAINED else dice.choice([0, 1, 2, 3, 4, 4, 5, 5, 5, 5, 5, 5, 5])
            parts = 5 if name == OVERLOADED else parts
            slots = cores * parts // 5
            listed = {"available": name not in DRAINED, "memory_allocated": 4 * slots * GIB}
            records.append(MachineChanged(MachineInfo(name=name, **listed, **hardware[name])))
            totals[:] = totals[0] + cores, totals[1] + slots
            loads[name] = slots * (1.6 if name == OVERLOADED else dice.uniform(0.75, 1.02))
            if slots:
                job_id, age = str(48000 + len(records)), dice.uniform(600, 40000)
                who = {"job_owner": dice.choices(OWNERS, range(16, 0, -2))[0]}
                facts = {"job_name": dice.choice(NAMES), "submission_time": now - age - 300, **who}
                records.append(running(job_id, now - age, {name: slots}, queue_name=queue, **facts))
                memory = int(slots * dice.uniform(0.5, 3.5) * GIB)
                tasks[name] = [
                    task(job_id, "master", name, now - age, loads[name] * age, memory=memory, **who)
                ]
    for name, (slots, used) in queues.items():
        records.append(QueueChanged(QueueInfo(name=name, slots=slots, slots_used=used)))
    course = ReservationInfo(
        reservation_id="course",
        reservation_state=ReservationState.RUNNING,
        reserved_machines=shares(**{f"rack1-n{n:02}": 64 for n in range(1, 13)}),
    )
    records.append(ReservationChanged(course))
    for number in range(49000, 49420):
        state = JobState.QUEUED_HELD if number % 15 == 0 else JobState.QUEUED
        facts = {"job_owner": dice.choice(OWNERS), "job_name": dice.choice(NAMES)}
        records.append(waiting(str(number), state, submission_time=now - 200, **facts))
    scheduler = Scheduler(site)
    scheduler.send(*records)
    for name, facts in hardware.items():
        host = Host(site, name)
        host.machine(**facts)
        own = tasks.get(name, ())
        used = 3 * GIB + sum(each.memory for each in own)
        host.sample(*own, loads={name: round(loads[name], 2)}, memory_used=used)
        if name in SILENT:
            host.status(online=False)
    now = time.time()
    times = {"submitted": now - 9, "start": now - 8, "finish": now - 6, "on": BROKEN}
    for number, owner in enumerate(OWNERS[:3] * 2, 50000):
        scheduler.send(ended(str(number), 1, job={"job_owner": owner}, **times))


def main(target):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        site.start_broker()
        site.start_daemon()
        populate(site)
        options = {"color_scheme": "dark", "viewport": {"width": 1400, "height": 1130}}
        with chromium() as browser, watched_page(browser, **options) as page:
            page.goto(site.url)
            page.get_by_text(f"without {len(SILENT)} hosts").first.wait_for()
            page.get_by_text("Suspect host").wait_for()
            page.screenshot(path=target)


if __name__ == "__main__":
    main(sys.argv[1])
