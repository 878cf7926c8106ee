"""The cluster's own books, from a stand-in for sacct that selects as slurmdbd does."""

import calendar
import time

import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.books import cluster, database
from drmon_agents.systems.slurm.parse.sacct import COLUMNS
from tests.harness.slurm.books import read, slot_time
from tests.harness.slurm.stand_in import DATABASE, StandIn, T, completion, line, recorded, row, step

DAY = 86400
NOW = T + 4000


class Database(StandIn):
    def __init__(self, uid=0):
        super().__init__(uid)
        self.config |= DATABASE | {"SelectTypeParameters": "CR_CORE_MEMORY"}
        self.shown["users=nobody"] = ""
        self.settings = "PrivateData = none\n"
        #: A query that would print more lines, or that spans more seconds, fails.
        self.most_lines = self.widest = 1e12
        self.records = []

    def add(self, job_id, state, start, end, *steps, **more):
        more = {"submit": start, "start": start, "End": end} | more
        lines = [line(job_id, state, **more), *steps]
        self.records.append([dict(zip(COLUMNS, x.split("|"), strict=True)) for x in lines])

    def _print(self, name, args, env):
        if name == "sacctmgr":
            return f"PrivateData = none\n\nSlurmDBD configuration:\n{self.settings}"
        if name == "sacct":
            self.sacct = list(self._select(dict(arg.partition("=")[::2] for arg in args)))
            if len(self.sacct) > self.most_lines:
                raise PollError("sacct gave no answer within 60 s")
        return super()._print(name, args, env)

    def _select(self, options):
        since, until = (
            calendar.timegm(time.strptime(options[key], "%Y-%m-%dT%H:%M:%S"))
            if key in options
            else t
            for key, t in (("--starttime", 0), ("--endtime", 4e9))
        )
        ids = set(options.get("--jobs", "").split(","))
        if "--state" in options and until - since > self.widest:
            raise PollError("sacct exited with status 1: Too wide of a date range in query")
        for job, *steps in self.records:
            if "--state" in options:
                wanted = since <= int(job["End"]) <= until and job["State"] != "RESIZING"
            else:
                named = ids & {job["JobIDRaw"], job["JobID"], job["JobID"].partition("_")[0]}
                wanted = named and int(job["End"]) >= since and int(job["Submit"]) < until
            if wanted:
                own = [] if "--allocations" in options else steps
                own = [each for each in own if int(each["End"]) >= since]
                cpu = sum(int(each["TotalCPU"][3:]) for each in own)
                yield from (
                    "|".join(x.values()) for x in (job | {"TotalCPU": f"00:{cpu:02}"}, *own)
                )

    async def read(self, days=30):
        return await read(cluster.ClusterBooks(self, self.uid), NOW - days * DAY, NOW)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(database, "SLICE_JOBS", 20)
    return Database()


@pytest.mark.parametrize(("most_lines", "widest"), [(1e9, 1e9), (45, 1e9), (1e9, DAY)])
async def test_each_job_comes_once_and_is_covered_only_then(site, most_lines, widest):
    # A quiet month, with a busy hour and a busy second.
    ends = [*range(NOW, NOW - 31 * DAY, -DAY // 2), *range(NOW - 9 * DAY, NOW - 9 * DAY + 3600, 30)]
    ends += [NOW - 3 * DAY - 5] * 30
    for job_id, end in enumerate(ends, 1):
        steps = (step(f"{job_id}.{n}", cpu="00:01", End=end) for n in ("batch", 0, 1))
        site.add(job_id, "COMPLETED", end - 100, end, *steps)
    site.most_lines, site.widest = most_lines, widest
    found = await site.read()
    assert found.error is None and found.covered == [(NOW - 30 * DAY, NOW)]
    seen = []
    for each in found.slices:
        seen += (job.records[-1].finish_time for job in each.jobs)
        assert len(each.jobs) <= 20
        if each.covered:
            assert sum(t >= each.covered[0] for t in seen) == sum(
                t >= each.covered[0] for t in ends
            )
    assert seen == sorted((end for end in ends if end >= NOW - 30 * DAY), reverse=True)
    assert {(end.cpu_time, end.floors) for end in found.ends()} == {(3, ())}
    assert len(found.records) == len(seen) and found.slices[-1].progress == 1
    assert sum(call.startswith("sacct ") for call in site.calls) < 3 * len(found.slices) < 400


async def test_steps_and_sizes_from_before_the_window(site):
    early = step("1.0", cpu="00:40", End=NOW - 5 * DAY)
    site.add(1, "FAILED", NOW - 6 * DAY, NOW - 9, early, step("1.batch", cpu="00:02", End=NOW - 9))
    for day, cpus, state in ((9, 8, "RESIZING"), (8, 4, "RESIZING"), (7, 2, "COMPLETED")):
        site.add(2, state, NOW - day * DAY, NOW - (day - 1) * DAY, AllocCPUS=cpus)
    found = await site.read()
    assert found.ends(1)[0].cpu_time == 42
    assert list(map(slot_time, found.ends(2))) == [14 * DAY]


async def test_a_job_with_too_many_steps_has_no_cpu_time(site):
    site.add(1, "COMPLETED", T, NOW, *(step(f"1.{n}", cpu="00:01", End=NOW) for n in range(9)))
    site.most_lines = 5
    assert [end.cpu_time for end in (await site.read()).ends()] == [None]


async def test_a_preemption_is_final_unless_the_job_went_on(site):
    for job_id in (1, 2, 3):
        site.add(job_id, "PREEMPTED", NOW - 9 * DAY, NOW - 8 * DAY)
    site.add(2, "COMPLETED", NOW - 99, NOW, submit=NOW - 8 * DAY + 5)
    site.rows = [row(3, restarts=1)]
    found = await site.read()
    assert [[end.end.final for end in found.ends(n)] for n in (1, 2, 3)] == [
        [True],
        [True, False],
        [False],
    ]


async def test_tasks_with_no_record_were_cancelled_unless_they_are_queued(site):
    typed = {"SubmitLine": "sbatch --array=1-6 a.sh", "submit": NOW - 9 * DAY}
    never = {"nodes": "None assigned", **typed}
    site.add(11, "COMPLETED", NOW - 9 * DAY, NOW - 8 * DAY, spelled="10_1", **typed)
    site.add(10, "CANCELLED by 7", NOW, NOW, spelled="10_[1,3-6]", **never)
    for array in (20, 30):
        site.add(array, "COMPLETED", T, NOW, spelled=f"{array}_6", **typed)
    site.rows = [row(31, array_job_id=30, array_tasks=2)]
    assert (await site.read()).cancelled == {"10": "2-6", "20": "1-5"}


async def test_private_data_in_the_database_covers_nothing():
    site = Database(uid=65534)
    site.add(1, "COMPLETED", T, NOW)
    assert (await site.read()).covered
    site.settings = "PrivateData = jobs\n"
    found = await site.read()
    assert found.ends() and not found.covered and "PrivateData hides jobs" in found.remarks


async def test_purged_time_is_not_covered(site):
    site.settings += "PurgeJobAfter = 10 days*\n"
    found = await site.read()
    assert found.covered == [(pytest.approx(time.time() - 10 * DAY, abs=600), NOW)]
    assert "PurgeJobAfter" in found.remarks


async def test_a_database_that_trails_the_controller_covers_nothing(site, monkeypatch):
    monkeypatch.setattr(cluster, "FLUSH_WAITS", (0,))
    site.add(1, "COMPLETED", T, NOW)
    site.backlog = 5000
    found = await site.read()
    assert found.ends() and not found.covered and "DBD Agent queue" in found.error


async def test_other_failures_are_not_retried(site):
    site.failing = {"sacct"}
    assert "sacct exited with status 1" in (await site.read()).error
    assert sum(call.startswith("sacct ") for call in site.calls) == 1


def with_jobcomp(path):
    site = StandIn()
    site.config |= {"JobCompType": "jobcomp/filetxt", "JobCompLoc": path}
    return cluster.ClusterBooks(site, 0)


async def test_the_recorded_jobcomp_file(tmp_path):
    (path := tmp_path / "log").write_text(recorded("states/jobcomp.txt"))
    found = await read(with_jobcomp(path))
    assert len([record for record in found.records if record.job]) == 30
    assert "no CPU time" in found.remarks


async def test_a_jobcomp_file_covers_from_its_first_record_unless_it_is_damaged(tmp_path):
    records = [
        completion(1, submit=T - 3 * DAY, start=T - 3 * DAY),
        completion(2, "PENDING"),
        completion(2, submit=T + 31, start=T + 40),
    ]
    (path := tmp_path / "log").write_text("".join(records) + completion(3)[:50])
    assert (await read(with_jobcomp(path), 0, NOW)).covered == [(T - 3 * DAY + 20, NOW)]
    found = await read(with_jobcomp(path), T, NOW)
    assert [(end.job_id, end.end.final) for end in found.ends()] == [("2", False), ("2", True)]
    path.write_text("".join(records) + completion(3)[:50] + completion(4))
    found = await read(with_jobcomp(path), T, NOW)
    assert not found.covered and "left out: 1" in found.remarks


async def test_a_remainder_that_the_jobcomp_file_shows_as_a_plain_job(tmp_path):
    waiting = completion(3, "CANCELLED").replace("NodeList=node1", "NodeList=(null)")
    task = completion(4, "CANCELLED").replace(" Derived", " ArrayJobId=3 ArrayTaskId=1 Derived")
    (path := tmp_path / "log").write_text(waiting + task)
    records = (await read(with_jobcomp(path))).records
    assert [(r.job.array_job_id, r.job.array_remainder) for r in records] == [
        ("3", True),
        ("3", False),
    ]


async def test_no_books(tmp_path):
    assert "JobCompType" in (await read(cluster.ClusterBooks(StandIn(), 0))).error
    assert "cannot read" in (await read(with_jobcomp(tmp_path / "missing"))).error
