"""Cuts `qstat -j -xml` into jobs, and converts each version's layout to that of 6.2 and 8.1."""

import re

from drmon_agents.systems.gridengine.parse import markup

_SECTION = re.compile(r"</?djob_info>")
# The tag around a job has the name of an internal list, or none. Univa 8.6 has no such tag.
_JOB_START = re.compile(r"((?:<[^<>/]*>\s*)?<JB_job_number>)")
# A field's tag has a prefix, as in CE_name. The tag around a list's item has none.
_FIELD = re.compile(r"[A-Z]+_")
# By JRS_scope: the whole job, the master task, the slaves.
_SCOPES = {"0": "JB_", "1": "JB_master_", "2": "JB_slave_"}


def job_texts(text: str) -> list[str]:
    rest = text.partition("<djob_info>")[2]
    jobs, closed, _ = rest.rpartition("</djob_info>")
    if not closed:
        markup.parse(text, "qstat -j", "detailed_job_info", "unknown_jobs")
        return []
    _, *parts = _JOB_START.split(_SECTION.sub("", jobs))
    return [start + body for start, body in zip(parts[::2], parts[1::2], strict=True)]


def to_element(text: str) -> markup.Element:
    job = markup.parse(f"<job>{text}</job>", "qstat -j", "job")
    if text.startswith("<JB_job_number>"):
        _wrap_items(job)
    else:
        job = job[0]
    _lift_requests(job)
    return job


def _wrap_items(parent: markup.Element) -> None:
    """Univa 8.6 has no tag around a list's items, so the first field's tag starts each one."""
    for child in parent:
        if len(child) and _FIELD.match(child.tag) and _FIELD.match(first := child[0].tag):
            for field in list(child):
                if field.tag == first:
                    child.append(child.makeelement("element"))
                child[-1].append(field)
        _wrap_items(child)


def _lift_requests(job: markup.Element) -> None:
    """Open Cluster Scheduler keeps the lists of resources and queues in a set for each scope."""
    for request_set in job.findall("JB_request_set_list/*"):
        if prefix := _SCOPES.get(request_set.findtext("JRS_scope", "")):
            for requests in [child for child in request_set if len(child)]:
                requests.tag = requests.tag.replace("JRS_", prefix)
                job.append(requests)
