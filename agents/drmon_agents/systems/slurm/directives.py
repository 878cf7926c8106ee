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
#: That for memory suits only a script that asks for none.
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

#: By a directive's prefix, since sbatch also reads those of PBS and LSF. It takes any unique start
#: of a long option, refuses two kinds of memory request, and a --time-min above --time.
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


def taken(script: str) -> dict[LimitName, str]:
    """The limits that must be left to this script, and why."""
    # sbatch reads no further than the first command.
    head = itertools.takewhile(lambda line: line.lstrip()[:1] in ("#", ""), script.split("\n"))
    return {
        limit: f"the script sets {found[1]}"
        for line in head
        for limit, options in _OPTIONS.items()
        for prefix, option in options.items()
        if line.startswith(prefix)
        and (
            found := re.search(
                rf"[\s,:]({option})", " " + line.removeprefix(prefix).partition(" #")[0]
            )
        )
    }
