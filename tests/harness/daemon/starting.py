"""Starts a daemon that is expected to refuse."""

from tests.harness.processes import drmon, free_port


def refusal(site, *args):
    """The one line with which the daemon declines to start."""
    usual = ["--broker", site.broker_url, "--listen", f"127.0.0.1:{free_port()}"]
    done = drmon("daemon", *usual, "--state-dir", site.folder / "daemon", *args)
    assert done.returncode != 0 and done.stdout == ""
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr
