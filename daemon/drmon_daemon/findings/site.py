"""Reads a site's `findings_file`."""

import difflib
import re
from pathlib import Path

import msgspec

from drmon_bus.config.loading import read_toml
from drmon_bus.errors import FatalError
from drmon_schemas.findings import FindingKind
from drmon_schemas.thresholds import SiteFindings, Thresholds

_NAMES = (*FindingKind, *Thresholds.__struct_fields__, *SiteFindings.__struct_fields__)


def site_findings(name: str) -> SiteFindings:
    if not name:
        return SiteFindings()
    try:
        return msgspec.convert(read_toml(Path(name).expanduser()), SiteFindings, strict=False)
    except msgspec.ValidationError as error:
        raise FatalError(f"{name}: {str(error).replace('$.', '')}{_hint(str(error))}") from None


def _hint(message: str) -> str:
    if not (unknown := re.search(r"(?:unknown field|enum value) [`'](.*?)[`']", message)):
        return ""
    if unknown[1] in _NAMES:
        return "; `ignore` goes first, thresholds under [thresholds], and kinds under [advice]"
    names = {name.lower(): name for name in _NAMES}
    close = difflib.get_close_matches(unknown[1].lower(), names, n=1)
    return f"; did you mean {names[close[0]]}?" if close else ""
