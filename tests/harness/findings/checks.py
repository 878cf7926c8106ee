"""The tests that each lab's class inherits. Their jobs run side by side, on one lab."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor, wait

from tests.harness.findings import ends, healthy, risks, waste

LONG = os.environ.get("FINDINGS_RUN") == "long"
SEED = os.environ.get("FINDINGS_SEED", "1")

#: What both batch systems can show.
FAULTS = (
    *(ends.time_limit, ends.out_of_memory, ends.cancelled_by_root, ends.cancelled_by_its_owner),
    *(ends.start_failed, ends.segfault, ends.killed_from_outside, ends.nonzero_exit),
    *(ends.tasks_failed, ends.node_failure, risks.stalled, waste.slower_than_usual, waste.io_wait),
    *(waste.noisy_neighbour, waste.one_host, waste.one_thread, waste.idle_cpus),
    *(waste.unused_memory, waste.unused_time),
)
ON_NODE2 = (ends.rank_out_of_memory, ends.rank_segfault, waste.noisy_neighbour, waste.one_host)
#: These take node2 from other jobs, so they come after them, in this order.
LAST = (ends.preempted, ends.node_failure)


class Trial:
    """Starts the jobs of the chosen tests, each of which then waits for its own."""

    def __init__(self, stage, faults, tests):
        self.stage, self._pools = stage, []
        pool = self._pool(len(faults) + 1)
        self.faults = {fault: pool.submit(fault, stage) for fault in faults if fault not in LAST}
        self.leaks = self._risks(risks.leak, 2) if Checks.test_leaks in tests else []
        self.stops = (
            self._risks(risks.stopped_rank, 1) if Checks.test_stopped_ranks in tests else []
        )
        # A healthy job beside the noisy neighbour would rightly be told of it.
        hosts = ["node1"] if faults else ["node1", "node2"]
        self.healthy = self._healthy(hosts) if Checks.test_healthy_jobs in tests else []
        earlier = [run for fault, run in self.faults.items() if fault in ON_NODE2]
        pool = self._pool(1)
        pool.submit(wait, [*earlier, *self.leaks, *self.stops])
        self.faults |= {fault: pool.submit(fault, stage) for fault in LAST if fault in faults}

    def close(self):
        self.stage.close()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)

    def _pool(self, width):
        self._pools.append(ThreadPoolExecutor(width))
        return self._pools[-1]

    def _seeded(self, *names):
        return random.Random(f"{SEED} {self.stage.batch.system} {names}")

    def _risks(self, stage_one, width):
        """Every other one runs under Open MPI."""
        pool, name = self._pool(width if LONG else 2), stage_one.__name__
        return [
            pool.submit(stage_one, self.stage, self._seeded(name, number), bool(number % 2), LONG)
            for number in range(10 if LONG else 2)
        ]

    def _healthy(self, hosts):
        runs = []
        for kinds, count, width in (
            (healthy.LIGHT, 104, 15) if LONG else (healthy.LIGHT, 7, 7),
            (healthy.HEAVY, 7, 1) if LONG else (healthy.HEAVY, 0, 1),
        ):
            pool = self._pool(width)
            for number, kind in zip(range(count), itertools.cycle(kinds)):
                rng = self._seeded(kind.__name__, number)
                runs.append(pool.submit(healthy.run, self.stage, kind, rng, hosts))
        return runs


def _mostly_caught(runs):
    outcomes = [run.result() for run in runs]
    for outcome in outcomes:
        print("caught" if outcome.caught else "MISSED", outcome.story)
    assert sum(outcome.caught for outcome in outcomes) >= 0.9 * len(outcomes), outcomes


class Checks:
    def test_the_first_finding(self, trial, fault):
        trial.faults[fault].result()

    def test_leaks(self, trial):
        _mostly_caught(trial.leaks)

    def test_stopped_ranks(self, trial):
        _mostly_caught(trial.stops)

    def test_healthy_jobs(self, trial):
        jobs, site = [run.result() for run in trial.healthy], trial.stage.site
        events = list(filter(None, trial.stage.topic.messages()))
        false, unjudged, count = [], 0, 0
        for job in jobs:
            tasks = site.get(f"jobs?arrayJobId={job.id}")["items"] if job.asked.tasks else []
            parts = [each for each in tasks if not each["arrayRemainder"]] or [job.info()]
            assert {each["jobState"] for each in parts} == {"DONE"}, (job, job.findings())
            count += len(parts)
            for job_id in {job.id, *(each["jobId"] for each in parts)}:
                at_end = site.get(f"jobs/{job_id}/findings")
                unjudged += bool(at_end["unjudged"])
                for told in (*(event for event in events if event["jobId"] == job_id), at_end):
                    false += [
                        f"{each['kind']}: {each['summary']} {job}" for each in told["findings"]
                    ]
        print(f"{count} healthy jobs and tasks, of which {unjudged} were not judged in full")
        assert not false, "\n".join(false)
