"""Names what a text is when it is none of the outputs that `drmon decode slurm` reads."""

import re

FAILURE = re.compile(
    r"^(?:slurm_\w+ error|scontrol_\w+ error|s[a-z]+: (?:error|fatal)): .*|^scontrol: .*"
    r"|^(?:Job|Node|Reservation) \S+ not found$|^invalid (?:entity|keyword).*"
    r"|^.{0,80}command not found.*",
    re.M,
)

_TAKEN = "decode reads scontrol show job, node or reservation"
# Enough to hold a banner and a table's heading.
_HEAD = 16384
_KINDS = {
    r"^JobId=\d+ UserId=": f"it is the jobcomp file; {_TAKEN}",
    r"^StepId=|^No job steps in": f"it lists job steps; {_TAKEN}",
    r"^PartitionName=": f"it lists partitions; {_TAKEN}",
    r"^NodeName=\S+ .*\bCPUs=|^ClusterName ?=|^Configuration data": (
        f"it is Slurm's configuration; {_TAKEN}"
    ),
    r"^ *(?:JOBID|JOB_ID|ARRAY_JOB_ID|STEPID)[ |]": "it is squeue's table: save scontrol show job",
    r"^ *(?:PARTITION[ |]+AVAIL|NODELIST[ |])": "it is sinfo's table: save scontrol show node",
    r"^ *RESV_NAME ": "it is sinfo's table: save scontrol show reservation",
    r"^ *JobID(?:Raw)?[ |]": f"it is a table of sacct or sstat; {_TAKEN}",
    r"\A\s*[\[{]": f"it is JSON; {_TAKEN}, without --json",
    r"^(?:meta|jobs|nodes|reservations):$": f"it is YAML; {_TAKEN}, without --yaml",
    r"<\?xml|^job-ID\s+prior\s": "it is XML or output of Grid Engine, not of Slurm",
    r"^(?:JobId|NodeName)=|(?:^| )(?:JobState|StdOut|WorkDir|Power|CPUTot|CfgTRES|Users|TRES)=": (
        "it is truncated or filtered: a record lacks its start or its end"
    ),
}


def why_not(text: str) -> str:
    head = text[:_HEAD]
    if failures := FAILURE.findall(head):
        return f"it is an error message: {failures[-1].strip()[:200]}"
    for pattern, why in _KINDS.items():
        if re.search(pattern, head, re.M):
            return why
    first = text.strip().partition("\n")[0]
    return f"it starts with {first[:60]!r}, and is of no known kind; {_TAKEN}"
