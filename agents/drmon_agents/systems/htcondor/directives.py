"""How an HTCondor submit file spells a limit."""

import re

from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_schemas.directives import DirectiveForm, LimitName

#: Unlike allowed_job_duration, it does not count the transfer of files.
_DURATION = DirectiveForm(limit="wallclock_limit", text="allowed_execute_duration = {}")
FORMS = [
    _DURATION,
    # A hold, since that is what the other two limits end in. The macro keeps the file's own policy.
    DirectiveForm(
        limit="cpu_limit",
        text="periodic_hold = ($(periodic_hold:false)) || RemoteUserCpu + RemoteSysCpu > {}",
    ),
    DirectiveForm(limit="memory_limit", text="request_memory = {}MB", unit=2**20, any_script=True),
]
UNSUPPORTED: dict[LimitName, str] = {
    "virtual_memory_limit": "an HTCondor job cannot ask for a limit on virtual memory",
}

#: As a command, or as the job attribute that it sets.
_COMMANDS: dict[LimitName, str] = {
    "wallclock_limit": "allowed_?(?:execute|job)_?duration",
    "cpu_limit": "periodic_?hold",
    "memory_limit": "request_?memory",
}


def own_forms(job: Job) -> list[DirectiveForm]:
    """Where the usual line would not grant this job what is meant."""
    forms = []
    if job.ad.has("AllowedJobDuration"):
        # The lower of the two limits would hold, so an empty value takes the other away.
        forms += [DirectiveForm(limit="wallclock_limit", text="allowed_job_duration ="), _DURATION]
    if job.parallel:
        # Its nodes may need unequal parts.
        text = "# request_memory is for each node; all nodes together need {}MB"
        forms.append(DirectiveForm(limit="memory_limit", text=text, unit=2**20))
    return forms


def taken(script: str) -> dict[LimitName, str]:
    """The limits that must be left to this submit file, and why."""
    return {
        limit: f"the submit file sets {found[1]}"
        for limit, command in _COMMANDS.items()
        if (found := re.search(rf"^[ \t]*(?:\+|MY\.)?({command})[ \t]*=", script, re.I | re.M))
    }
