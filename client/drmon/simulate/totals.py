"""Counts of what a simulation has sent, to compare with the daemon's figures."""

from msgspec import Struct


class Totals(Struct, rename="camel"):
    #: When the hosts began to report, and for how many seconds they did.
    began: float = 0.0
    seconds: float = 0.0
    #: How long the daemon took to confirm the first listing.
    listing_seconds: float = 0.0
    #: The simulator's worst lag behind its schedule, and its own CPU time, in seconds.
    most_late: float = 0.0
    own_cpu_time: float = 0.0
    samples: int = 0
    #: Samples that were replaced by a newer one before being sent, or lost with a connection.
    samples_unsent: int = 0
    records: int = 0
    records_unconfirmed: int = 0
    batches_resent: int = 0
    listings: int = 0
    payload_bytes: int = 0
    running_jobs: int = 0
    running_tasks: int = 0
    #: An array's waiting tasks count one by one.
    waiting_jobs: int = 0
    done: int = 0
    failed: int = 0
    requeues: int = 0
    #: The sum of every task's last reported CPU time.
    cpu_time: float = 0.0

    def lines(self) -> list[str]:
        figures = {
            "Ran for": f"{self.seconds:,.1f} s, at worst {self.most_late:.2f} s late, "
            f"using {self.own_cpu_time:,.1f} s of CPU",
            "Samples": f"{self.samples:,} sent, {self.samples_unsent:,} unsent",
            "Records": f"{self.records:,} confirmed, {self.records_unconfirmed:,} unconfirmed",
            "Listings": f"{self.listings:,}, the first confirmed in {self.listing_seconds:,.1f} s",
            "Batches resent": f"{self.batches_resent:,}",
            "Payloads": f"{self.payload_bytes / 1e6:,.1f} MB",
            "Running": f"{self.running_jobs:,} jobs, {self.running_tasks:,} tasks",
            "Waiting": f"{self.waiting_jobs:,} jobs and array tasks",
            "Ended": f"{self.done:,} DONE, {self.failed:,} FAILED",
            "Requeues": f"{self.requeues:,}",
            "Jobs' CPU time": f"{self.cpu_time:,.2f} s",
        }
        return [f"{name:<16}{text}" for name, text in figures.items()]
