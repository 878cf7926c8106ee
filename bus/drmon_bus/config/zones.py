"""Time zones, as settings and flags name them."""

import os
from datetime import tzinfo


def parse_zone(name: str) -> tzinfo | None:
    """None stands for this machine's own zone, as it does in `datetime`."""
    if not name:
        return None
    # Imported here, since the host agent loads the settings too.
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a time zone such as Europe/Berlin, not {name!r}") from None


def zone_name(setting: str) -> str | None:
    """The setting or else this machine's zone, by a name that `parse_zone` takes, if it has one."""
    own = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if own.startswith("/"):
        own = os.path.realpath(own).partition("/zoneinfo/")[2]
    try:
        return (setting or own) if parse_zone(setting or own) else None
    except ValueError:
        return None
