"""Durations, sizes and the marks on figures."""

import pytest

from drmon.display.units import marked, used_of
from drmon_schemas.units import duration, size


@pytest.mark.parametrize(
    ("seconds", "short", "exact"),
    [
        (None, "-", "-"),
        (0, "0s", "0s"),
        (0.02, "<0.1s", "<0.1s"),
        (9.99, "9.9s", "9.9s"),
        (59.9, "59s", "59s"),
        (600, "10m00s", "10m"),
        (3601, "1h00m", "1h01s"),
        (13980, "3h53m", "3h53m"),
        (400 * 86400 + 3661, "400d01h", "400d01h01m01s"),
    ],
)
def test_durations(seconds, short, exact):
    assert (duration(seconds), duration(seconds, exact=True)) == (short, exact)


@pytest.mark.parametrize(
    ("count", "text"),
    [
        (None, "-"),
        (0, "0B"),
        (1023, "1023B"),
        (1536, "1.5KiB"),
        (2**20 - 1, "1.0MiB"),
        (10**9, "954MiB"),
        (2**62, "4.0EiB"),
    ],
)
def test_sizes(count, text):
    assert size(count) == text


def test_unknown_is_not_zero_and_takes_no_mark():
    assert [used_of(None, 8), used_of(0, 8), used_of(None, None)] == ["-/8", "0/8", "-"]
    assert [marked(text, stale=True, partial=True) for text in ("3s", "-")] == ["3s+?", "-"]
