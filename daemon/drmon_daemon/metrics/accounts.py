"""The families by account and project."""

from collections import Counter
from collections.abc import Callable

from drmon_daemon.metrics.family import Family, Samples
from drmon_daemon.metrics.scrape import Scrape
from drmon_daemon.state.accounts import account_key
from drmon_daemon.state.model import AccountTotals
from drmon_schemas.enums import JobState

_LABELS = ("account", "project")


def _jobs(scrape: Scrape) -> Samples:
    counts: Counter[tuple[str, ...]] = Counter()
    for (account, project, state), count in scrape.account_jobs.items():
        counts[*account_key(scrape.cluster, (account, project)), state] += count
    return counts.items()


def _slots(scrape: Scrape) -> Samples:
    slots: Counter[tuple[str, ...]] = Counter()
    for key, count in scrape.account_slots.items():
        slots[account_key(scrape.cluster, key)] += count
    return slots.items()


def _ended(scrape: Scrape) -> Samples:
    for totals in scrape.accounts:
        yield (totals.account, totals.project, JobState.DONE), totals.done
        yield (totals.account, totals.project, JobState.FAILED), totals.failed


def _total(name: str, text: str, value: Callable[[AccountTotals], float | None]) -> Family:
    def samples(scrape: Scrape) -> Samples:
        return (((each.account, each.project), value(each)) for each in scrape.accounts)

    return Family(f"drmon_account_{name}_total", _LABELS, text, samples)


# fmt: off
ACCOUNT_FAMILIES = (
    Family("drmon_account_jobs", (*_LABELS, "state"), "Unfinished jobs.", _jobs),
    Family("drmon_account_slots_used", _LABELS, "Slots that jobs hold.", _slots),
    _total("cpu_seconds", "CPU time. A running job's part is up to 5 minutes behind.",
           lambda a: a.cpu_seconds),
    _total("slot_seconds", "Slot time of ended jobs.", lambda a: a.slot_seconds),
    _total("gpu_seconds", "GPU time of ended jobs; absent if none.",
           lambda a: a.gpu_seconds),
    _total("billing_seconds", "Billing units times seconds, of ended jobs; absent if none.",
           lambda a: a.billing_seconds),
    Family("drmon_account_jobs_ended_total", (*_LABELS, "state"),
           "Jobs that ended DONE or FAILED.", _ended),
)
# fmt: on
