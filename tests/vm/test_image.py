"""The package for Debian 13, as this machine builds it, in a chroot of the image."""

import contextlib

from tests.harness.install.package import build_package
from tests.harness.install.scratch_root import ScratchRoot
from tests.harness.labs.vm import PYTHON, TREE, vm_lab
from tests.harness.manual import blocks


def test_the_package_installs_compiled_and_leaves_nothing_when_removed(site):
    with vm_lab() as machine:
        shared = machine.folder / "opt"
        build_package(shared, "--python", PYTHON).rename(shared / "drmon.deb")
        with contextlib.closing(ScratchRoot(site, shared, tree=TREE)) as image:
            image.run(*blocks("admin/install", "2. "))
            counts = [
                image.run(f"find /usr/lib/drmon -name '*.{end}' | wc -l") for end in ("py", "pyc")
            ]
            assert counts[0] == counts[1] and int(counts[0]) > 1000
            assert "Usage" in image.run("runuser -u alice -- drmon setup --help")
            image.run("dpkg --remove drmon; test ! -e /usr/lib/drmon")
