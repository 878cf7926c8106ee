"""Real Open MPI jobs, on this machine or across a lab's hosts."""

import json
import subprocess
from pathlib import Path

from tests.harness.waiting import need, wait_for

SOURCE = Path(__file__).with_name("mpi.c")
#: For a job's script. mpirun finds the allocation, and starts its daemons with srun or qrsh. A
#: lab's hosts share /dev/shm and /tmp and have fewer CPUs than they claim, so ranks talk by TCP.
MPIRUN = (
    "env TMPDIR=${TMPDIR:-$HOME} mpirun --allow-run-as-root --oversubscribe --bind-to none"
    " --mca pml ob1 --mca btl tcp,self --mca mpi_yield_when_idle 1"
)


def build(folder, source=SOURCE):
    """Compile a C program into a folder, and return its path."""
    need("mpirun", "openmpi-bin")
    need("gcc", "gcc")
    program = folder / source.stem
    subprocess.run([need("mpicc", "libopenmpi-dev"), "-O1", "-o", program, source], check=True)
    program.chmod(0o755)
    return program


class Ranks:
    """One run of mpi.c, which has this folder to itself."""

    def __init__(self, folder, count):
        self.folder, self.count = folder, count
        folder.mkdir()
        folder.chmod(0o777)

    def tell(self, order):
        (self.folder / order).touch()

    def reports(self, line=0):
        """By rank: its host and its CPU time once it is ready or, in line 1, about to exit."""

        def read():
            logs = [(self.folder / f"rank{rank}").read_text() for rank in range(self.count)]
            assert all(log.count("\n") > line for log in logs)
            return [json.loads(log.split("\n")[line]) for log in logs]

        return wait_for(read, "the ranks' reports", 90)
