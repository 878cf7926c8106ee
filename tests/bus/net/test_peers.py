import os
import pwd
import socket

import pytest

from drmon_bus.net.peers import peer_uid
from tests.harness.users import socket_of


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as made:
        yield made


def uid_at(listener):
    accepted, peer = listener.accept()
    with accepted:
        return peer_uid(accepted.getsockname(), peer)


def test_the_kernel_names_the_peers_user(listener):
    with socket.create_connection(listener.getsockname()):
        assert uid_at(listener) == os.geteuid()


@pytest.mark.parametrize(
    ("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
)
def test_the_user_is_the_peers_and_not_the_servers(family, host):
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listener, socket_of("nobody", family) as client:
        client.connect(listener.getsockname())
        assert uid_at(listener) == pwd.getpwnam("nobody").pw_uid


def test_a_user_who_sends_and_closes_does_not_pass_for_root(listener):
    with socket.create_connection(listener.getsockname()) as client:
        client.send(b"a forged report")
    assert uid_at(listener) is None


def test_a_listener_on_the_peers_port_is_not_the_peer(listener):
    assert peer_uid(("127.0.0.1", 9), listener.getsockname()) is None
    assert peer_uid(listener.getsockname(), ("192.0.2.1", 40000)) is None
