"""drmon on a lab, under seeded kills and network cuts."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.harness.waiting import need, wait_for

#: The share of kills that land while the service is still starting.
EARLY = 0.2


def cut(lab, host):
    """Drop a host's packets. The host keeps its carrier, so no socket gets an error."""
    lab.run("switch", "ip", "link", "set", "dev", f"to-{host}", "nomaster")


def mend(lab, host):
    lab.run("switch", "ip", "link", "set", "dev", f"to-{host}", "master", "br0")


class FaultInjector:
    """Runs the services.

    The scheduler agent is on the last node, so a cut parts it from the qmaster too.
    """

    def __init__(self, site, nodes):
        self.site, self.nodes = site, nodes
        self.agents = [*nodes, "scheduler"]
        self.services = {"mosquitto": site.start_broker()}
        self.services |= {name: self._start(name) for name in ("daemon", *self.agents)}
        self.targets = [*self.services, *(f"link {node}" for node in nodes)]
        self.fault_counts = Counter()
        self._stopped = threading.Event()
        self._starting = threading.Lock()

    @contextlib.contextmanager
    def injecting(self, seed, longest):
        """Each target fails on a timetable of its own, so that faults overlap in every way."""
        with ThreadPoolExecutor(len(self.targets)) as threads:
            loops = [
                threads.submit(
                    self._fail_repeatedly, target, random.Random(f"{seed} {target}"), longest
                )
                for target in self.targets
            ]
            try:
                yield
            finally:
                self._stopped.set()
            for loop in loops:
                loop.result()

    def _fail_repeatedly(self, target, rng, longest):
        is_link, host = target.startswith("link "), target.split()[-1]
        while not self._stopped.wait(rng.uniform(0.5, longest * (4 if is_link else 2.5))):
            self.fault_counts[target] += 1
            print(f"{time.strftime('%X')} {target} fails\n", end="")
            cut(self.site.lab, host) if is_link else self._kill(target)
            # Most outages are short, since a quick restart races with messages still in flight.
            self._stopped.wait(longest * rng.random() ** 3 + is_link)
            if is_link:
                mend(self.site.lab, host)
                continue
            with self._starting:
                process = self.services[target] = self._start(target)
            if rng.random() > EARLY:
                # Otherwise a slow machine would spend the whole run starting its services.
                wait_for(lambda own=process: own.output, f"{target} to start", 60)

    def _kill(self, name):
        process = self.services[name]
        assert process.popen.poll() is None, f"{name} died by itself: {process.output}"
        # Until nsenter has forked, a kill would miss the service.
        wrapper = psutil.Process(process.popen.pid)
        wait_for(lambda: wrapper.name() == "nsenter" and wrapper.children(), name)
        process.kill()

    def _start(self, name):
        site = self.site
        if name == "mosquitto":
            return site.start(name, [need(name, name), "-c", site.folder / "mosquitto.conf"])
        if name == "daemon":
            listen = f"127.0.0.1:{site.http_port}"
            return site.start_service(name, name, "--listen", listen, "--end-grace", "15")
        kind, where = ("host", name) if name in self.nodes else (name, self.nodes[-1])
        return site.start_service(name, "agent", kind, "--interval", "1", where=where)
