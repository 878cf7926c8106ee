"""Stand-ins for the two agents: they send what a test tells them to, through the real broker."""

import time

from drmon_schemas.codec import encode
from drmon_schemas.delivery import Batch, Sample, Status
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender, Topics

BATCH_SIZE = 400


class _Agent:
    def __init__(self, site, sender, stream):
        self.site, self.sender, self.stream = site, sender, stream
        self.sent = self._samples = 0

    def topic(self, channel):
        return Topics("default").of(self.sender, channel)

    def send(self, *records):
        """Send records under the next numbers. A plain value stands for an invalid one."""
        for start in range(0, len(records), BATCH_SIZE):
            part = records[start : start + BATCH_SIZE]
            self.batch(self.sent + 1, *part)
            self.sent += len(part)

    def batch(self, first, *records):
        """Send records under numbers of the test's choosing."""
        batch = Batch(stream=self.stream, first=first, time=time.time(), records=list(records))
        self.site.publish(self.topic("records"), encode(batch))

    def sample(self, *tasks, **fields):
        self._samples += 1
        usual = {"sequence": self._samples, "time": time.time(), "interval": 3600}
        sample = Sample(stream=self.stream, tasks=list(tasks), **usual | fields)
        self.site.publish(self.topic("usage"), encode(sample))

    def status(self, online=True, **fields):
        status = Status(online=online, stream=self.stream, **fields)
        self.site.publish(self.topic("status"), encode(status))


class Scheduler(_Agent):
    #: The kinds of data that the batch system hides from users.
    private = ()

    def __init__(self, site, stream="first", name="head"):
        super().__init__(site, Sender(Kind.SCHEDULER, name), stream)

    def send(self, *records):
        """Report a good poll, and then its records."""
        self.status(poll_ok=True, interval=3600, private=self.private)
        super().send(*records)


class Host(_Agent):
    def __init__(self, site, name="node1", stream="first"):
        super().__init__(site, Sender(Kind.HOST, name), stream)

    def machine(self, **fields):
        facts = MachineInfo(name=self.sender.name, **fields)
        self.site.publish(self.topic("machine"), encode(facts), "--retain")
