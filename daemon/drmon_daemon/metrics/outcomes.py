"""The families of waits, run times and ends, which outlive jobs and restarts.

Only queues have buckets: a set for each owner in each queue would outnumber the jobs' own series.
"""

from collections import Counter, defaultdict
from collections.abc import Callable

from drmon_daemon.metrics.family import Family, Samples
from drmon_daemon.metrics.scrape import Scrape
from drmon_daemon.state.accounts import BOUNDS
from drmon_daemon.state.model import Durations, Outcomes
from drmon_schemas.enums import JobState


def _by_queue(name: str, text: str, value: Callable[[Outcomes], Durations]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        queues = defaultdict(list)
        for account in scrape.outcomes:
            queues[account.queue].append(value(account))
        for queue, parts in queues.items():
            buckets: Counter[int] = Counter()
            for part in parts:
                buckets.update(part.buckets)
            for bound in BOUNDS:
                yield (queue, str(float(bound))), sum(n for b, n in buckets.items() if b <= bound)
            for word in ("+Inf", "count"):
                yield (queue, word), sum(part.count for part in parts)
            yield (queue, "sum"), sum(part.seconds for part in parts)

    return Family(f"drmon_queue_{name}", ("queue",), text, samples, distribution="histogram")


def _by_owner(name: str, text: str, value: Callable[[Outcomes], Durations]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        for account in scrape.outcomes:
            yield (account.owner, account.queue, "count"), value(account).count
            yield (account.owner, account.queue, "sum"), value(account).seconds

    return Family(f"drmon_owner_{name}", ("owner", "queue"), text, samples, distribution="summary")


def _ended(scrape: Scrape) -> Samples:
    for account in scrape.outcomes:
        yield (account.owner, account.queue, JobState.DONE), account.done
        yield (account.owner, account.queue, JobState.FAILED), account.failed


# fmt: off
OUTCOME_FAMILIES = (
    Family("drmon_owner_jobs_ended_total", ("owner", "queue", "state"),
           "Jobs that ended DONE or FAILED.", _ended),
    Family("drmon_owner_jobs_undetermined_total", ("owner", "queue"),
           "Jobs that left with no known end. One that is settled later also counts as ended.",
           lambda s: (((a.owner, a.queue), a.undetermined) for a in s.outcomes)),
    _by_owner("wait_seconds", "Time from submission to first dispatch.", lambda a: a.waits),
    _by_owner("run_seconds", "Run time of ended jobs, over all their attempts.", lambda a: a.runs),
    _by_queue("wait_seconds", "Time from submission to first dispatch.", lambda a: a.waits),
    _by_queue("run_seconds", "Run time of ended jobs, over all their attempts.", lambda a: a.runs),
)
# fmt: on
