"""Real processes that do as a test tells them, a line of Python at a time."""

import subprocess
import sys

from tests.harness.processes import clean_environment

SCRIPT = """
import os, signal, subprocess, sys, time

def burn(seconds):
    "And two ticks more, since /proc rounds user time and system time down."
    until = time.process_time() + seconds + (0.02 if seconds else 0)
    while time.process_time() < until:
        pass

def write(size):
    with open(os.devnull, "wb", 0) as null:
        null.write(bytes(size))

def worker(seconds=0, size=0, daemon=False):
    "Returns once the child has done its work. It ends with a signal, or when this process does."
    done, says = os.pipe()
    if not (pid := os.fork()):
        if daemon and (os.setsid() or os.fork()):
            os._exit(0)
        burn(seconds)
        write(size)
        os.write(says, str(os.getpid()).encode())
        os.close(alive)
        os.read(lifeline, 1)
        os._exit(0)
    if daemon:
        os.waitpid(pid, 0)
    return int(os.read(done, 20))

lifeline, alive = os.pipe()
while line := sys.stdin.readline():
    print(repr(eval(line)), flush=True)
"""
COMMAND = [sys.executable, "-S", "-c", SCRIPT]


class Actor:
    def __init__(self, prefix=(), **options):
        self.popen = subprocess.Popen(
            [*map(str, prefix), *COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=clean_environment(),
            **options,
        )
        self.pid = self.do("os.getpid()")

    def do(self, expression):
        self.tell(expression)
        return eval(self.popen.stdout.readline())

    def tell(self, expression):
        self.popen.stdin.write(f"{expression}\n")
        self.popen.stdin.flush()

    def cpu_time(self):
        """The actor's and its reaped children's CPU time, as the actor measures it."""
        return self.do("sum(os.times()[:4])")

    def close(self):
        self.popen.stdin.close()
        self.popen.stdout.close()
        try:
            return self.popen.wait(30)
        finally:
            self.popen.kill()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
