"""A random job's true history, and the messages that its agents would send."""

import math
from collections import defaultdict

from drmon_schemas.enums import Scope, SubState
from drmon_schemas.reports import JobGone
from tests.harness.daemon.bench import SCHEDULER, host
from tests.harness.reports import T0, ended, line, running, task, task_ended, waiting

HOSTS = ("node1", "node2", "node3")


class World:
    """One job's true history, and what each agent would send of it."""

    def __init__(self, rng):
        self.rng = rng
        self.records, self.samples = defaultdict(list), []
        self.cpu_time, self.status = 0, rng.choice([0, 3])
        self.attempts = rng.choice([1, 1, 2, 3])
        self.summary = rng.random() < 0.3
        self.watched = [name for name in HOSTS if rng.random() < 0.8]
        self.flush_delay = rng.choice([0, 1, 15])
        self.spans = []
        time = T0
        for number in range(self.attempts):
            time = self._attempt(number, time)
        self._polls(time)

    def _attempt(self, number, submitted):
        rng, last = self.rng, number == self.attempts - 1
        dispatched = submitted + rng.choice([1, 2, 30])
        hosts = rng.sample(HOSTS, rng.choice([1, 1, 2]))
        finish = dispatched + 2 + rng.choice([0.2, 5, 40])
        self.spans.append((submitted, dispatched, finish, hosts))
        slaves = [(f"{n}.{name}", name) for name in hosts for n in range(1, rng.randint(1, 3))]
        parallel = bool(slaves) or len(hosts) > 1
        used = {}
        for task_id, name in [("master", hosts[0]), *slaves]:
            start = dispatched + (rng.random() if task_id == "master" else 1 + rng.random())
            used[task_id] = cpu = rng.randint(1, 100)
            if name in self.watched:
                self._watch(task_id, name, start, finish, cpu)
            if task_id != "master" and not self.summary:
                record = line("1", task_id, name, math.floor(start), math.floor(finish), cpu)
                self.records[SCHEDULER].append((finish + self.flush_delay, record))
        self.cpu_time += sum(used.values())
        record = ended(
            status=self.status if last else 99,
            cause=None if last else SubState.RESCHEDULED,
            final=last,
            submitted=submitted,
            on=hosts[0],
            start=dispatched + rng.choice([0, 1]),
            finish=math.floor(finish),
            cpu=sum(used.values()) if self.summary else used["master"],
            scope=Scope.TASK_OR_ATTEMPT if parallel else Scope.TASK,
        )
        self.records[SCHEDULER].append((finish + self.flush_delay + 0.01, record))
        return math.ceil(finish)

    def _watch(self, task_id, name, start, finish, cpu):
        times = [
            start + (finish - start) * self.rng.random() for _ in range(self.rng.randint(0, 3))
        ]
        for time in times:
            share = cpu * 0.99 * (time - start) / (finish - start)
            self.samples.append((time, name, task("1", task_id, name, start, share, memory=10)))
        if times:
            record = task_ended("1", task_id, name, start, cpu * 0.99, finish=finish + 0.5)
            self.records[host(name)].append((finish + 0.5, record))

    def _polls(self, end):
        interval, shown = self.rng.choice([1, 10, 60]), None
        time = T0 + self.rng.random() * interval
        while time < end + 2 * interval:
            now_shown = None
            for number, (submitted, dispatched, finish, hosts) in enumerate(self.spans):
                flags = {"submission_time": submitted, "restarted": number > 0}
                if dispatched <= time < finish:
                    now_shown = running(at=dispatched, on=dict.fromkeys(hosts, 2), **flags)
                elif time < dispatched:
                    now_shown = waiting(**flags)
                if now_shown:
                    break
            if now_shown != shown:
                # A poll takes time, so it can be overtaken by an accounting record.
                self.records[SCHEDULER].append((time + 0.9, now_shown or JobGone(job_id="1")))
            shown, time = now_shown, time + interval

    def deliveries(self, rng):
        """Each message with its arrival: senders lag, samples get lost, and both get repeated."""
        messages = []
        for sender, records in self.records.items():
            lag, arrival = rng.choice([0, 0, 3, 100]), 0
            for number, (time, record) in enumerate(sorted(records, key=lambda r: r[0]), 1):
                arrival = max(arrival + 0.001, time + lag * rng.random())
                for late in (0, rng.random() * 50)[: rng.randint(1, 2)]:
                    messages.append((arrival + late, sender, number, record))
        for number, (time, name, usage) in enumerate(sorted(self.samples, key=lambda s: s[0])):
            for _ in range(rng.randint(0, 2)):
                messages.append((time + 4 * rng.random(), host(name), number, usage))
        return sorted(messages, key=lambda message: message[0])

    def rebatched(self, rng):
        """The same, with each record in a batch that may begin with some that were sent before."""
        sent = defaultdict(dict)
        for time, sender, number, body in self.deliveries(rng):
            if hasattr(body, "source"):
                yield time, sender, number, body
            else:
                sent[sender][number] = body
                first = rng.randint(1, number)
                yield time, sender, first, [sent[sender][n] for n in range(first, number + 1)]

    def faultless(self):
        """Each message once, as soon as it is made."""
        messages = [
            (time, sender, number, [record])
            for sender, records in self.records.items()
            for number, (time, record) in enumerate(sorted(records, key=lambda r: r[0]), 1)
        ]
        for number, (time, name, usage) in enumerate(sorted(self.samples, key=lambda s: s[0])):
            messages.append((time, host(name), number, usage))
        return sorted(messages, key=lambda message: message[0])
