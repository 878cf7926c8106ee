"""The `Key=value` records of `scontrol show`, with or without -o.

These functions are safe only for text that Slurm or an admin wrote. A job's record also holds its
owner's text, unescaped: `parse.details` and `decode.records` deal with that.
"""

import re

_FIELD = re.compile(r"(?<!\S)([A-Za-z][\w:/]*)=(\S*)")


def records(output: str, first_key: str) -> list[str]:
    return [first_key + "=" + rest for rest in re.split(rf"(?m)^{first_key}=", output)[1:]]


def fields(record: str) -> dict[str, str]:
    """Each value up to its first space. A key's first use wins, since free text comes last."""
    return dict(reversed(_FIELD.findall(record)))
