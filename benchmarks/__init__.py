"""Benchmarks. Each module prints drmon beside a baseline from the same run."""

#: What `make bench` runs, in this order. Each takes --help, and exits 1 on a wrong answer.
MODULES = [
    "ingest",
    "scrape",
    "load",
    "restart",
    "history",
    "churn",
    "host_cycle",
    "host_share",
    "job_end",
    "poll",
    "listing",
]
