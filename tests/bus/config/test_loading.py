import os
import re
from pathlib import Path

import pytest

from drmon_bus.config.loading import load
from drmon_bus.config.settings import SECTIONS, DaemonSettings, HostSettings, SchedulerSettings
from drmon_bus.errors import FatalError
from tests.harness.mutation import mutants
from tests.harness.processes import drmon


@pytest.fixture
def file(tmp_path, monkeypatch):
    """An empty drmon.toml in the working directory, and no variables."""
    for name in [name for name in os.environ if name.startswith("DRMON_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "drmon.toml"
    path.touch()
    return path


def test_flag_beats_variable_beats_section_beats_shared_key(file, monkeypatch):
    assert load(HostSettings, {}).interval == 10
    file.write_text("interval = 1")
    assert load(HostSettings, {}).interval == 1
    file.write_text("interval = 1\n[host]\ninterval = 2")
    assert load(HostSettings, {}).interval == 2
    assert load(SchedulerSettings, {}).interval == 1
    monkeypatch.setenv("DRMON_INTERVAL", "3")
    assert load(HostSettings, {"interval": None}).interval == 3
    assert load(HostSettings, {"interval": "4"}).interval == 4
    assert load(HostSettings, {"interval": ".5"}).interval == 0.5


def test_an_empty_variable_is_not_a_setting(file, monkeypatch):
    file.write_text('cluster = "west"')
    monkeypatch.setenv("DRMON_CLUSTER", "")
    assert load(DaemonSettings, {}).cluster == "west"


def test_the_first_file_found_is_the_only_one_read(file, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    (tmp_path / "home/drmon").mkdir(parents=True)
    (tmp_path / "home/drmon/drmon.toml").write_text('cluster = "home"\nslots = 5')
    for name in ("variable", "flag"):
        (tmp_path / name).write_text(f'cluster = "{name}"')
    file.write_text('cluster = "here"')
    assert load(HostSettings, {}) == HostSettings(cluster="here")
    file.unlink()
    assert load(HostSettings, {}) == HostSettings(cluster="home", slots=5)
    monkeypatch.setenv("DRMON_CONFIG", "variable")
    assert load(HostSettings, {}).cluster == "variable"
    assert load(HostSettings, {}, "flag").cluster == "flag"


def test_a_file_saved_on_windows_with_keys_spelled_as_flags(file):
    file.write_bytes(b'\xef\xbb\xbf[host]\r\noutbox-size = "12"\r\n')
    assert load(HostSettings, {}).outbox_size == 12


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"intervall = 1", "unknown setting 'intervall'; did you mean interval?"),
        (b"[hosts]", "unknown section [hosts]; there are daemon, host"),
        (b"[daemon]\nslots = 1", "[daemon] unknown setting 'slots'"),
        (b"[host]\ninterval = 0", "[host] interval: 0 will not do: expected a number >= 0.1"),
        (b"interval = nan", "interval: nan will not do"),
        (b'interval = "10s"', "interval: '10s' will not do: expected a number"),
        (b"slots = 1.5", "slots: 1.5 will not do: expected a whole number"),
        (b"slots = true", "slots: True will not do"),
        (b"cluster = 7", "cluster: 7 will not do: expected text"),
        (b'broker = "http://head"', "broker: expected mqtt://HOST:PORT"),
        (b"cluster = west", "is not valid TOML: Invalid value (at line 1"),
        ('cluster = "x"'.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(file, content, complaint):
    file.write_bytes(content)
    with pytest.raises(FatalError, match=f"^drmon.toml.*{re.escape(complaint)}[^\n]*$"):
        load(HostSettings, {})


@pytest.mark.parametrize(
    ("args", "env", "start"),
    [
        (["--listen", "nowhere"], {}, "--listen: expected HOST:PORT"),
        ([], {"DRMON_END_GRACE": "soon"}, "DRMON_END_GRACE: 'soon' will not do"),
        (["--cluster", " "], {}, "--cluster: '' will not do"),
        (["--config", "/nonexistent"], {}, "cannot read /nonexistent: No such file"),
    ],
)
def test_the_command_gives_one_line(args, env, start):
    done = drmon("daemon", *args, env=env)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: {start}") and done.stderr.count("\n") == 1


def test_a_user_keeps_state_at_home_and_root_in_var(monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert HostSettings().state_path == Path("/home/alice/.local/state/drmon")
    assert HostSettings(state_dir="~/x").state_path == Path("/home/alice/x")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert HostSettings().state_path == Path("/var/lib/drmon")


def test_another_users_file_in_the_working_directory_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DRMON_CONFIG", raising=False)
    Path("drmon.toml").write_text("interval = 3")
    assert load(HostSettings, {}).interval == 3
    if os.geteuid() == 0:
        os.chown("drmon.toml", 15001, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 15001)
    with pytest.raises(FatalError, match="another user's"):
        load(HostSettings, {})
    assert load(HostSettings, {}, "drmon.toml").interval == 3


def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path):
    example = (Path(__file__).parents[3] / "systemd/drmon.toml").read_text()
    settings = "".join(line for line in example.splitlines(True) if not line.startswith("#"))
    outcomes = set()
    for mutant in mutants(settings, 300, seed=1):
        (tmp_path / "drmon.toml").write_text(mutant)
        for kind in SECTIONS.values():
            try:
                outcomes.add(type(load(kind, {}, str(tmp_path / "drmon.toml"))))
            except FatalError as error:
                outcomes.add("refused by name" if "drmon.toml" in str(error) else error)
    assert outcomes == {"refused by name", *SECTIONS.values()}
