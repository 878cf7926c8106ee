"""Checks what the host agent may read: a running one's rights, or else this process's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from drmon.doctor.findings import Finding, Grade
from drmon.doctor.units import main_process
from drmon_agents.files import text_of
from drmon_agents.host.kernel.procfs import ProcFs

_CAPABILITIES = {"CAP_DAC_READ_SEARCH": 2, "CAP_SYS_PTRACE": 19}
_UNIT = "the unit drmon-host-agent.service grants them"


def check_privileges() -> Iterator[Finding]:
    agent = process.pid if (process := main_process("drmon-host-agent.service")) else None
    who = f"the running agent (pid {agent})" if agent else "an agent started like this command"
    status = text_of(Path("/proc", str(agent or os.getpid()), "status"))
    mask = int(found[1], 16) if (found := re.search(r"CapEff:\s*(\w+)", status)) else 0
    lacking = " and ".join(name for name, bit in _CAPABILITIES.items() if not mask >> bit & 1)
    if not lacking:
        yield Finding(Grade.OK, "privileges", f"{who} can read every process")
    elif not agent and ProcFs(Path("/")).hides_processes():
        text = f"/proc has hidepid, so {who} cannot see other users' processes"
        cure = f"give it {lacking} ({_UNIT}), or the group in the mount's gid= option"
        yield Finding(Grade.FAIL, "privileges", text, cure)
    else:
        text = f"{who} cannot read the I/O of other users' jobs"
        yield Finding(Grade.WARN, "privileges", text, f"give it {lacking}; {_UNIT}")
