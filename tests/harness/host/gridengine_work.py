"""A job script for the Grid Engine lab that measures its own CPU time."""

from tests.harness.waiting import wait_for

# Burns CPU in a daemon and in the foreground, says how much, and waits to be let go.
WORK = """#!/bin/bash
work() {
    for ((i = 0; i < 150000; i++)); do :; done
    mkfifo $1.go
    times >$1.times
    read -r <$1.go
}
(work $1-daemon &)
work $1
"""


def script(lab, name, text):
    path = lab.folder / "home/alice" / name
    path.write_text(text)
    path.chmod(0o755)
    return path


def self_measured(home, name):
    path = home / f"{name}.times"
    wait_for(lambda: path.read_text().count("\n") == 2, f"{name} to do its work")
    words = path.read_text().split()
    return sum(float(word.partition("m")[2].rstrip("s")) for word in words)


def release(home, name):
    (home / f"{name}.go").write_text("\n")
