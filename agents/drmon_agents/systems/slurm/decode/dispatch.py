"""Works out which `scontrol show` printed a text, and reads it or says why it cannot.

Times with no zone are taken to be in this machine's zone.
"""

import re
from dataclasses import replace

from drmon_agents.systems.decoded import Decoded, DecodeError, refuse_empty
from drmon_agents.systems.slurm.decode.jobs import read_jobs
from drmon_agents.systems.slurm.decode.resources import read_nodes, read_reservations

# Only the first record tells the kind, since any later line may be part of a job's name.
_FIRST = re.compile(
    r"^(?:(JobId)=\d+ (?:\w+=\S+ )*?JobName=|(NodeName)=\S+ (?:Arch|CoresPerSocket|CPUAlloc)="
    r"|(ReservationName)=)",
    re.M,
)
_MARGIN = re.compile(
    r"(?m)^([ \t>]{0,80})(?:JobId=\d|NodeName=|ReservationName=|No \w+ in the sys)"
)
_READERS = {"JobId": read_jobs, "NodeName": read_nodes, "ReservationName": read_reservations}
_NOTHING = re.compile(r"^No (?:jobs|nodes|reservations) in the system[ \t]*$", re.M)
# Fields before the first record mean a record that has lost its start, or another kind of output.
_FIELDS = re.compile(r"^ +[A-Z]\w+=|^[A-Z]\w+=\S* [A-Z]\w+=", re.M)
_FAILURE = re.compile(
    r"^(?:slurm_\w+ error|scontrol_\w+ error|s[a-z]+: (?:error|fatal)): .*|^scontrol: .*"
    r"|^(?:Job|Node|Reservation) \S+ not found$|^invalid (?:entity|keyword).*"
    r"|^.{0,80}command not found.*",
    re.M,
)
_SUPPORTED = "decode reads scontrol show job, node or reservation"
# A text's kind is looked for in this many characters: enough for a banner and a table's heading.
_HEAD = 16384
#: For each output that decode does not read, a pattern that finds it and the message for the user.
_REFUSALS = {
    r"^JobId=\d+ UserId=": f"it is the jobcomp file; {_SUPPORTED}",
    r"^StepId=|^No job steps in": f"it lists job steps; {_SUPPORTED}",
    r"^PartitionName=": f"it lists partitions; {_SUPPORTED}",
    r"^NodeName=\S+ .*\bCPUs=|^ClusterName ?=|^Configuration data": (
        f"it is Slurm's configuration; {_SUPPORTED}"
    ),
    r"^ *(?:JOBID|JOB_ID|ARRAY_JOB_ID|STEPID)[ |]": "it is squeue's table: save scontrol show job",
    r"^ *(?:PARTITION[ |]+AVAIL|NODELIST[ |])": "it is sinfo's table: save scontrol show node",
    r"^ *RESV_NAME ": "it is sinfo's table: save scontrol show reservation",
    r"^ *JobID(?:Raw)?[ |]": f"it is a table of sacct or sstat; {_SUPPORTED}",
    r"\A\s*[\[{]": f"it is JSON; {_SUPPORTED}, without --json",
    r"^(?:meta|jobs|nodes|reservations):$": f"it is YAML; {_SUPPORTED}, without --yaml",
    r"<\?xml|^job-ID\s+prior\s": "it is XML or output of Grid Engine, not of Slurm",
    r"^(?:JobId|NodeName)=|(?:^| )(?:JobState|StdOut|WorkDir|Power|CPUTot|CfgTRES|Users|TRES)=": (
        "it is truncated or filtered: a record lacks its start or its end"
    ),
}


def _unindented(text: str) -> str:
    """Without the margin or the quote marks that a mail or a ticket puts before each line."""
    found = _MARGIN.search(text)
    if not (found and found[1]):
        return text
    return re.sub(rf"(?m)^(?:{re.escape(found[1])}|{re.escape(found[1].rstrip())}$)", "", text)


def decode(text: str) -> Decoded:
    refuse_empty(text)
    text = _unindented(text)
    first = _FIRST.search(text)
    before = text[: first.start()] if first else text
    if _FIELDS.search(before):
        raise DecodeError(_refusal(before))
    if not first:
        if _NOTHING.search(text) and not _FAILURE.search(text):
            return Decoded()
        raise DecodeError(_refusal(text))
    kind = first[first.lastindex or 0]
    found = _READERS[kind](text)
    remarks = [f"it also holds an error: {line[:200]}" for line in _FAILURE.findall(text)[:1]]
    others = "|".join(key for key in _READERS if key != kind)
    if other := re.search(rf"^({others})=", text, re.M):
        remarks.append(f"lines that start with {other[1]}= were not read: decode each output alone")
    return replace(found, remarks=found.remarks + remarks)


def _refusal(text: str) -> str:
    head = text[:_HEAD]
    if failures := _FAILURE.findall(head):
        return f"it is an error message: {failures[-1].strip()[:200]}"
    for pattern, why in _REFUSALS.items():
        if re.search(pattern, head, re.M):
            return why
    first = text.strip().partition("\n")[0]
    return f"it starts with {first[:60]!r}, and is of no known kind; {_SUPPORTED}"
