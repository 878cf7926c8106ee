"""A stand-in for NVIDIA's library, built from stand_ins/nvml.c."""

import subprocess
from pathlib import Path

from tests.harness.waiting import need

SOURCE = Path(__file__).parents[1] / "stand_ins" / "nvml.c"
NOT_SUPPORTED, LOST = -3, -15


class Nvml:
    def __init__(self, folder):
        library = folder / "libnvidia-ml.so.1"
        subprocess.run([need("gcc", "gcc"), "-shared", "-fPIC", "-o", library, SOURCE], check=True)
        self._path = folder / "devices"
        self.environment = {"LD_LIBRARY_PATH": str(folder), "NVML_DEVICES": str(self._path)}

    def sessions(self):
        """How often the library was started, and the indexes of the devices that it has open."""
        starts, bits = map(int, self._path.with_suffix(".open").read_text().split())
        return starts, [index for index in range(32) if bits >> index & 1]

    def set(self, *devices):
        """Each device is (mig, percent, milliwatts, pid, bytes, ...).

        A negative pid is a graphics process.
        """
        new = self._path.with_suffix(".new")
        new.write_text("".join(f"{' '.join(map(str, device))}\n" for device in devices))
        new.replace(self._path)
