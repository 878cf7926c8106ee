"""Runs a benchmark again inside namespaces: its own, or those of a lab's master host."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from benchmarks.results import BenchmarkError
from benchmarks.rig import ROOT

#: The flag that tells the second run from the first.
INSIDE = "--inside"
_PROGRAMS = {
    "gridengine": ("/usr/lib/gridengine/sge_qmaster", "/usr/lib/gridengine/sge_execd", "qsub"),
    "slurm": ("slurmctld", "slurmd", "sbatch", "munged"),
}


def installed(program: str) -> str | None:
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def in_own_namespaces(module: str) -> None:
    """In a PID namespace, the benchmark sees only its own processes, and none outlives it."""
    if _can_run(module, "unshare", "mosquitto_sub"):
        _run_again(module, ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"], "host")


def in_lab(module: str, system: str, settings: Mapping[str, str]) -> None:
    if not _can_run(f"{module} on {system}", "unshare", "ip", "mosquitto_sub", *_PROGRAMS[system]):
        return
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with tempfile.TemporaryDirectory(prefix="drmon-lab-", dir="/tmp") as folder:
        # The lab's users must be able to enter the folder.
        os.chmod(folder, 0o755)
        given = {**settings, "GE_LAB_DIR": f"{folder}/lab", "SLURM_LAB_DIR": f"{folder}/lab"}
        variables = (f"{name}={value}" for name, value in given.items())
        lab = ["env", *variables, "bash", str(ROOT / f"tests/labs/{system}-lab")]
        try:
            if subprocess.call([*lab, "up"], stdout=subprocess.DEVNULL):
                raise BenchmarkError(f"the {system} lab did not start")
            _run_again(module, [*lab, "exec", "master"], system)
        finally:
            subprocess.call([*lab, "down"])


def _can_run(what: str, *programs: str) -> bool:
    if missing := [program for program in programs if not installed(program)]:
        print(f"\nSkipped {what}: {missing[0]} is not installed")
    elif os.geteuid() or subprocess.call(["unshare", "--net", "--mount", "true"]):
        print(f"\nSkipped {what}: it needs root, and a machine that allows namespaces")
    else:
        return True
    return False


def _run_again(module: str, prefix: list[str], place: str) -> None:
    command = [sys.executable, "-m", f"benchmarks.{module}", *sys.argv[1:], INSIDE, place]
    sys.stdout.flush()
    with subprocess.Popen([*prefix, *command], cwd=ROOT) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            # The child has had the Ctrl-C too, and needs time to remove its cgroups and children.
            process.wait()
            raise
    if status:
        raise SystemExit(status)
