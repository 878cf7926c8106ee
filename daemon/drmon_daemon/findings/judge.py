"""Runs the rules on a job, the most important first."""

from drmon_daemon.findings.evidence import Evidence, Note
from drmon_daemon.findings.rules import arrays, delays, ends, hosts, idleness, requests, risks
from drmon_schemas.findings import Finding, FindingKind, Findings, Severity, TaskRef

MAX_NAMED, MAX_OTHER_JOBS = 100, 20

_RULES = {
    kind: (rule, severity)
    for severity, modules in {
        Severity.FAILURE: (arrays, hosts, ends),
        Severity.RISK: (risks,),
        Severity.WASTE: (delays, idleness, requests),
    }.items()
    for module in modules
    for kind, rule in module.RULES.items()
}


def judge(evidence: Evidence) -> Findings:
    site, findings = evidence.cluster.site, []
    for kind in FindingKind:
        if kind in _RULES and kind not in site.ignore:
            rule, severity = _RULES[kind]
            findings += [_finding(evidence, kind, severity, note) for note in rule(evidence)]
    job = evidence.job
    return Findings(job_id=job.job_id, job_uid=evidence.cluster.uid(job), findings=findings)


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
