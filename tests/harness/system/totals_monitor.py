"""Polls a daemon's CPU totals in the background, and records any that fall."""

import contextlib
import http.client
import re
import threading

_CPU_COUNTER = re.compile(r"^(drmon_(?:job|task|owner)_cpu_seconds_total\S+) (\S+)$", re.M)


class TotalsMonitor:
    def __init__(self, site):
        self.falls, self.rises = [], 0
        self._site, self._highest = site, {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._done.set()
        self._thread.join()
        if not error[0]:
            self._poll()

    def _watch(self):
        while not self._done.wait(0.5):
            # The daemon may be down, or die in mid-answer.
            with contextlib.suppress(OSError, http.client.HTTPException, AssertionError):
                self._poll()

    def _poll(self):
        for series, value in _CPU_COUNTER.findall(self._site.fetch("/metrics")[1]):
            self._record(series, float(value))
        for job in self._site.get_all("jobs?tasks=false&endedWithin=5"):
            # After a crash, a stale job shows its last saved figure until its hosts are heard.
            if job["cpuTime"] is not None and not job["stale"]:
                self._record(f"job {job['jobId']}", job["cpuTime"])

    def _record(self, name, value):
        before = self._highest.get(name, value)
        if value < before - 1e-6:
            self.falls.append((name, before, value))
        self.rises += value > before
        self._highest[name] = value
