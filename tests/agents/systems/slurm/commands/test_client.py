"""Finding a cluster without running any of its commands."""

import pytest

from drmon_agents.systems.slurm.commands import client


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Slurm's commands are installed, and nothing is configured."""
    (tmp_path / "opt/bin").mkdir(parents=True)
    for name in ("squeue", "scontrol"):
        (tmp_path / "opt/bin" / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "opt/bin"))
    for name in ("SLURM_CONF", "SLURM_CONF_SERVER"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.mark.parametrize("folder", ["etc/slurm", "run/slurm/conf", "opt/etc"])
def test_a_file_is_found_unless_the_variable_names_another(root, folder, monkeypatch):
    assert not client.is_configured(root)
    (root / folder).mkdir(parents=True)
    (root / folder / "slurm.conf").touch()
    assert client.is_configured(root)
    monkeypatch.setenv("SLURM_CONF", "/nonexistent")
    assert not client.is_configured(root)


def test_a_configless_machine_is_found_if_it_has_the_commands(root, monkeypatch):
    monkeypatch.setenv("SLURM_CONF_SERVER", "master:6817")
    assert client.is_configured(root)
    (root / "opt/bin/squeue").unlink()
    assert not client.is_configured(root)
