"""How an HTCondor submit file spells a limit."""

import re

from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_schemas.directives import DirectiveForm, LimitName

#: Unlike allowed_job_duration, this limit does not count the transfer of files.
_DURATION = DirectiveForm(limit="wallclock_limit", text="allowed_execute_duration = {}")
FORMS = [
    _DURATION,
    # Holds the job, as the other two limits do. The macro keeps the file's own periodic_hold.
    DirectiveForm(
        limit="cpu_limit",
        text="periodic_hold = ($(periodic_hold:false)) || RemoteUserCpu + RemoteSysCpu > {}",
    ),
    DirectiveForm(limit="memory_limit", text="request_memory = {}MB", unit=2**20, any_script=True),
]
UNSUPPORTED: dict[LimitName, str] = {
    "virtual_memory_limit": "an HTCondor job cannot ask for a limit on virtual memory",
}

#: Each pattern matches both the submit command and the job attribute that it sets.
_COMMANDS: dict[LimitName, str] = {
    "wallclock_limit": "allowed_?(?:execute|job)_?duration",
    "cpu_limit": "periodic_?hold",
    "memory_limit": "request_?memory",
}


def job_forms(job: Job) -> list[DirectiveForm]:
    """The forms that replace those of FORMS for this job, where the usual line would be wrong."""
    forms = []
    if job.ad.has("AllowedJobDuration"):
        # HTCondor applies the lower of the two limits, so an empty value unsets the other.
        forms += [DirectiveForm(limit="wallclock_limit", text="allowed_job_duration ="), _DURATION]
    if job.parallel:
        # The nodes may need unequal shares, so the advice is only a comment.
        text = "# request_memory is for each node; all nodes together need {}MB"
        forms.append(DirectiveForm(limit="memory_limit", text=text, unit=2**20))
    return forms


def already_set(script: str) -> dict[LimitName, str]:
    """The limits that this submit file sets itself, each with the reason to leave it alone."""
    return {
        limit: f"the submit file sets {found[1]}"
        for limit, command in _COMMANDS.items()
        if (found := re.search(rf"^[ \t]*(?:\+|MY\.)?({command})[ \t]*=", script, re.I | re.M))
    }
