"""Reads a daemon's /metrics."""

INVALID = 'drmon_records_lost_total{reason="invalid"}'
TOTAL = 'drmon_owner_cpu_seconds_total{owner="alice",queue="all.q"}'


def exposition(site):
    status, text = site.fetch("/metrics")
    assert status == 200, text
    return text


def sample_lines(site):
    # Not splitlines: a label may hold other line separators.
    return [line for line in exposition(site).split("\n") if line.startswith("drmon_")]


def scrape(site):
    """Each value by its series, spelled as in the exposition."""
    pairs = [line.rsplit(" ", 1) for line in sample_lines(site)]
    values = {series: float(value) for series, value in pairs}
    assert len(values) == len(pairs), "a series is repeated"
    return values


def rise(site, series):
    """A function that says how far a counter has risen since now."""
    before = scrape(site)[series]
    return lambda: scrape(site)[series] - before
