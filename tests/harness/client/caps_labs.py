"""Grid Engine and Slurm labs for the tests of caps, with the same configuration.

By default a job gets 4,320 minutes and 1,200 MB. node1 has 2,000 MB.
"""

import contextlib
import fcntl
import os
import subprocess

from tests.harness.client.jdl import HOOKS, expand_names
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import clean_environment


class Cluster:
    def __init__(self, lab, drmon_command):
        self.lab, self._drmon = lab, drmon_command
        self._gates = {}

    def as_user(self, *command, **options):
        return self.lab.run(f"{self.user}@master", *command, **options)

    def submit(self, name, requirements=None, directives=""):
        """Submit a job that waits for `finish`. Requirements go through the shipped hook."""
        script, gate = self.lab.folder / f"{name}.sh", self.lab.folder / f"{name}.gate"
        if name not in self._gates:
            self._gates[name] = gate.open("w")
            gate.chmod(0o644)
            fcntl.flock(self._gates[name], fcntl.LOCK_EX)
        script.write_text(f"#!/bin/sh\n{directives}\nexec flock --shared {gate} true\n")
        script.chmod(0o644)
        if requirements is None:
            return self.as_user(*self.command, script).strip()
        # The lab's users may be unable to read the checkout, so root runs the hook and opens its
        # folder to them.
        hook = [HOOKS / "submit-with-caps", expand_names(requirements), script, *self.caps_options]
        opener = ["sh", "-c", 'chmod -R a+rX "${0%/*}" && exec "$@" "$0"', "{}"]
        submission = [*opener, *self.lab.prefix(f"{self.user}@master"), *self.command]
        environment = clean_environment(DRMON=self._drmon, TMPDIR=str(self.lab.folder))
        return subprocess.check_output(
            [*hook, "--", *submission], env=environment, text=True
        ).strip()

    def finish(self, name):
        """Let the jobs of this name succeed."""
        self._gates.pop(name).close()

    def clear(self):
        """Cancel all jobs without waiting: the next test's jobs simply queue behind them."""
        self.as_user(*self.cancel_all, check=False)
        for name in list(self._gates):
            self.finish(name)


class GridEngine(Cluster):
    user = "alice"
    command = ("qsub", "-terse", "-q", "all.q", "-o", os.devnull, "-j", "y")
    caps_options = ("--for", "gridengine", "--memory-resource", "mem_free")
    cancel_all = ("qdel", "-u", user)

    @classmethod
    @contextlib.contextmanager
    def running(cls, drmon_command):
        with gridengine_lab(nodes=1) as lab:
            rows = lab.run("master", "qconf", "-sc").splitlines()
            rows = [row for row in rows if not row.startswith("mem_free ")]
            path = lab.folder / "run" / "complexes"
            path.write_text("\n".join([*rows, "mem_free mf MEMORY <= YES YES 1200M 0", ""]))
            lab.run("master", "qconf", "-Mc", path)
            lab.run("master", "qconf", "-mattr", "queue", "h_rt", "72:00:00", "all.q")
            lab.run(
                "master", "qconf", "-rattr", "exechost", "complex_values", "mem_free=2000M", "node1"
            )
            # A waiting job is planned at default_duration, whatever its queue's limit.
            lab.amend(
                ["-ssconf"], "-Msconf", default_duration="72:00:00", schedule_interval="0:0:1"
            )
            yield cls(lab, drmon_command)

    @contextlib.contextmanager
    def reserved(self, hours_ahead):
        start = self.as_user("date", "-d", f"+{hours_ahead} hours", "+%Y%m%d%H%M").strip()
        asked = ("-a", start, "-d", "3600", "-pe", "smp", "8", "-q", "all.q", "-l", "mem_free=1M")
        reservation = self.as_user("qrsub", *asked).split()[3]
        yield
        self.as_user("qrdel", reservation)

    def states(self):
        rows = map(str.split, self.as_user("qstat").splitlines()[2:])
        names = {"r": "running", "t": "running", "qw": "waiting"}
        return {row[0]: names.get(row[4], row[4]) for row in rows}

    def limits(self, job):
        """The hard requests, as Grid Engine took them."""
        lines = self.as_user("qstat", "-j", job).splitlines()
        return set(
            next(x for x in lines if x.startswith("hard resource_list")).split()[2].split(",")
        )


class Slurm(Cluster):
    user = "lab"
    command = ("sbatch", "--parsable", "-w", "node1", "-o", os.devnull)
    caps_options = ("--for", "slurm")
    cancel_all = ("scancel", "-u", user)

    @classmethod
    @contextlib.contextmanager
    def running(cls, drmon_command):
        with slurm_lab(node="Sockets=1 CoresPerSocket=8 RealMemory=2000") as lab:
            defaults = ("MaxTime=4320", "DefMemPerCPU=1200")
            lab.run("master", "scontrol", "update", "PartitionName=batch", *defaults)
            yield cls(lab, drmon_command)

    @contextlib.contextmanager
    def reserved(self, hours_ahead):
        asked = (f"StartTime=now+{hours_ahead}hours", "Duration=60", "Users=root", "Nodes=node1")
        self.lab.run("master", "scontrol", "create", "reservation", "ReservationName=soon", *asked)
        yield
        self.lab.run("master", "scontrol", "delete", "ReservationName=soon")

    def states(self):
        rows = map(str.split, self.as_user("squeue", "-h", "-o", "%A %t").splitlines())
        return {job: {"R": "running", "PD": "waiting"}.get(state, state) for job, state in rows}

    def limits(self, job):
        return set(self.as_user("squeue", "-h", "-j", job, "-o", "time=%l mem=%m").split())
