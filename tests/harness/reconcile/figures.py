"""Compares each figure of the API with its expected value."""

import itertools
from collections import defaultdict

from tests.harness.reconcile import programs, truth
from tests.harness.reconcile.truth import NOTHING, TICK, Expected, total
from tests.harness.reconcile.verdicts import Verdicts

ENDED = ("DONE", "FAILED", "UNDETERMINED")


def _state(record):
    return "DONE" if record.state == "COMPLETED" else "FAILED"


def _task_numbers(text):
    numbers = set()
    for part in filter(None, text.split(",")):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        numbers.update(range(int(first), int(last or first) + 1, int(step or 1)))
    return numbers


class Reconciliation:
    """`scripts` are the submitted jobs by name; `accounting` and `logs` are by job id."""

    def __init__(self, scripts, accounting, logs, *, has_cgroups):
        assert accounting.keys() == logs.keys(), "the accounting lacks a job that ran"
        self.scripts, self.accounting, self.verdicts = scripts, accounting, Verdicts()
        self.has_cgroups = has_cgroups
        self.attempts = {
            job_id: truth.attempts(logs[job_id], entry, scripts[entry.name].acts)
            for job_id, entry in accounting.items()
        }

    def _where(self, job_id):
        return f"job {job_id} ({self.accounting[job_id].name})"

    def jobs(self, listed):
        found = {job["jobId"]: job for job in listed if not job["arrayRemainder"]}
        assert self.accounting.keys() <= found.keys(), "drmon lacks a job that ran"
        for job_id in self.accounting:
            job, where = found[job_id], self._where(job_id)
            assert job["jobState"] in ENDED, f"{where} is {job['jobState']}"
            self._life(job, where)
            self._totals(self.verdicts, job, where)
            self._attempts(job, where)
            self._steps(job, where)

    def events(self, events):
        """Totals must be correct in the event of a job's end, before any later record arrives."""
        early = Verdicts()
        for event in events:
            job = event["job"]
            if (
                job["jobState"] in ENDED
                and job["jobId"] in self.accounting
                and not job["arrayRemainder"]
            ):
                self._totals(early, job, f"event {event['sequence']}, {self._where(job['jobId'])}")
        self.verdicts.wrong += early.wrong

    def _life(self, job, where):
        check, attempts = self.verdicts, self.attempts[job["jobId"]]
        last = attempts[-1]
        end = last.sizes[-1]
        check.fact("job state", where, job["jobState"], _state(end))
        if end.state in ("COMPLETED", "FAILED"):
            check.fact("job exitStatus", where, job["exitStatus"], end.exit_status)
        check.fact("job slots", where, job["slots"], end.slots)
        check.instant("job times", where, job["submissionTime"], attempts[0].submitted)
        check.instant("job times", where, job["startTime"], last.start)
        check.instant("job times", where, job["finishTime"], last.finish)
        check.total("job", where, job, "wallclockTime", total(each.length for each in attempts))
        check.total("job", where, job, "slotTime", total(each.slot_time for each in attempts))
        suspended = total(each.suspended_time for each in attempts)
        check.total("job", where, job, "suspendedTime", suspended)

    def _totals(self, check, job, where):
        attempts = self.attempts[job["jobId"]]
        runs = [run for each in attempts for run in each.runs]
        accounted = total(each.accounted_cpu_time for each in attempts)
        check.total(
            "job", where, job, "cpuTime", total(each.cpu_time for each in attempts), accounted
        )
        peak = max((each.peak_memory for each in attempts), key=lambda expected: expected.value)
        check.total("job", where, job, "peakMemory", peak)
        check.total("job", where, job, "readBytes", truth.io_bytes(runs, "read"))
        check.total("job", where, job, "writtenBytes", truth.io_bytes(runs, "written"))
        self._kills(check, "job", where, job, programs.killed_while_growing(runs))

        last, given = attempts[-1], job["efficiency"] or {}
        asked = last.sizes[-1]
        check.total("efficiency", where, given, "cpu", last.cpu_time / last.working_slot_time)
        used = last.time_against_limit / Expected.near(asked.time_limit)
        check.total("efficiency", where, given, "wallclock", used)
        # A resized job has several allocations, so its memory efficiency has no one correct value.
        if asked.memory and len(last.sizes) == 1:
            used = last.peak_memory / Expected.near(asked.memory)
            check.total("efficiency", where, given, "memory", used)

    def _attempts(self, job, where):
        check, attempts = self.verdicts, self.attempts[job["jobId"]]
        check.fact("attempt count", where, len(job["attempts"]), len(attempts))
        for given, expected in zip(job["attempts"], attempts, strict=False):
            place = f"{where}, attempt {given['attempt']}"
            check.total(
                "attempt", place, given, "cpuTime", expected.cpu_time, expected.accounted_cpu_time
            )
            check.instant("attempt times", place, given["startTime"], expected.start)
            check.instant("attempt times", place, given["finishTime"], expected.finish)
            self._stretches(given.get("stretches", []), expected, place)

    def _stretches(self, stretches, expected, where):
        """Stretches are grouped by size, since a suspension may be known only as a sum."""
        check = self.verdicts
        sizes = [list(same) for _, same in itertools.groupby(stretches, lambda s: s["slots"])]
        slots = [same[0]["slots"] for same in sizes] or None
        check.fact("stretch slots", where, slots, [size.slots for size in expected.sizes])
        for same, size, length in zip(sizes, expected.sizes, expected.lengths, strict=False):
            hosts = sorted(share["machineName"] for share in same[0]["machines"])
            check.fact("stretch machines", where, hosts or None, size.hosts)
            held = sum(each["finish"] - each["start"] for each in same)
            check.figure("stretch length", where, held, length)
            suspended = sum(each["suspendedTime"] for each in same)
            check.figure("stretch suspendedTime", where, suspended, expected.suspended_time)

    def _steps(self, job, where):
        check, attempts = self.verdicts, self.attempts[job["jobId"]]
        if not attempts[-1].steps:
            return
        steps = {(step["attempt"], step["stepId"]): step for step in job.get("steps", [])}
        accounted = {(n, name) for n, each in enumerate(attempts, 1) for name in each.steps}
        check.fact("step list", where, sorted(steps) or None, sorted(accounted))
        for number, name in sorted(accounted & steps.keys()):
            attempt = attempts[number - 1]
            runs = [run for run in attempt.runs if run[0]["step"] == name]
            place = f"{where}, step {name} of attempt {number}"
            self._step(steps[number, name], attempt.steps[name], runs, place)
        # Whatever the script returned, a step that failed by itself shows on its job.
        failed = {step["stepId"] for step in job.get("failedSteps", [])}
        for name, record in attempts[-1].steps.items():
            if name != "batch" and record.state in ("FAILED", "OUT_OF_MEMORY"):
                check.fact("job failedSteps", f"{where}, step {name}", name in failed, True)

    def _step(self, step, record, runs, where):
        check, killed = self.verdicts, programs.killed_while_growing(runs)
        check.fact("step name", where, step["name"], record.name)
        check.fact("step machines", where, sorted(step["machines"]) or None, record.hosts)
        check.fact("step taskCount", where, step["taskCount"], record.tasks)
        # The accounting never gets the end of a step that outlives a change of size.
        open_ended = record.state == "RESIZING"
        check.fact("step state", where, step["state"], "DONE" if open_ended else _state(record))
        if record.state in ("COMPLETED", "FAILED"):
            check.fact("step exitStatus", where, step["exitStatus"], record.exit_status)
        if killed:
            check.fact("step cause", where, step["cause"], "MEMORY_LIMIT")
        first, last = programs.first_time(runs), programs.last_time(runs)
        check.instant("step times", where, step["startTime"], Expected.between(record.start, first))
        finish = Expected.between((last if open_ended else record.end) + TICK, last)
        check.instant("step times", where, step["finishTime"], finish)
        accounted = truth.accounted_cpu_time([record], runs)
        check.total("step", where, step, "cpuTime", truth.cpu_time(runs), accounted)
        tasks = [runs] if record.tasks == 1 else [[run] for run in runs]
        largest = truth.peak_memory(max(tasks, key=programs.peak))
        check.total("step", where, step, "peakMemory", largest)
        self._kills(check, "step", where, step, killed)

    def _kills(self, check, kind, where, record, count):
        """Only a cgroup counts OOM kills, so without cgroups a null is not held against drmon."""
        if self.has_cgroups or record["oomKills"] is not None:
            check.total(kind, where, record, "oomKills", Expected.near(count))

    def arrays(self, records):
        """`records` has the API's answer for each array's id."""
        check = self.verdicts
        for name, record in records.items():
            size, array = self.scripts[name].tasks, record.get("array") or {}
            ran = {
                entry.task: _state(entry.attempts[-1].sizes[-1])
                for entry in self.accounting.values()
                if entry.name == name
            }
            failed = {task for task, state in ran.items() if state == "FAILED"}
            never = set(range(1, size + 1)) - ran.keys()
            assert failed and never, f"{name} did not go as planned"
            check.fact("array state", name, record["jobState"], "FAILED")
            check.fact("array state", name, array.get("state"), "FAILED")
            check.fact("array state", name, array.get("ended"), True)
            partly = "size" in array.get("floors", ())
            check.count("array size", name, array.get("size"), size, floor=partly)
            # Where the size is a floor, the counts cover only the tasks that drmon knows.
            counts = array.get("counts", {})
            for given, expected in (
                (counts.get("DONE", 0) if array else None, len(ran) - len(failed)),
                (counts.get("FAILED", 0) if array else None, len(failed)),
                (array.get("neverStartedCount"), len(never)),
            ):
                check.count("array counts", name, given, expected, floor=partly)
            for key, numbers in (("failedTaskIds", failed), ("neverStartedTaskIds", never)):
                given = None if array.get(key) is None else _task_numbers(array[key])
                check.count("array task ids", name, given, numbers, floor=partly)

    def report(self, report, listed):
        """Checks a report by job name.

        Waste leaves out use that is not exact, and is then a floor.
        """
        by_name = defaultdict(list)
        for job in listed:
            if job["jobId"] in self.accounting and not job["arrayRemainder"]:
                by_name[job["jobName"]].append(job)
        groups = {group["key"]: group for group in report["items"]}
        self.verdicts.fact("report jobs", "the report", sorted(groups), sorted(by_name))
        for name in by_name.keys() & groups.keys():
            self._group(groups[name], by_name[name], f"the report for {name}")
        self._group(report["total"], list(itertools.chain(*by_name.values())), "the report's total")

    def _group(self, group, jobs, where):
        check = self.verdicts
        attempts = [each for job in jobs for each in self.attempts[job["jobId"]]]
        floors = set(group.get("floors", ()))
        if group["unmeasuredSlotTime"]:
            floors.add("idleSlotTime")
        if any(job["peakMemory"] is None or "peakMemory" in job.get("floors", ()) for job in jobs):
            floors.add("unusedMemoryTime")
        group = group | {"floors": floors}
        cpu_time = total(each.cpu_time for each in attempts)
        check.fact("report jobs", where, group["jobs"], len(jobs))
        check.total("report", where, group, "slotTime", total(each.slot_time for each in attempts))
        check.total("report", where, group, "cpuTime", cpu_time)
        idle = total(each.working_slot_time for each in attempts) - cpu_time
        check.total("report", where, group, "idleSlotTime", idle)
        memory = time = NOTHING
        for each in attempts:
            asked = each.sizes[-1]
            left = Expected.near(asked.time_limit) - each.time_against_limit
            time += left.or_nothing() * Expected.near(asked.slots)
            memory += each.unused_memory_time
        check.total("report", where, group, "unusedWallclockTime", time)
        if any(each.sizes[-1].memory for each in attempts) or group["unusedMemoryTime"]:
            check.total("report", where, group, "unusedMemoryTime", memory)
