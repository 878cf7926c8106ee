"""The MQTT client. Services use `Link`, and give it an `Access`."""
