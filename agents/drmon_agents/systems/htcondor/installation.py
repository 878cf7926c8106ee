"""Whether HTCondor is configured on this machine."""

import os
from pathlib import Path

_DEFAULT_PATHS = (
    "~/.condor/condor_config",
    "/etc/condor/condor_config",
    "/usr/local/etc/condor_config",
    "~condor/condor_config",
)


def is_configured(root: Path = Path("/")) -> bool:
    """As in HTCondor itself, a CONDOR_CONFIG that names no file rules out the usual places."""
    named = os.environ.get("CONDOR_CONFIG")
    # A name that ends in "|" is a command that prints the configuration.
    if named and (named == "ONLY_ENV" or named.rstrip().endswith("|")):
        return True
    places = [os.path.abspath(named)] if named else map(os.path.expanduser, _DEFAULT_PATHS)
    return any(os.path.exists(root / place.lstrip("/")) for place in places)
