"""Runs `drmon ARGS` again and again, killing it at its next change, until one run ends.

Runs are killed in turn just before and just after a file takes its place. It prints their number.
"""

import itertools
import os
import signal
import sys

import drmon.setup.join
import drmon.setup.node
import drmon.setup.server  # noqa: F401 (imported once here, not in each child)
from drmon.cli import main

replace = os.replace
for count in itertools.count():

    def dying(source, target, is_late=count % 2):
        is_record = str(target).endswith("setup.json")
        if is_record or is_late:
            replace(source, target)
        if not is_record:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        os.replace = dying
        main(sys.argv[1:])
    if not os.WIFSIGNALED(status := os.waitpid(child, 0)[1]) or count > 200:
        print(count)
        sys.exit(bool(status))
