"""The shipped units under the real systemd. They are looked at after the jobs have run."""

import pytest

from tests.harness.vm_lab import UNITS


@pytest.mark.parametrize("unit", UNITS.split())
def test_a_unit_has_run_from_the_wheel_as_drmon_without_a_fault(machine, unit):
    shown = machine.run(f"systemctl show {unit} -p ActiveState,NRestarts,MainPID,DropInPaths")
    state = dict(line.split("=", 1) for line in shown.splitlines())
    assert (state["ActiveState"], state["NRestarts"], state["DropInPaths"]) == ("active", "0", "")
    user, *command = machine.run(f"ps -o user=,args= -p {state['MainPID']}").split()
    assert user == "drmon" and "/opt/drmon/bin/drmon" in command
    log = machine.run(f"journalctl --no-pager -u {unit}")
    assert "connected to the broker" in log
    assert "Traceback" not in log and "ERROR" not in log, log


def test_the_host_agent_may_open_a_gpu_whose_driver_loads_after_it(machine):
    """With no driver behind the device, an open that the unit allows finds no device."""

    def opening(unit):
        procs = f"/sys/fs/cgroup/system.slice/{unit}.service/cgroup.procs"
        return machine.run(f"! bash -c 'echo $$ >{procs} && : <>/dev/late-gpu' 2>&1")

    machine.run("mknod -m 666 /dev/late-gpu c 195 255")
    assert "No such device or address" in opening("drmon-host-agent")
    assert "Operation not permitted" in opening("drmon-daemon")
