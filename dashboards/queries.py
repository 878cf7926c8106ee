"""PromQL that several dashboards share."""

import re

#: A metric's name. One at the start of a string is skipped: it is a pattern inside a selector.
_SELECTOR = re.compile(r'(?<!")\b(drmon_\w+)(\{?)')


def in_cluster(query: str) -> str:
    """Confine each of drmon's metrics in the query to the chosen cluster."""
    return _SELECTOR.sub(
        lambda found: f'{found[1]}{{cluster="$cluster"{", " if found[2] else "}"}', query
    )


def rate(counter: str) -> str:
    return f"rate({counter}[$__rate_interval])"


def in_range(counter: str) -> str:
    return f"increase({counter}[$__range])"


def whole(figure: str, matcher: str = "") -> str:
    """A figure of jobs, without those whose usage is old or lacks a host."""
    chosen = f"{{{matcher}}}" if matcher else ""
    flags = (f"unless on (job_id) drmon_job_{flag}{chosen}" for flag in ("stale", "partial"))
    return f"({figure} {' '.join(flags)})"


def silent_hosts() -> str:
    """How many hosts should be reporting and are not."""
    return "sum(drmon_machine_agent_up == bool 0 unless drmon_machine_powered_down)"


def job_cpus(matcher: str = "") -> str:
    """How many CPUs each job keeps busy."""
    chosen = f"{{{matcher}}}" if matcher else ""
    return whole(rate(f"drmon_job_cpu_seconds_total{chosen}"), matcher)


def machine_cpus(matcher: str = "") -> str:
    """How many CPUs jobs keep busy on each host. A silent host's counter stands still."""
    chosen = f"{{{matcher}}}" if matcher else ""
    used = rate(f"drmon_machine_job_cpu_seconds_total{chosen}")
    return f"({used} and drmon_machine_agent_up{chosen} == 1)"
