"""A library that renames a method that drmon overrides must stop drmon at import."""

import subprocess
import sys

import pytest

PAHO, AMQTT = "drmon_bus.mqtt.connection", "drmon.standalone.broker"


@pytest.mark.parametrize(
    ("user", "module", "owner", "method"),
    [
        (PAHO, "paho.mqtt.client", "Client", "_handle_on_message"),
        (AMQTT, "amqtt.broker", "Broker", "_client_message_loop"),
        (AMQTT, "amqtt.mqtt.protocol.handler", "ProtocolHandler", "mqtt_publish"),
    ],
)
def test_a_renamed_method_is_named_at_import(user, module, owner, method):
    script = f"""if True:
        from {module} import {owner}
        {owner}.renamed = {owner}.{method}
        del {owner}.{method}
        import {user}
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    error = done.stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: {module.partition('.')[0]}")
    assert f"{owner}.{method}, which drmon overrides; install the version in" in error
