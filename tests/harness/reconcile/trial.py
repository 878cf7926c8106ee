"""One run of the jobs on a lab, watched by drmon at its default settings."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from tests.harness.labs.workload import Home
from tests.harness.reconcile import programs, shapes
from tests.harness.reconcile.figures import Reconciliation
from tests.harness.reconcile.shapes import PATIENCE
from tests.harness.waiting import wait_for

LONG = os.environ.get("RECONCILE_RUN") == "long"
SEED = os.environ.get("RECONCILE_SEED", "1")
RECURRING = (shapes.steady, shapes.late_spike, shapes.shared_memory, shapes.spike_in_a_step)


def wait_slowly(condition, what):
    """`wait_for`, for a condition that costs too much to try ten times a second."""
    return wait_for(lambda: time.sleep(1) or condition(), what, PATIENCE)


def kind_of(suggestion):
    return suggestion["jobName"].partition("-")[0]


class Trial:
    def __init__(self, batch, site):
        self.batch, self.site, self.jobs, self._agents = batch, site, {}, {}
        self.home = Home(batch.lab, batch.user).path
        programs.build(self.home)
        #: With no cgroups, the peak of a Slurm step that ends between two samples is lost.
        self.loses_peaks = batch.system == "slurm" and not batch.has_cgroups
        #: The kinds of job for which the report must suggest a limit on memory.
        self.to_advise = RECURRING[:-1] if self.loses_peaks else RECURRING

    def run(self):
        """node2 has no agent until its first jobs have ended."""
        slurm = self.batch.system == "slurm"
        alone = [shapes.short, shapes.failing, shapes.signalled, shapes.short_steps]
        alone += [shapes.failing_step, shapes.early_spike, shapes.page_cache, shapes.ranks]
        alone += [shapes.cancelled, shapes.suspended, shapes.requeued]
        alone += [shapes.array, shapes.cancelled_array]
        alone += [shapes.out_of_time] if LONG or not slurm else []
        recurring = list(RECURRING)
        if self.batch.has_cgroups:
            alone.append(shapes.out_of_memory)
            recurring.append(shapes.step_out_of_memory)
        spread = [shapes.nodes, shapes.resized] if slurm else [shapes.nodes]
        unwatched = [shapes.short_steps, shapes.cancelled]
        if LONG:
            unwatched += [shapes.suspended, shapes.ranks, shapes.page_cache, shapes.late_spike]

        with ThreadPoolExecutor(64) as self._pool:
            early = self._start([shapes.midway], "early")
            self._finish(early + self._start([shapes.midway], "unwatched", "node2"))
            self.site.start_broker()
            self._start_agent("node1")
            self._start_polling()
            self.site.start_daemon()
            self._await_agent("node1")
            for job in self.jobs.values():
                job.release()
            unwatched_jobs = self._start(unwatched, "unwatched", "node2")
            watched = self._start(alone + recurring, "1")
            self._finish(unwatched_jobs)
            self._drain("node2")
            self._start_agent("node2")
            self._await_agent("node2")
            self._finish(watched + self._start(spread, "1"))
            for wave in "23" if LONG else "":
                self._drain()
                mixed = self._start(alone + spread, wave, "node2") + self._start(recurring, wave)
                self._finish(mixed)
            self._drain()
            self._repeat_unadvised()
            if LONG:
                self._run_unpolled([shapes.suspended, shapes.failing_step, shapes.array, *spread])
            self._await_accounting()

    def _repeat_unadvised(self):
        """Run again the kinds with no advice on memory.

        On a busy machine an agent can miss the end of one run, and drmon then rightly gives none
        for that name.
        """
        for suffix in ("again", "once-more"):
            wait_slowly(lambda: not self.site.get("jobs?endedWithin=0")["items"], "the last ends")
            suggestions = self.report()["suggestions"]
            advised = {kind_of(each) for each in suggestions if each["limits"]["memoryLimit"]}
            self._finish(
                self._start([k for k in self.to_advise if k.__name__ not in advised], suffix)
            )
            self._drain()

    def _run_unpolled(self, kinds):
        """Run jobs that no poll sees, so that only the accounting and the hosts report them."""
        self._agents.pop("scheduler").stop()
        self._finish(self._start(kinds, "unpolled"))
        self._drain()
        self.batch.forget_ended_jobs()
        self._start_polling()

    def _await_accounting(self):
        """Wait for the CPU time of a last job that no agent saw, which only the accounting has."""
        self._agents["node2"].stop()
        self._finish(self._start([shapes.brief], "unwatched", "node2"))
        path = f"jobs/{self.jobs['brief-unwatched'].ids[0]}"

        def accounted():
            job = self.site.get(path)
            return job["jobState"] == "DONE" and job["cpuTime"]

        wait_slowly(accounted, "drmon to read the accounting")

    def _arrays(self):
        """By name, the record of each array, once all have ended."""
        ids = {name: job.ids[0] for name, job in self.jobs.items() if job.tasks}
        records = {name: self.site.get(f"jobs/{job_id}") for name, job_id in ids.items()}
        assert all(each.get("array", {}).get("ended", True) for each in records.values()), records
        return records

    def reconcile(self):
        """Compare all that the API says now with the expected values."""
        accounting = wait_slowly(self.batch.accounting, "the accounting")
        logs = programs.read_logs(self.home)
        check = Reconciliation(self.jobs, accounting, logs, has_cgroups=self.batch.has_cgroups)
        listed = self.site.get_all("jobs")
        check.jobs(listed)
        check.events(self.site.get_all("events"))
        check.arrays(wait_slowly(self._arrays, "the arrays to end"))
        check.report(self.report(), listed)
        return check.verdicts

    def report(self):
        return self.site.get("report?by=name&limit=1000")

    def _start(self, kinds, suffix, host="node1"):
        started = []
        for kind in kinds:
            name = f"{kind.__name__}-{suffix}"
            site = self.site if "scheduler" in self._agents else None
            job = shapes.Job(name, self.batch, self.home, SEED, 2 if LONG else 1, host, site)
            self.jobs[name] = job
            started.append(self._pool.submit(kind, job))
        return started

    @staticmethod
    def _finish(started):
        for future in started:
            future.result()

    def _drain(self, host=None):
        wait_slowly(lambda: self.batch.is_empty(host), "the jobs to end")

    def _start_polling(self):
        self._agents["scheduler"] = self.site.start_service("scheduler", "agent", "scheduler")

    def _start_agent(self, host):
        # Linux shares CPUs out by session. Under systemd, too, an agent has a share to itself.
        self._agents[host] = self.site.start_service(
            host, "agent", "host", where=host, start_new_session=True
        )

    def _await_agent(self, host):
        def known():
            machine = self.site.get(f"machines/{host}")
            return machine["hasAgent"] and machine["knownToScheduler"]

        wait_for(known, f"drmon to know {host}", PATIENCE)

    def resubmit(self, suggestions):
        """Paste each suggestion below its script's own directives, and run it.

        Gives each run's accounting, and its programs' reports.
        """
        ids = []
        for suggestion in suggestions:
            script = self.jobs[suggestion["jobName"]].script
            header, body = script.read_text().split("\n\n", 1)
            script.write_text("\n".join([header, *suggestion["directives"], "", body]))
            ids.append(self.batch.submit_script(script))
        self._drain()

        def accounted():
            accounting = self.batch.accounting()
            return set(ids) <= accounting.keys() and accounting

        accounting, logs = wait_slowly(accounted, "the accounting"), programs.read_logs(self.home)
        return [(accounting[job_id].attempts[-1], logs[job_id][-1]) for job_id in ids]
