"""Slurm's entry in the registry."""

import subprocess
import sys


def test_the_host_agent_does_not_load_clustershell():
    code = "import sys, drmon_agents.systems.registry, drmon_agents.systems.slurm.node.survey;"
    code += "sys.exit('ClusterShell' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
