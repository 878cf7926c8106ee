"""Recognises a saved output as job or slot ads, and says why any other text is refused."""

import dataclasses
import re

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.htcondor.decode.records import read_jobs, read_machines
from drmon_agents.systems.htcondor.parse import classads
from drmon_agents.systems.htcondor.parse.classads import Ad, Parsed
from drmon_agents.systems.htcondor.parse.jobs import schedd_in
from drmon_agents.systems.htcondor.parse.machines import Pool

_ADVICE = "save the output of condor_q, condor_history or condor_status with -json or -long"
_ERROR_LINE = re.compile(r"^(?:Error\b|ERROR\b|Unable to |-- Failed to |Failed to ).*", re.M)
_OTHER_FORMS = {
    r"\A\s*<(\?xml|classads)": "it is XML",
    r"^\d{3} \(\d+\.\d+\.\d+\) ": "it is an event log",
    r"^-- Schedd: |^ *ID +OWNER ": "it is a table of jobs",
    r"^Name +OpSys ": "it is a table of slots",
    r"^\[\s*\w+ = ": "it is in the syntax of -long:new",
    r"(?i)^queue\b": "it is a submit file",
}


def decode(text: str) -> Decoded:
    if not text.strip():
        return Decoded(remarks=["The file is empty: so was the queue, unless the command failed."])
    ads, stray = _parse(text)
    jobs, slots = [], []
    for number, ad in enumerate(ads, 1):
        kind = ad.text("MyType")
        if kind in ("Job", None) and ad.has("ClusterId"):
            factory = ad.has("JobMaterializeNextProcId") and not ad.has("ProcId")
            _require(ad, number, "ClusterId", *(() if factory else ("ProcId", "JobStatus")))
            jobs.append(ad)
        elif kind in ("Machine", "Slot", None) and _is_slot(ad):
            slots.append(ad)
        else:
            raise DecodeError(_refusal(ad, number))
    pool = Pool(slots)
    remarks = []
    if error_line := _ERROR_LINE.search("\n".join(stray)):
        remarks.append(f"it may lack jobs or machines, since it also says: {error_line[0][:200]}")
    elif stray:
        remarks.append(f"{len(stray)} line(s) are no part of an ad, such as: {stray[0][:200]}")
    if not all(map(schedd_in, jobs)):
        remarks.append("without GlobalJobId, an id lacks the name of its schedd")
    return dataclasses.replace(read_jobs(jobs, pool), machines=read_machines(pool), remarks=remarks)


def _parse(text: str) -> Parsed:
    error_line = _ERROR_LINE.search(text)
    failure = error_line and f"the command failed: {error_line[0].strip()[:200]}"
    if classads.is_json(text):
        try:
            found = classads.parse_json(text)
        except ValueError as error:
            raise DecodeError(failure or str(error)) from None
        if failure and not found.ads:
            raise DecodeError(failure)
        if any(re.match(r'\s*("\w+":|[\]}],?$)', line) for line in found.stray):
            raise DecodeError("the JSON is damaged, or its beginning is missing")
        return found
    for pattern, what in _OTHER_FORMS.items():
        if re.search(pattern, text, re.M) and not re.search(r"^(ClusterId|Machine) = ", text, re.M):
            raise DecodeError(f"{what}; {_ADVICE}")
    found = classads.parse_long(text)
    if not found.ads:
        raise DecodeError(failure or f"it holds no ClassAd; {_ADVICE}")
    return found


def _is_slot(ad: Ad) -> bool:
    """Name and Machine are not enough, since every daemon's ad has them."""
    named = ad.text("Name") and ad.text("Machine")
    return bool(named) and any(map(ad.has, ("MyType", "SlotType", "Cpus", "State")))


def _require(ad: Ad, number: int, *names: str) -> None:
    if missing := [name for name in names if ad.count(name) is None]:
        raise DecodeError(
            f"ad {number} has no number for {' or '.join(missing)}: "
            "it is truncated or edited, or -attributes left that out"
        )


def _refusal(ad: Ad, number: int) -> str:
    kind = ad.text("MyType")
    if kind not in ("Job", "Machine", "Slot", None):
        return f"ad {number} is of type {kind}, not a job's or a slot's; {_ADVICE}"
    return (
        f"ad {number} is neither a job's, with ClusterId, ProcId and JobStatus, nor a slot's, "
        f"with Name, Machine and SlotType; {_ADVICE}"
    )
