"""Mosquitto, the daemon and the simulator, on loopback and in a temporary folder."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

import aiohttp
import msgspec

from benchmarks.launcher import Reading
from benchmarks.results import BenchmarkError
from benchmarks.sizes import CLUSTER, Size
from drmon.simulate.totals import Totals
from drmon_bus.config.addresses import parse_broker
from drmon_bus.mqtt.access import Access
from drmon_schemas.topics import Topics

ROOT = Path(__file__).parents[1]
TOPICS = Topics(CLUSTER)
#: The timeout of every wait.
PATIENCE = 600.0
#: A daemon that is still behind after this long is measured as it is.
CATCHING_UP = 90.0


class Rig:
    def __init__(self, folder: Path, http: aiohttp.ClientSession) -> None:
        self.folder, self.state = folder, folder / "state"
        self._holders = _reserve_port(), _reserve_port()
        self._mqtt_port, self._http_port = (holder.getsockname()[1] for holder in self._holders)
        self.broker_url = f"mqtt://127.0.0.1:{self._mqtt_port}"
        self.access = Access((parse_broker(self.broker_url),))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._http = http
        self._control: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._asking = asyncio.Lock()

    def start(self, name: str, command: Sequence[object], fds: Sequence[int] = ()) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("DRMON_")}
        with self._path(name, "out").open("wb") as out, self._path(name, "log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [str(part) for part in command],
                cwd=ROOT,
                env=environment | {"DRMON_CONFIG": os.devnull},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                pass_fds=fds,
            )

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    async def stop(self, name: str) -> bytes:
        """End a process with SIGTERM, and return its output."""
        self.processes[name].terminate()
        return await self.finish(name)

    async def finish(self, name: str) -> bytes:
        if await asyncio.to_thread(self.processes[name].wait, PATIENCE):
            raise BenchmarkError(f"{name} failed:\n{self.log(name)[-2000:]}")
        del self.processes[name]
        return self.output(name)

    def output(self, name: str) -> bytes:
        return self._path(name, "out").read_bytes()

    def log(self, name: str) -> str:
        return self._path(name, "log").read_text(errors="replace")

    async def until(
        self, condition: Callable[[], Awaitable[object]], what: str, pause: float = 0.05
    ) -> None:
        """Wait for `condition`. A failed connection is tried again."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, aiohttp.ClientError):
                if await condition():
                    return
            for name, process in self.processes.items():
                if process.poll():
                    raise BenchmarkError(f"{name} ended early:\n{self.log(name)[-2000:]}")
            await asyncio.sleep(pause)
        raise BenchmarkError(f"timed out waiting for {what}")

    async def start_broker(self) -> None:
        """With the limits that drmon ships, on loopback and with no TLS."""
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            raise BenchmarkError("mosquitto is not installed (Debian package mosquitto)")
        shipped = (ROOT / "deploy/mosquitto/drmon-tls.conf").read_text()
        config = self.folder / "mosquitto.conf"
        limits = shipped.partition("\nlistener ")[0]
        listener = f"listener {self._mqtt_port} 127.0.0.1\nallow_anonymous true"
        config.write_text(f"{limits}\n{listener}\nsys_interval 1\n")
        self.start("mosquitto", [program, "-c", config])

        async def listening() -> bool:
            (await asyncio.open_connection("127.0.0.1", self._mqtt_port))[1].close()
            return True

        await self.until(listening, "Mosquitto")

    async def start_daemon(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", "benchmarks.launcher", theirs.fileno(), *self._place()]
            flags = ["--state-dir", self.state, "--listen", f"127.0.0.1:{self._http_port}"]
            self.start("daemon", [*command, *flags], [theirs.fileno()])
        self._hang_up()
        self._control = await asyncio.open_connection(sock=ours)
        await self.until(lambda: self.get("/readyz"), "the daemon")

    async def ask(self, command: str = "read") -> Reading:
        """Give the daemon's launcher a command."""
        assert self._control
        reader, writer = self._control
        async with self._asking:
            writer.write(f"{command}\n".encode())
            if not (line := await reader.readline()):
                raise BenchmarkError(f"the daemon ended early:\n{self.log('daemon')[-2000:]}")
        return msgspec.json.decode(line, type=Reading)

    @contextlib.asynccontextmanager
    async def profiling(self, path: str | None) -> AsyncIterator[None]:
        if path:
            await self.ask("profile")
        yield
        if path:
            await self.ask(f"dump {path}")

    async def chunks(self, path: str) -> list[bytes]:
        """A page in pieces: joining a large one would hold up this process's other timings."""
        url = f"http://127.0.0.1:{self._http_port}{path}"
        async with self._http.get(url, raise_for_status=True) as response:
            return [chunk async for chunk in response.content.iter_any()]

    async def get(self, path: str) -> bytes:
        return b"".join(await self.chunks(path))

    def start_simulator(self, flags: Sequence[str], duration: float) -> None:
        command = [sys.executable, "-m", "drmon", "simulate", "--json", *self._place(), *flags]
        self.start("simulator", [*command, "--duration", duration])

    async def load(self, size: Size, duration: float, more: Sequence[str] = ()) -> None:
        """Start the simulator, and return once the daemon has heard each host twice and caught up.

        It is to be stopped after `duration`. Failing that, it stops by itself.
        """
        self.start_simulator([*size.flags(), *more], duration + PATIENCE)

        async def heard() -> int:
            return (await self.ask()).samples

        await self.until(heard, "the first sample")
        began = time.monotonic()

        async def steady() -> bool:
            samples, elapsed = await heard(), time.monotonic() - began
            level = samples > (elapsed - 0.5) * size.sample_rate - 1 or elapsed > CATCHING_UP
            return samples >= 2 * size.hosts and level and not (await self.ask()).unpublished

        await self.until(steady, "a steady load", pause=0.2)

    async def hear_every_host(self, size: Size) -> None:
        enough = (await self.ask()).samples + size.hosts

        async def heard() -> bool:
            return (await self.ask()).samples >= enough

        await self.until(heard, "a sample from every host")

    async def unload(self) -> Totals:
        return msgspec.json.decode(await self.stop("simulator"), type=Totals)

    def close(self) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)
        self._hang_up()
        for holder in self._holders:
            holder.close()

    def _hang_up(self) -> None:
        if self._control:
            self._control[1].close()

    def _place(self) -> list[str]:
        return ["--broker", self.broker_url, "--cluster", CLUSTER]

    def _path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name}.{suffix}"


@contextlib.asynccontextmanager
async def open_rig() -> AsyncIterator[Rig]:
    """A rig whose broker is running. $TMPDIR chooses the disk that the store is on."""
    # SIGTERM would leave the children running. SIGINT cancels the benchmark, which ends them.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with tempfile.TemporaryDirectory(prefix="drmon-bench-") as folder:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PATIENCE)) as http:
            with contextlib.closing(Rig(Path(folder), http)) as rig:
                await rig.start_broker()
                try:
                    yield rig
                except BenchmarkError:
                    for log in sorted(rig.folder.glob("*.log")):
                        last = log.read_text(errors="replace").splitlines()[-10:]
                        print(f"--- {log.name}", *last, sep="\n", file=sys.stderr)
                    raise


def _reserve_port() -> socket.socket:
    """A bound socket, whose port no outgoing connection can take but a server can listen on."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder
