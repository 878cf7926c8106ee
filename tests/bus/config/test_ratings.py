import json

import pytest

from drmon_bus.config.loading import load
from drmon_bus.config.ratings import parse_rating
from drmon_bus.config.settings import HostSettings
from drmon_bus.errors import FatalError
from drmon_schemas.resources import SpeedRating
from tests.harness.processes import drmon


@pytest.mark.parametrize(
    ("text", "benchmark", "value"),
    [
        ("HS06=12.5", "HS06", 12.5),
        ("hs06: 12.5", "HS06", 12.5),
        ("12.5-HEP-SPEC06", "HS06", 12.5),
        ("2500SI00", "SI00", 2500),
        ("2.5 kSI2k", "SI00", 2500),
        ("HEPScore23 17", "HEPSCORE23", 17),
        ("HS23 = .5", "HEPSCORE23", 0.5),
    ],
)
def test_each_spelling_is_read(text, benchmark, value):
    assert parse_rating(text) == SpeedRating(benchmark, value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("12.5", "which benchmark"),
        ("HS06", "expected a benchmark and"),
        ("HS0612", "expected a benchmark and"),
        ("HS06=nan", "expected a benchmark and"),
        ("HS06=10,SI00=2500", "expected a benchmark and"),
        ("HS6=10", "unknown benchmark 'HS6'"),
        ("SI00=2,500", "no comma"),
        ("HS06=0", "above 0"),
        ("HS06=-3", "above 0"),
        ("2000 kSI2k", "at most 1000000"),
    ],
)
def test_a_mistake_is_explained(text, complaint):
    with pytest.raises(FatalError, match=f"^--rating: .*{complaint}"):
        load(HostSettings, {"rating": text})


def test_a_bare_number_in_the_file_gets_a_hint(tmp_path):
    (tmp_path / "drmon.toml").write_text("[host]\nrating = 12.5")
    with pytest.raises(FatalError, match=r"\[host\] rating: .*HS06=12.5"):
        load(HostSettings, {}, str(tmp_path / "drmon.toml"))


def test_the_host_agent_prints_its_rating():
    done = drmon("agent", "host", "--once", env={"DRMON_RATING": "12.5 HS06"})
    assert json.loads(done.stdout)["machine"]["rating"] == {"benchmark": "HS06", "value": 12.5}
