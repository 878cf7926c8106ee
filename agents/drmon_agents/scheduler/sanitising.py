"""Removes a record's invalid fields, so that the rest of it is delivered.

The daemon drops an invalid record whole, and users can put odd values in their own jobs.
"""

import functools
import logging
import re
from typing import TypeVar

import msgspec

from drmon_schemas.base import Record

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)

# The field in msgspec's error. The match stops at a list or map, which is then removed whole.
_PATH = re.compile(r" at `\$\.([\w.]+)")


def sanitised(record: R) -> R:
    """The record without its invalid fields. Unchanged if a required field is invalid."""
    raw = msgspec.to_builtins(record)
    while True:
        try:
            return msgspec.convert(raw, type(record))
        except msgspec.ValidationError as error:
            path = _PATH.search(str(error))
            if not path or "missing required" in str(error):
                return record
            *parents, key = path[1].split(".")
            del functools.reduce(lambda fields, name: fields[name], parents, raw)[key]
            _warn_once(path[1])


@functools.cache
def _warn_once(path: str) -> None:
    log.warning("the scheduler gave an impossible value for %s, which is left unknown", path)
