"""An imported month of 2016, as plain rows that a test can add up by itself."""

import random
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from drmon_schemas.codec import encode
from drmon_schemas.history import HistoryBatch
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.topics import Channel, Kind, Sender, Topics
from tests.harness.daemon.past import past, past_end

HOUR, GIB = 3600, 2**30
#: Its clocks went forward on 27 March 2016.
ZONE = "Europe/Berlin"
FORMULA = '=HYPERLINK("x");+1'
#: No job ran on the first of these days of March. The import lacks the second.
QUIET_DAY, MISSING_DAY = 10, 20


class Row(NamedTuple):
    job_id: str
    owner: str
    name: str
    account: str | None
    project: str
    qos: str
    machines: dict[str, int]
    wait: int
    start: float
    length: int
    cause: str | None

    @property
    def slots(self):
        return sum(self.machines.values())

    @property
    def finish(self):
        return self.start + self.length


def march(day, hour=0):
    return datetime(2016, 3, day, hour, tzinfo=ZoneInfo(ZONE)).timestamp()


def _rows():
    """Five jobs a day, each within its day. Each has 2 GiB and 3 billing units for each slot."""
    dice = random.Random(15)
    for day in sorted(set(range(1, 32)) - {QUIET_DAY, MISSING_DAY}):
        for number in range(5):
            hosts = dice.sample(["n1", "n2", "n3"], dice.choice([1, 1, 2]))
            yield Row(
                job_id=str(100 * day + number),
                owner=dice.choice(["alice", "bob", "carol"]),
                name=dice.choice(["relax", "MARCH1", "größe"]),
                account=dice.choice(["physics", "physics", FORMULA, None]),
                project=dice.choice(["ice", "sun"]),
                qos=dice.choice(["normal", "normal", "high"]),
                machines={host: dice.choice([4, 8, 16]) for host in hosts},
                wait=60 * dice.choice([0, 1, 5, 30, 120, 600]),
                start=march(day, dice.randrange(12)),
                length=HOUR * dice.randint(1, 10),
                cause=dice.choice([None, None, None, "WALLCLOCK_LIMIT", "CANCELLED"]),
            )


ROWS = list(_rows())


def _past_job(row):
    booked = {"accounting_id": row.account, "project": row.project}
    facts = {
        "job_owner": row.owner,
        "job_name": row.name,
        "current": JobTemplate(drms_specific={"qos": row.qos}, **booked),
        "planned_memory": 2 * GIB * row.slots,
        "billing": 3 * row.slots,
    }
    outcome = {"submitted": row.start - row.wait, "cause": row.cause, "cpu": None}
    end = past_end(row.job_id, row.start, row.finish, row.machines, job=facts, **outcome)
    return past(end)


def import_rows(site):
    topic = Topics("default").of(Sender(Kind.SCHEDULER, "head"), Channel.HISTORY)
    batches = [
        HistoryBatch(request="1", covered=(march(1), march(MISSING_DAY))),
        HistoryBatch(
            request="2",
            jobs=list(map(_past_job, ROWS)),
            covered=(march(MISSING_DAY + 1), march(31) + 24 * HOUR),
        ),
    ]
    for batch in batches:
        site.publish(topic, encode(batch))
    site.job(ROWS[-1].job_id)
