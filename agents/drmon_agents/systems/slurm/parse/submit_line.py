"""The options in a job's SubmitLine, which has lost its quotes and lacks the `#SBATCH` lines."""

import functools
from collections.abc import Mapping

_SHORT = {"-a": "--array"}
#: The options of sbatch that are not followed by a value.
_LETTERS = frozenset("HkOQsvW")
_FLAGS = frozenset(
    {"--contiguous", "--exclusive", "--get-user-env", "--hold", "--ignore-pbs", "--nice"}
    | {"--no-kill", "--no-requeue", "--overcommit", "--oversubscribe", "--parsable", "--propagate"}
    | {"--quiet", "--reboot", "--requeue", "--spread-job", "--stepmgr", "--use-min-nodes"}
    | {"--verbose", "--wait", "--consolidate-segments", "--spread-segments", "--oom-kill-step"}
)


# Cached because one job's report asks several times.
@functools.lru_cache(maxsize=1)
def options(line: str) -> Mapping[str, str]:
    """By name. Stops at the first word that may belong to the script or to a `--wrap` command."""
    found: dict[str, str] = {}
    words = iter(line.split(" ")[1:])
    for word in words:
        if word.startswith("--"):
            name, given, value = word.partition("=")
        elif word.startswith("-") and set(word[1:]) <= _LETTERS:
            continue
        elif word.startswith("-") and word[1] not in _LETTERS:
            name, given, value = _SHORT.get(word[:2], word[:2]), word[2:], word[2:]
        else:
            break
        if name.startswith("--wr"):
            break
        found[name] = value if given or name in _FLAGS else next(words, "")
    return found
