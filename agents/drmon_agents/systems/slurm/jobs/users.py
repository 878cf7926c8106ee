"""Names the users that Slurm's records give only as numbers."""

import functools
import pwd


@functools.lru_cache(maxsize=65536)
def user_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return None
