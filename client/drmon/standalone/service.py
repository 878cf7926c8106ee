"""Starts the broker, the daemon, the agents and the demo in turn, and stops them in reverse."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import click

from drmon.simulate.settings import is_simulated
from drmon.standalone.banner import banner
from drmon.standalone.broker import embedded_broker
from drmon.standalone.clients import Clients
from drmon.standalone.demo import run_demo
from drmon_agents.host import service as host_agent
from drmon_agents.scheduler import service as scheduler_agent
from drmon_agents.systems.registry import find_node, find_system
from drmon_bus.config.addresses import Address, listen, parse_listen
from drmon_bus.config.settings import (
    DEFAULT_MQTT_LISTEN,
    DaemonSettings,
    HostSettings,
    SchedulerSettings,
    ServiceSettings,
    UpSettings,
)
from drmon_bus.errors import FatalError
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon import service as daemon
from drmon_schemas.topics import Topics

S = TypeVar("S", bound=ServiceSettings)
Service = Callable[[Lifecycle], Coroutine[Any, Any, None]]


async def serve(settings: UpSettings, life: Lifecycle, *, demo: bool) -> None:
    async with contextlib.AsyncExitStack() as stack:
        http_listener = stack.enter_context(listen(parse_listen(settings.listen), "--listen"))
        mqtt_listener, notes = _listen_for_mqtt(settings)
        stack.enter_context(mqtt_listener)
        http, mqtt = _address(http_listener), _address(mqtt_listener)

        polling = _settings_for(SchedulerSettings, settings, mqtt)
        # A cluster has one scheduler agent, which in a simulated cluster is `drmon simulate`.
        system = None if is_simulated(settings.cluster) else find_system(polling)
        rules: asyncio.Future[daemon.Rules] = asyncio.Future()
        topics = Topics(settings.cluster)
        clients = Clients(topics, settings.mqtt_logins_file, lambda: asyncio.shield(rules))
        for_daemon = _settings_for(DaemonSettings, settings, mqtt)
        for_host = _settings_for(HostSettings, settings, mqtt)
        services: list[Service] = [
            lambda own: daemon.serve(for_daemon, own, http_listener, rules.set_result),
            partial(host_agent.serve, for_host, find_node),
        ]
        if system:
            services.append(
                partial(scheduler_agent.serve, polling, system.name, system.scheduler, system.books)
            )
        if demo:
            services.append(partial(run_demo, settings.state_path))

        await stack.enter_async_context(embedded_broker(mqtt_listener, clients))
        for service in services:
            await stack.enter_async_context(_running(service, life))
            if life.stopping.is_set():
                return
        click.echo(banner(settings, http, mqtt, system.name if system else None, *notes, demo=demo))
        life.ready()
        while await life.pause(60):
            pass


def _listen_for_mqtt(settings: UpSettings) -> tuple[socket.socket, list[str]]:
    """The broker's socket, and a note for the user if the default port was taken."""
    address = parse_listen(settings.mqtt_listen or DEFAULT_MQTT_LISTEN)
    try:
        return listen(address, "--mqtt-listen"), []
    except FatalError:
        if settings.mqtt_listen:
            raise
    # Installing Mosquitto for its clients often starts its broker too.
    listener = listen(address._replace(port=0), "--mqtt-listen")
    note = f"Port {address.port} is taken, so the broker is on {_address(listener).port}."
    return listener, [note]


def _address(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def _settings_for(kind: type[S], settings: UpSettings, mqtt: Address) -> S:
    shared = set(kind.__struct_fields__) & set(settings.__struct_fields__)
    values = {name: getattr(settings, name) for name in shared}
    return kind(broker=(f"mqtt://{mqtt.reachable()}",), **values)


@contextlib.asynccontextmanager
async def _running(service: Service, parent: Lifecycle) -> AsyncIterator[None]:
    """Run one service. If it fails, `parent` is stopped and the error is raised on exit."""
    life = Lifecycle()

    def ended(_: object) -> None:
        life.started.set()
        parent.stop()

    task = asyncio.create_task(service(life))
    task.add_done_callback(ended)
    try:
        await life.started.wait()
        yield
    finally:
        life.stop()
        await task
