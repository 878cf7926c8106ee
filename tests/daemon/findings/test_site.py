"""A site's findings file, as people save and mistype it."""

import pytest

from drmon_bus.errors import FatalError
from drmon_daemon.findings.site import site_findings

CLEAN = """ignore = ["UNUSED_TIME"]
[thresholds]
stall_time = 900
[advice]
STALLED = "Schreib an die Hotline für Hänger."
"""


def load(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "findings.toml").write_bytes(text.encode(encoding))
    return site_findings(str(path))


@pytest.mark.parametrize(
    "text", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("900", '"900"')]
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, text):
    site = load(tmp_path, text)
    assert site == load(tmp_path, CLEAN)
    assert (site.ignore, site.thresholds.stall_time) == ({"UNUSED_TIME"}, 900)
    assert site.advice["STALLED"].endswith("Hänger.")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("stall_time", "stall-time", "did you mean stall_time"),
        ("STALLED", "stalled", "did you mean STALLED"),
        ("UNUSED_TIME", "UNUSED_TYME", "did you mean UNUSED_TIME"),
        ("[thresholds]\n", "", "thresholds under .thresholds."),
        ("900", '"15m"', "thresholds.stall_time"),
        ("stall_time = 900", "least_cpu_use = 40", "<= 1.0 - at `thresholds.least_cpu_use"),
        ("900", "nan", "thresholds.stall_time"),
        ("900", "", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(FatalError, match=f"findings.toml.*{words}"):
        load(tmp_path, CLEAN.replace(old, new))


def test_another_encoding_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(FatalError, match="not UTF-8"):
        load(tmp_path, CLEAN, "utf-16")
    with pytest.raises(FatalError, match="cannot read"):
        site_findings(str(tmp_path / "missing.toml"))
