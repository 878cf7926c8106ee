"""Tab, pressed in a real bash on a terminal."""

import os
import pty
import re
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from drmon.cli import completion
from drmon.cli.job import job
from tests.harness.processes import clean_environment, drmon, free_port
from tests.harness.waiting import need, wait_for


@pytest.fixture(scope="module")
def tab(mixed_site):
    """Types a line and a Tab, and gives the line as it then is. Anything printed fails the test."""
    screen, device = pty.openpty()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = clean_environment(
        PATH=path, DRMON_URL=mixed_site.url, TERM="dumb", INPUTRC=os.devnull, HISTFILE="", PS1=""
    )
    command = [need("bash", "bash"), "--norc", "--noprofile", "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    bash = subprocess.Popen(
        command, env=env, cwd=mixed_site.folder, start_new_session=True, **streams
    )

    def exchange(keys, answer):
        os.write(screen, keys.encode())
        shown = bytearray()

        def answered():
            while select.select([screen], [], [], 0)[0]:
                shown.extend(os.read(screen, 4096))
            return re.fullmatch(answer, shown.decode(), re.DOTALL)

        return wait_for(answered)

    def press(line):
        echo, completed = exchange(f"{line}\t\x14", r"(.*)<(.*)>.*").groups()
        assert "\n" not in echo.strip()
        return completed

    report = r"""bind -x '"\C-t": echo "<$READLINE_LINE>"; READLINE_LINE='"""
    exchange(f'eval "$(drmon completion bash)"; {report}; echo $((6 * 7))\n', r".*42\s+")
    yield press
    bash.kill()
    bash.wait()
    os.close(screen)
    os.close(device)


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("drmon mach", "ines "),
        ("drmon job 7_", "5 "),
        ("drmon wait 30.0@su", "bmit.example.org "),
        ("drmon job 9", ""),
        ("drmon jobs --state=running,fa", "iled "),
        ("drmon jobs --owner c", "arol "),
        ("drmon jobs -q ", "all.q "),
        ("drmon jobs -A p", "hysics "),
        ("drmon jobs --array ", "7 "),
        ("drmon report --qos ", "high "),
        ("drmon report --project=l", "hc "),
        ("drmon report --by account,ow", "ner "),
        ("drmon report --time-zone Europe/Berl", "in "),
        ("drmon machines n", "ode"),
        ("drmon reservations 3", " "),
        ("drmon jobs --config mosquitto.c", "onf "),
    ],
)
def test_what_tab_adds(tab, typed, added):
    assert tab(typed) == typed + added


def test_a_daemon_that_is_down_gives_nothing_and_prints_nothing(tab):
    typed = f"drmon job --url http://127.0.0.1:{free_port()} 7_"
    assert tab(typed) == typed


def test_a_daemon_that_hangs_does_not_hold_the_shell(monkeypatch):
    monkeypatch.setattr(completion, "TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = ["--url", f"127.0.0.1:{silent.getsockname()[1]}", "--config", os.devnull]
        context = job.make_context("job", flags, resilient_parsing=True)
        assert completion.job_ids(context, job.params[0], "") == []


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_get_a_script(shell):
    assert f"_DRMON_COMPLETE={shell}_complete" in drmon("completion", shell).stdout
