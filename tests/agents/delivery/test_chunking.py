"""A sample that is too large is split between tasks, and each keeps its parts."""

import itertools

from drmon_agents.delivery import chunking
from drmon_schemas.codec import decode_sample
from drmon_schemas.delivery import Sample
from tests.harness.reports import T0, task


def test_parts_go_with_their_task_and_never_cost_it_its_place(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_SAMPLE_ITEMS", 3)
    counts = {"1": 2, "2": 3, "3": 4}
    parts = [
        task(job_id, f"master/mpi.{rank}", part_of="master", rank=rank)
        for job_id, count in counts.items()
        for rank in range(count)
    ]
    tasks = list(map(task, counts))
    whole = Sample(stream="s", sequence=0, time=T0, interval=10, tasks=tasks, parts=parts)
    sent = map(decode_sample, chunking.sample_payloads(whole, itertools.count()))
    assert [([t.job_id for t in s.tasks], [p.job_id for p in s.parts]) for s in sent] == [
        (["1"], ["1"] * 2),
        (["2"], ["2"] * 3),
        (["3"], []),
    ]
