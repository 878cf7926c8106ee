"""Explains why a text is refused, by recognising the outputs that decode does not read."""

import re

_ACCEPTED = "decode reads qstat, qhost or qrstat with -xml, qacct -j, or an accounting file"
_PBS = "it is output of PBS or Torque, not of Grid Engine"
_ROOTS = {
    "Data": _PBS,
    "message": "it holds only the scheduler's messages: give qstat -j a job id, or '*'",
    "qquota_result": f"it is qquota output; {_ACCEPTED}",
}
# How much of a text is searched: enough for a login banner and a table's heading.
_HEAD = 16384
_KINDS = {
    r"<\?xml": "this XML output is truncated before its first element",
    r"^job-ID\s+prior\s|^queuename\s+qtype\s": "it is qstat's plain table: add -xml",
    r"^CLUSTER QUEUE\s": "it is qstat's table of cluster queues: add -xml, and leave out -g c",
    r"^job_number:\s": "it is the plain text of qstat -j: add -xml",
    r"^HOSTNAME\s+ARCH\s": "it is qhost's plain table: add -xml",
    r"^ar-id\s+name\s|^id\s+\d+\s*\nname\b": "it is qrstat's plain text: add -xml",
    r"\bWALLCLOCK\s+UTIME\s": "it is qacct's summary, which names no job: add -j",
    r'^\d+:(?:new_job|job_log|acct|host|queue|new_ar|ar_\w+)\w*:|^\{"time":\d+,"type":': (
        "it is the reporting file: give the accounting file beside it"
    ),
    r'^Job [Ii][Dd]:? |^\d\d/\d\d/\d{4} [\d:]{8};[A-Z];|"pbs_version"': _PBS,
    r"^ *JOBID\s+PARTITION\s|^JobId=\d": "it is output of Slurm, not of Grid Engine",
    r'^[\[{]\s*["{]': f"it is JSON, but not one accounting record on each line; {_ACCEPTED}",
}
_FAILURE = re.compile(
    r"^Following (?:jobs|advance reservations) do not exist.*\s*.*"
    r"|^(?:\w+: )?(?:critical error|error|denied|unable to|Unable to)\b.*"
    r"|^.*command not found.*",
    re.M,
)


def why_not_xml(root: str) -> str:
    return _ROOTS.get(root, f"it is XML with the root <{root}>; {_ACCEPTED}")


def why_not_text(text: str) -> str:
    head = text[:_HEAD]
    for pattern, why in _KINDS.items():
        if re.search(pattern, head, re.M):
            return why
    if failures := _FAILURE.findall(head):
        return f"it is an error message: {' '.join(failures[-1].split())[:200]}"
    first = text.strip().partition("\n")[0]
    return f"it starts with {first[:60]!r}, and is of no known kind; {_ACCEPTED}"
