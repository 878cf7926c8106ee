"""How a Slurm job script spells a limit."""

import itertools
import re

from drmon_schemas.directives import DirectiveForm, LimitName

TIME = DirectiveForm(
    limit="wallclock_limit",
    text="#SBATCH --time={}",
    unit=60,
    if_close="Slurm does not show --signal; if the job has one, add its time and a minute",
)
#: The memory form suits only a script with no memory option: `plans.limits` gives a job its own.
FORMS = [
    TIME,
    DirectiveForm(
        limit="memory_limit",
        text="#SBATCH --mem={}M",
        unit=2**20,
        slot_text="#SBATCH --mem-per-cpu={}M",
    ),
]
UNSUPPORTED: dict[LimitName, str] = {
    "cpu_limit": "a Slurm job cannot ask for a limit on CPU time",
    "virtual_memory_limit": "a Slurm job cannot ask for a limit on virtual memory",
}

#: The options that a directive for each limit would clash with. sbatch refuses two kinds of memory
#: request, and a --time-min above --time. It accepts any unique start of a long option, and also
#: reads the directives of PBS and LSF.
_OPTIONS: dict[LimitName, dict[str, str]] = {
    "wallclock_limit": {
        "#SBATCH": r"--time(?:-m\w*)?(?![\w-])|-[HkOQsvW]*t",
        "#PBS": r"(?:-l)?(?:walltime|p?cput)(?==)",
        "#BSUB": "-W",
    },
    "memory_limit": {
        "#SBATCH": r"--mem(?:-per-\w+)?(?![\w-])",
        "#PBS": r"(?:-l)?p?mem(?==)",
        "#BSUB": "-M",
    },
}


def set_by(script: str) -> dict[LimitName, str]:
    """The limits that the script already sets, each with a message that names the option."""
    # sbatch reads no further than the first command.
    head = itertools.takewhile(lambda line: line.lstrip()[:1] in ("#", ""), script.split("\n"))
    found = {}
    for line, (limit, options) in itertools.product(head, _OPTIONS.items()):
        for prefix, option in options.items():
            words = " " + line.removeprefix(prefix).partition(" #")[0]
            if line.startswith(prefix) and (match := re.search(rf"[\s,:]({option})", words)):
                found[limit] = f"the script sets {match[1]}"
    return found
