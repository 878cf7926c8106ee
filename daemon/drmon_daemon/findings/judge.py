"""Runs the rules on a job, the most important first."""

from drmon_daemon.findings.doubts import doubts
from drmon_daemon.findings.evidence import Evidence, Note
from drmon_daemon.findings.rules import (
    arrays,
    delays,
    ends,
    gpus,
    hangs,
    hosts,
    idleness,
    leaks,
    requests,
)
from drmon_schemas.findings import Finding, FindingKind, Findings, Severity, TaskRef

MAX_NAMED, MAX_OTHER_JOBS = 100, 20

_RULES = {
    kind: (rule, severity)
    for severity, modules in {
        Severity.FAILURE: (arrays, hosts, ends),
        Severity.RISK: (leaks, hangs),
        Severity.WASTE: (delays, gpus, idleness, requests),
    }.items()
    for module in modules
    for kind, rule in module.RULES.items()
}


#: A kind is left out if the job has one of the kinds that explain it.
_STUCK = {FindingKind.RANK_STOPPED, FindingKind.STALLED}
_DELAYED = {
    *(FindingKind.SWAPPING, FindingKind.THROTTLED, FindingKind.NOISY_NEIGHBOUR),
    *(FindingKind.TOO_MANY_THREADS, FindingKind.IO_WAIT),
}
_EXPLAINED_BY: dict[FindingKind, set[FindingKind]] = {
    FindingKind.STALLED: _STUCK,
    FindingKind.NOISY_NEIGHBOUR: {FindingKind.THROTTLED},
    FindingKind.IO_WAIT: {*_STUCK, FindingKind.SWAPPING},
    FindingKind.ONE_HOST: _STUCK,
    FindingKind.ONE_THREAD: {*_STUCK, *_DELAYED, FindingKind.ONE_HOST},
    FindingKind.IDLE_CPUS: {
        FindingKind.OUT_OF_MEMORY,
        *_STUCK,
        *_DELAYED,
        FindingKind.ONE_HOST,
        FindingKind.ONE_THREAD,
    },
    FindingKind.UNUSED_MEMORY: {FindingKind.MEMORY_RISING, FindingKind.SWAPPING},
}


def judge(evidence: Evidence) -> Findings:
    findings: list[Finding] = []
    found: set[FindingKind] = set()
    for kind in FindingKind:
        if kind not in _RULES or not found.isdisjoint(_EXPLAINED_BY.get(kind, ())):
            continue
        rule, severity = _RULES[kind]
        for note in rule(evidence):
            found.add(kind)
            if kind not in evidence.cluster.site.ignore:
                findings.append(_finding(evidence, kind, severity, note))
    return Findings(
        job_id=evidence.job.job_id,
        job_uid=evidence.cluster.uid(evidence.job),
        findings=findings,
        unjudged=list(doubts(evidence, explained=bool(found & (_DELAYED | _STUCK)))),
    )


def _finding(evidence: Evidence, kind: FindingKind, severity: Severity, note: Note) -> Finding:
    others = [other.job_id for other in note.jobs if evidence.sees(other)]
    machines = dict.fromkeys([*note.machines, *(task.machine_name for task in note.tasks)])
    return Finding(
        kind=kind,
        severity=severity,
        summary=note.summary,
        advice=note.advice,
        site_advice=evidence.cluster.site.advice.get(kind),
        job_ids=list(dict.fromkeys([evidence.job.job_id, *others[:MAX_OTHER_JOBS]])),
        machines=list(machines)[:MAX_NAMED],
        tasks=[TaskRef(t.task_id, t.machine_name, t.rank) for t in note.tasks[:MAX_NAMED]],
        array_task_ids=note.array_task_ids,
    )
