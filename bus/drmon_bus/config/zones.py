"""Time zones, as settings and flags name them."""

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
