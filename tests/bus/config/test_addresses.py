import socket

import pytest

from drmon_bus.config.addresses import Address, listen, parse_broker, parse_listen
from drmon_bus.errors import FatalError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mqtt://head:1884", ("head", 1884)),
        ("mqtt://head", ("head", 1883)),
        ("MQTT://Head/", ("head", 1883)),
        ("mqtts://head", ("head", 8883)),
        ("head:1884", ("head", 1884)),
        ("mqtt://[::1]:1884", ("::1", 1884)),
    ],
)
def test_broker(text, expected):
    assert parse_broker(text) == (expected, text.startswith("mqtts"))


@pytest.mark.parametrize(
    "text",
    ["", "mqtt://", "http://head", "head:port", "head:0", "head:70000", "a..b",
     "mqtt://head/path", "mqtt://[::1", "mqtt://alice:secret@head:port"],
)  # fmt: skip
def test_a_bad_broker_is_refused_without_being_repeated(text):
    with pytest.raises(ValueError, match=r"^expected mqtt://HOST:PORT or mqtts://HOST:PORT$"):
        parse_broker(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.0.0.0:9931", ("0.0.0.0", 9931)),
        (":9931", ("127.0.0.1", 9931)),
        ("9931", ("127.0.0.1", 9931)),
        ("[::]:0", ("::", 0)),
    ],
)
def test_listen_address(text, expected):
    assert parse_listen(text) == expected


@pytest.mark.parametrize("text", ["", "head", "head:", "head:-1", "head:65536", "http://head:80"])
def test_a_bad_listen_address_is_refused(text):
    with pytest.raises(ValueError, match="expected HOST:PORT"):
        parse_listen(text)


def test_a_wildcard_is_reached_on_loopback():
    assert str(Address("0.0.0.0", 1).reachable()) == "127.0.0.1:1"
    assert str(Address("::", 1).reachable()) == "[::1]:1"
    assert str(Address("head", 1).reachable()) == "head:1"


def test_port_zero_takes_a_free_port_which_is_then_busy():
    with listen(Address("127.0.0.1", 0), "--listen") as listener:
        taken = Address(*listener.getsockname())
        socket.create_connection(taken).close()
        with pytest.raises(FatalError) as refusal:
            listen(taken, "--listen")
    assert str(refusal.value) == (
        f"cannot listen on {taken}: Address already in use; choose another address with --listen"
    )
