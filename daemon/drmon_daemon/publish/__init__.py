"""Publishes what has been committed over MQTT."""
