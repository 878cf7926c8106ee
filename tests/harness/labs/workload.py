"""Job scripts that measure themselves, and wait until a test lets them go."""

import os
from pathlib import Path

from tests.harness.waiting import wait_for

# work NAME LOOPS MIB. Written in bash, since the lab's users may be unable to run the tests'
# Python.
WORK = """#!/bin/bash
printf -v held "%$(($3 << 20))s" ""
for ((i = 0; i < $2; i++)); do :; done
mkfifo $1.go
times >$1.times
read -r <$1.go
"""


class Home:
    """A lab user's home directory, which every host shares."""

    def __init__(self, lab, user="alice"):
        self.path = Path(lab.run(f"{user}@master", "pwd").strip())
        self.work = self.script("work", WORK)

    def script(self, name, text):
        path = self.path / name
        path.write_text(text)
        path.chmod(0o755)
        return path

    def self_measured(self, name):
        """Wait until that run of `work` is idle, and return its CPU time by its own measure."""
        path = self.path / f"{name}.times"
        wait_for(lambda: path.read_text().count("\n") == 2, f"{name} to do its work", 90)
        parts = (word.rstrip("s").split("m") for word in path.read_text().split())
        return sum(60 * int(minutes) + float(seconds) for minutes, seconds in parts)

    def release(self, name):
        def written():
            # Opening fails until the job reads.
            pipe = os.open(self.path / f"{name}.go", os.O_WRONLY | os.O_NONBLOCK)
            try:
                return os.write(pipe, b"\n")
            finally:
                os.close(pipe)

        wait_for(written, f"{name} to wait")
