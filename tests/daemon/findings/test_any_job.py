"""Any reports at all can be judged, and a failed job always has a reason."""

import os
import random

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import Past
from drmon_schemas.codec import decode, encode
from drmon_schemas.enums import JobState, Scope, SubState
from drmon_schemas.findings import Findings
from drmon_schemas.reports import AttemptEnd, JobGone, StepFacts
from tests.harness.daemon.bench import host
from tests.harness.daemon.random_cluster import RandomCluster
from tests.harness.reports import ended, line, task_ended, waiting

ROUNDS = int(os.environ.get("DRMON_FUZZ_ROUNDS", "40"))
CAUSES = [None] * 20 + [*SubState][12:-1]


def mishap(cluster):
    """One random end of a task, a step or an attempt, or a hold."""
    dice, bench = cluster.dice, cluster.bench
    job_id = dice.choice("123")
    name, on = dice.choice(list(cluster.places[job_id].items()))
    times = {"start": cluster.dispatched[job_id] + 1, "finish": bench.now}
    how = {
        "exit_status": dice.choice([None, 0, 1, 127, 137, 139]),
        "terminating_signal": dice.choice([None, None, None, "SIGKILL", "SIGSEGV", "SIG40"]),
    }
    match dice.randrange(6):
        case 0 | 1:
            step, _, rank = name.replace("master", "batch").partition(".")
            more = {"step_id": dice.choice([step, None]), "rank": int(rank) if rank else None}
            more |= {
                "oom_kills": dice.choice([None, 0, 0, 1]),
                "memory_limit": dice.randrange(3000),
            }
            bench.send(task_ended(job_id, name, on, **times, **how, **more), sender=host(on))
        case 2:
            step = StepFacts(**how, cause=dice.choice(CAUSES), own_memory=dice.random() < 0.2)
            bench.send(line(job_id, dice.choice("01"), scope=Scope.STEP, step=step, **times))
        case 3 | 4:
            record = ended(job_id, on=dice.choice([on, None]), **times)
            record.end = AttemptEnd(final=dice.random() < 0.8, cause=dice.choice(CAUSES), **how)
            bench.send(record)
        case 5:
            held = waiting(job_id, JobState.QUEUED_HELD, job_sub_state=dice.choice([*SubState]))
            bench.send(dice.choice([held, JobGone(job_id=job_id, cause=dice.choice(CAUSES))]))


def test_random_jobs():
    kinds = set()
    for seed in range(ROUNDS):
        cluster = RandomCluster(seed)
        bench = cluster.bench
        for _ in range(random.Random(seed).randint(4, 14)):
            cluster.step()
            mishap(cluster)
            for job in filter(lambda job: job.state, bench.cluster.jobs.values()):
                found = judge(Evidence(bench.cluster, job, bench.now, Past(), lambda other: True))
                failures = [each for each in found.findings if each.severity == "FAILURE"]
                assert failures or job.state is not JobState.FAILED, seed
                for each in decode(encode(found), Findings).findings:
                    text = f"{each.summary} {each.advice}"
                    assert each.summary.endswith(".") and each.advice.endswith("."), (seed, text)
                    assert "None" not in text and "  " not in text and " ." not in text, (
                        seed,
                        text,
                    )
                kinds.update(each.kind for each in failures)
    assert len(kinds) >= 8
