"""`drmon run` must look to its caller, and to its command, as if it were not there."""

import fcntl
import os
import pty
import signal
import subprocess
import termios

import psutil
import pytest

from drmon.run.reporter import state_dirs
from drmon_bus.config.settings import RunSettings
from tests.harness.host.actors import Actor
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.waiting import wait_for

# Signals are taken one at a time, and a real-time one always comes after those sent before it.
BLOCK = "len(signal.pthread_sigmask(signal.SIG_BLOCK, [2, 10, 15, 40]))"
TAKE = "(lambda info: (info.si_signo, info.si_pid))(signal.sigwaitinfo([2, 10, 15, 40]))"


@pytest.fixture
def wrapper(tmp_path):
    return [*DRMON, "run", "--state-dir", str(tmp_path), "--"]


@pytest.fixture
def run(tmp_path):
    return lambda *args, **options: drmon("run", "--state-dir", tmp_path, *args, **options)


def test_streams_and_status_pass_through_with_no_monitor(run):
    done = run("sh", "-c", "cat; echo $1 >&2; exit 3", "-", "--name", input="in")
    assert (done.returncode, done.stdout) == (3, "in")
    own, command = sorted(done.stderr.splitlines(), reverse=True)
    assert own.startswith("drmon: no monitor is up") and command == "--name"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGSEGV])
def test_death_by_a_signal_is_passed_on(run, tmp_path, number):
    assert run("--", "sh", "-c", f"kill -{number} $$", cwd=tmp_path).returncode == -number


def test_commands_that_cannot_start(run, tmp_path):
    (tmp_path / "plain").write_text("exit 9")
    (tmp_path / "binary").write_bytes(b"\0\1")
    (tmp_path / "binary").chmod(0o755)
    for command, status in {"no-such": 127, "": 127, "./plain": 126, "./binary": 126}.items():
        done = run("--", command, cwd=tmp_path)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    (tmp_path / "plain").chmod(0o755)
    assert run("--", "./plain", cwd=tmp_path).returncode == 9


def test_a_bad_settings_file_costs_one_line(run, tmp_path):
    (tmp_path / "bad.toml").write_text("= nonsense")
    done = run("--config", tmp_path / "bad.toml", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert done.stderr.count("\n") == 1 and "bad.toml" in done.stderr


def test_the_command_inherits_what_it_would_without_drmon(wrapper):
    reading, writing = os.pipe()
    environment = {k: v for k, v in clean_environment(LANG="C").items() if not k.startswith("LC_")}
    show = (
        "import os; print(sorted(os.listdir('/proc/self/fd')), open('/proc/self/environ').read())"
    )

    def seen(*command):
        return subprocess.check_output(
            ["nohup", *command], env=environment, pass_fds=[writing], stdin=subprocess.DEVNULL
        )

    def signals(*prefix):
        masks = seen(*prefix, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").split()[1::2]
        # The C library's own two signals, 32 and 33, are masked out.
        return [int(mask, 16) & ~(3 << 31) for mask in masks]

    assert seen(*wrapper, DRMON[0], "-Sc", show) == seen(DRMON[0], "-Sc", show)
    assert signals(*wrapper) == signals()
    os.close(reading)
    os.close(writing)


def settle(actor):
    """Wait until the wrapper has handled every earlier signal, and return the first to arrive."""
    actor.popen.send_signal(40)
    return actor.do(TAKE)[0]


def test_each_signal_arrives_once_whether_sent_to_the_wrapper_or_its_group(wrapper):
    with Actor(wrapper, start_new_session=True) as actor:
        actor.do(BLOCK)
        assert settle(actor) == 40
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
            # While stopped, the wrapper cannot forward a copy so soon that the kernel merges the
            # two.
            actor.popen.send_signal(signal.SIGSTOP)
            os.killpg(actor.popen.pid, number)
            assert actor.do(TAKE) == (number, os.getpid())
            actor.popen.send_signal(signal.SIGCONT)
            assert settle(actor) == 40
            actor.popen.send_signal(number)
            assert actor.do(TAKE) == (number, actor.popen.pid)
        actor.do("os.setpgid(0, 0)")
        os.killpg(actor.popen.pid, signal.SIGTERM)
        assert actor.do(TAKE) == (signal.SIGTERM, actor.popen.pid)


def test_ctrl_c_on_a_terminal_arrives_once(wrapper):
    keyboard, terminal = pty.openpty()
    with Actor(
        wrapper,
        start_new_session=True,
        stderr=terminal,
        preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
    ) as actor:
        assert actor.do("os.isatty(2) and os.tcgetpgrp(2) == os.getpgrp()")
        actor.do(BLOCK)
        assert settle(actor) == 40
        actor.popen.send_signal(signal.SIGSTOP)
        os.write(keyboard, b"\x03")
        assert actor.do(TAKE) == (signal.SIGINT, 0)
        actor.popen.send_signal(signal.SIGCONT)
        assert settle(actor) == 40
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_job_control_stops_and_continues_both(wrapper, send):
    with Actor(wrapper, process_group=0) as actor:
        actor.do(BLOCK)
        assert settle(actor) == 40
        both = [psutil.Process(pid) for pid in (actor.popen.pid, actor.pid)]
        send(actor.popen.pid, signal.SIGTSTP)
        wait_for(lambda: all(process.status() == psutil.STATUS_STOPPED for process in both))
        send(actor.popen.pid, signal.SIGCONT)
        assert settle(actor) == 40
        (helper,) = [child for child in both[0].children() if child.pid != actor.pid]
    assert actor.popen.returncode == 0 and not helper.is_running()


def test_the_wrapper_does_not_wait_for_daemons(wrapper):
    reading, writing = os.pipe()
    command = [*wrapper, "sh", "-c", "exec 3<&0; cat <&3 &"]
    assert (
        subprocess.run(command, stdin=reading, env=clean_environment(), timeout=30).returncode == 0
    )
    os.close(reading)
    # This would fail if the daemon, the only reader left, had been ended.
    assert os.write(writing, b"\n") == 1
    os.close(writing)


def test_the_state_directories_that_are_searched_for_an_agent(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    places = [str(place) for place in state_dirs(RunSettings())]
    assert places == ["/state/drmon", "/var/lib/drmon/host", "/var/lib/drmon"]
