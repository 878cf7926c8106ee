"""Slurm jobs that end by printing what they and the kernel know of their use."""

import re
import subprocess
from pathlib import Path

from tests.harness.waiting import need, wait_for

SCRIPT = r"""#!/bin/bash
{directives}
PATH=/opt:$PATH
{body}
read -r job </proc/self/cgroup
job=/sys/fs/cgroup${{job#0::}}
for kind in cpu io memory; do
    read -r some <$job/$kind.pressure
    echo "stalled ${{some##*=}}"
done
while read -r key count; do
    if [[ $key = pgmajfault ]]; then echo "faults $count"; fi
done <$job/memory.stat
job=${{job%/step_batch/*}}
printf '%s\n' "$(<$job/cpu.stat)" "$(<$job/memory.events)" "mark $(<$job/memory.peak)" \
    "limit $(<$job/memory.max)" "cpus $SLURM_CPUS_ON_NODE"
times
"""
AWAIT_SWAP = """
read -r own </proc/self/cgroup
echo "${own#0::}" >waits-for-swap
until [[ -e may-swap ]]; do sleep 0.5; done
"""


def build_work(folder):
    for source in Path(__file__).parent.glob("*.c"):
        command = [need("gcc", "gcc"), "-O1", "-static", "-o", folder / source.stem, source]
        subprocess.run(command, check=True)


def make_swap(machine, beyond):
    """Has the script that runs `AWAIT_SWAP` swap what it holds beyond that size.

    Slurm's limits keep all other jobs out of swap.
    """
    machine.run(f"""
        fallocate -l 200M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap
        cd ~alice
        timeout 120 bash -c 'until [[ -s waits-for-swap ]]; do sleep 0.5; done'
        task=/sys/fs/cgroup$(<waits-for-swap)
        for folder in $task $task/.. $task/../.. $task/../../..; do
            echo max >$folder/memory.swap.max
        done
        echo {beyond} >$task/memory.high
        touch may-swap
    """)


def submit(machine, name, directives, body, user="alice"):
    text = SCRIPT.format(directives="\n".join(directives), body=body)
    return machine.run(f"sbatch --parsable -J {name}", user, input=text).strip()


def drain(machine):
    """Wait for every job to end. The timeout is by the virtual machine's own clock."""
    machine.run("timeout 300 bash -c 'while [[ $(squeue -h) ]]; do sleep 3; done'")


class Run:
    """An ended job: `info` is drmon's account of it, and the rest is from its own output."""

    def __init__(self, machine, job_id):
        self.output = output = machine.run(f"cat ~alice/slurm-{job_id}.out")

        def figures(key):
            return [float(text) for text in re.findall(rf"(?m)^{key} ([\d.]+)$", output)]

        def ended():
            info = machine.get(f"jobs/{job_id}")
            assert info["jobState"] in ("DONE", "FAILED"), info
            assert info["tasks"] and all(task["finishTime"] for task in info["tasks"]), info
            return info

        self.info = wait_for(ended, f"drmon to show the end of job {job_id}", 120)
        print(output, self.info)
        #: The most memory that one run of `work` held.
        self.held = 1024 * max(figures("(?:0: )?held"), default=0)
        #: The job cgroup's figures. They include slurmstepd, and the high-water mark includes page
        #: cache.
        (self.mark,), (self.limit,) = figures("mark"), figures("limit")
        self.cgroup_cpu_time = figures("usage_usec")[0] / 1e6
        (self.oom_kills,), (self.cpus,) = figures("oom_kill"), figures("cpus")
        #: Of the script's own cgroup: the CPU, I/O and memory pressure, and the major faults.
        self.stalled = [microseconds / 1e6 for microseconds in figures("stalled")]
        (self.major_faults,) = figures("faults")
        #: The CPU time of each step that `srun --label` ran.
        self.step_cpu_times = figures("0: cpu")
        times = re.findall(r"(\d+)m([\d.]+)s", output)
        self.script_cpu_time = sum(60 * int(minutes) + float(rest) for minutes, rest in times)
        self.cpu_time = self.script_cpu_time + sum(self.step_cpu_times)
