"""The same actions in each batch system's own commands, so that one test covers them all."""

import contextlib

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.htcondor import BRISK, htcondor_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.labs.workload import Home
from tests.harness.waiting import wait_for


class GridEngine:
    user, queue, submit_host, original = "alice", "all.q", "master", "KNOWN"
    suspends_parallel_jobs, suspension_frees_slots = True, False

    def __init__(self, lab):
        self.lab = lab
        lab.run("master", "qconf", "-mattr", "queue", "slots", "4", "all.q@node1")

    def _own(self, *command):
        return self.lab.run("alice@master", *command)

    def submit(self, script, *, held=False, minutes=10, reservation=None, slots=1):
        flags = ["-r", "y", "-q", "all.q", "-l", f"h_rt=0:{minutes}:0"]
        flags += ["-h"] if held else []
        flags += ["-ar", reservation] if reservation else []
        flags += ["-pe", "mpi", slots, "-masterq", "all.q@node1"] if slots > 1 else []
        return self.lab.qsub(*flags, script)

    def start_on(self, host):
        """How a job script starts a slave task."""
        return f"/usr/bin/qrsh -inherit -nostdin {host}"

    def reserve_four_and_eight(self):
        granted = self._own("qrsub", "-d", "1800", "-pe", "mpi", "12", "-q", "all.q")
        return granted.split()[3]

    def hold(self, job):
        self._own("qhold", job)

    def release(self, job):
        self._own("qrls", job)

    def set_minutes(self, job, minutes):
        self._own("qalter", "-l", f"h_rt=0:{minutes}:0", job)

    def suspend(self, job):
        self._own("qmod", "-sj", job)

    def resume(self, job):
        self._own("qmod", "-usj", job)

    def requeue_held(self, job):
        self.hold(job)
        self._own("qmod", "-rj", job)
        # An execd refuses a job while it still has the last attempt.
        wait_for(lambda: not list(self.lab.folder.glob(f"spool/execd/*/active_jobs/{job}.*")))

    def cancel(self, job):
        self._own("qdel", job)


class Slurm:
    user, queue, submit_host, original = "lab", "batch", "master", "KNOWN"
    suspends_parallel_jobs, suspension_frees_slots = True, True

    def __init__(self, lab):
        self.lab, self._requeued = lab, set()

    def _own(self, *args):
        self.lab.run("lab@master", "scontrol", *args)

    def _admin(self, *args):
        self.lab.run("master", "scontrol", *args)

    def submit(self, script, *, held=False, minutes=10, reservation=None, slots=1):
        flags = ["--requeue", "-t", minutes, "-n", slots, "-D", script.parent]
        flags += ["-H"] if held else []
        flags += ["--reservation", reservation] if reservation else []
        return self.lab.sbatch(*flags, script)

    def start_on(self, host):
        return f"srun --overlap -N 1 -n 1 -w {host}"

    def reserve_four_and_eight(self):
        create = ("create", "reservation", "Users=lab", "StartTime=now", "Duration=30")
        course = (*create, "ReservationName=course", "Nodes=node1,node2")
        if "22.05" in self.lab.run("master", "scontrol", "--version"):
            self._admin(*course, "CoreCnt=4,8")
        else:
            # Later releases take only a total, so the rest of node1 is put out of reach.
            self._admin(*create, "ReservationName=rest", "Nodes=node1", "CoreCnt=4")
            self._admin(*course, "CoreCnt=12")
            self._admin("delete", "ReservationName=rest")
        return "course"

    def hold(self, job):
        self._own("hold", job)

    def release(self, job):
        if job in self._requeued:
            self.lab.hurry(job)
        self._admin("release", job)

    def set_minutes(self, job, minutes):
        self._own("update", f"JobId={job}", f"TimeLimit={minutes}")

    def suspend(self, job):
        self._admin("suspend", job)

    def resume(self, job):
        self._admin("resume", job)

    def requeue_held(self, job):
        self._own("requeuehold", job)
        self._requeued.add(job)

    def cancel(self, job):
        self.lab.run("lab@master", "scancel", job)


class HTCondor:
    user, queue, submit_host, original = "lab", "pool", "pool", "UNKNOWN"
    #: condor_suspend evicts a parallel job.
    suspends_parallel_jobs = False
    suspension_frees_slots = False
    #: Each node runs the whole script: node 0 waits for the others, which do their host's part.
    ON = """#!/bin/bash
    host=$1; shift
    mkfifo $host.end
    case $_CONDOR_PROCNO$HOSTNAME in
        0*) read -r <$host.end ;;
        ?$host) "$@"; echo >$host.end ;;
    esac
    """

    def __init__(self, lab):
        self.lab = lab
        self._on = Home(lab, "lab").script("on", self.ON)

    def _own(self, command, job, *args):
        self.lab.act(command, job, *args)

    def submit(self, script, *, held=False, minutes=10, reservation=None, slots=1):
        lines = [f"allowed_job_duration = {60 * minutes}", f"hold = {held}"]
        lines.append("should_transfer_files = no")
        if slots > 1:
            # The job gets all three slots, and its node 0 gets the smallest.
            lines += ["universe = parallel", "machine_count = 3", "rank = -Cpus"]
        else:
            lines.append("requirements = Cpus == 1")
        return self.lab.submit(script, *lines)

    def start_on(self, host):
        return f"{self._on} {host}"

    def reserve_four_and_eight(self):
        """HTCondor has no reservations, so the lab's nodes have exactly that many CPUs."""

    def hold(self, job):
        self._own("condor_hold", job)

    def release(self, job):
        self._own("condor_release", job)

    def set_minutes(self, job, minutes):
        self._own("condor_qedit", job, "AllowedJobDuration", 60 * minutes)

    def suspend(self, job):
        self._own("condor_suspend", job)

    def resume(self, job):
        self._own("condor_continue", job)

    def requeue_held(self, job):
        self.hold(job)

    def cancel(self, job):
        self._own("condor_rm", job)


@contextlib.contextmanager
def driver(system):
    """A lab of two nodes, and the driver for it."""
    if system == "slurm":
        with slurm_lab() as lab:
            yield Slurm(lab)
    elif system == "htcondor":
        with htcondor_lab(f"{BRISK}UNUSED_CLAIM_TIMEOUT = 5\n", nodes=True) as lab:
            yield HTCondor(lab)
    else:
        with gridengine_lab(nodes=2) as lab:
            yield GridEngine(lab)
