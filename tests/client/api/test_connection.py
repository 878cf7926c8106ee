import pytest

from drmon.api.connection import Api
from drmon_bus.errors import FatalError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost:9931", "http://localhost:9931"),
        ("HTTP://localhost:9931/", "http://localhost:9931"),
        ("https://localhost/drmon/", "https://localhost/drmon"),
        ("http://[::1]", "http://[::1]"),
    ],
)
def test_urls(typed, meant):
    assert Api(typed).url == meant


@pytest.mark.parametrize(
    "typed",
    ["", "http://", "mqtt://localhost", "localhost:port", "localhost:70000", "http://[::1", "a..b",
     "local host", "localhost/\n", "localhost/é", "localhost/?x=1", "alice:secret@localhost"],
)  # fmt: skip
def test_a_bad_url_is_refused_without_being_repeated(typed):
    with pytest.raises(FatalError) as refusal:
        Api(typed)
    assert str(refusal.value) == "the daemon's URL must look like http://HOST:PORT; see --url"
