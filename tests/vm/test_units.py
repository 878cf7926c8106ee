"""The shipped units under the real systemd. They are looked at after the jobs have run."""

import pytest

from tests.harness.labs.vm import UNITS


@pytest.mark.parametrize("unit", UNITS.split())
def test_a_unit_has_run_from_the_package_without_a_fault(cluster, unit):
    shown = cluster.run(f"systemctl show {unit} -p ActiveState,NRestarts,MainPID")
    state = dict(line.split("=", 1) for line in shown.splitlines())
    assert (state["ActiveState"], state["NRestarts"]) == ("active", "0")
    user, *command = cluster.run(f"ps -o user=,args= -p {state['MainPID']}").split()
    # Under PrivateData, and with no slurmdbd, only SlurmUser sees every job.
    assert user == ("slurm" if "scheduler" in unit else "drmon") and "/usr/bin/drmon" in command
    log = cluster.run(f"journalctl --no-pager -u {unit}")
    assert "connected to the broker" in log
    assert "Traceback" not in log and "ERROR" not in log, log


def test_the_host_agent_may_open_a_gpu_whose_driver_loads_after_it(cluster):
    """With no driver behind the device, an open that the unit allows finds no device."""

    def opening(unit):
        procs = f"/sys/fs/cgroup/system.slice/{unit}.service/cgroup.procs"
        return cluster.run(f"! bash -c 'echo $$ >{procs} && : <>/dev/late-gpu' 2>&1")

    cluster.run("mknod -m 666 /dev/late-gpu c 195 255")
    assert "No such device or address" in opening("drmon-host-agent")
    assert "Operation not permitted" in opening("drmon-daemon")
