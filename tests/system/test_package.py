"""The Debian package: what it holds, and what dpkg does with it where no systemd runs."""

import contextlib
import re
import subprocess
from importlib.metadata import distributions

import pytest
from packaging.utils import canonicalize_name

from deb.libraries import find_faults
from tests.harness.install.package import build_package, run_builder
from tests.harness.install.scratch_root import ScratchRoot
from tests.harness.manual import ROOT
from tests.harness.waiting import need

INSTALL = "dpkg --install /srv/drmon/drmon.deb"
UNIT = "/etc/systemd/system/drmon-daemon.service"
ENABLED = "/etc/systemd/system/multi-user.target.wants/drmon-daemon.service"
# The layout of an install from wheels. tests/vm upgrades a real one.
FROM_WHEELS = f"""
share=/opt/drmon-1/lib/python3.x/site-packages/drmon/share
mkdir -p $share /opt/drmon-1/bin /etc/sysusers.d $(dirname {ENABLED})
cp -r /srv/drmon/systemd $share/
printf '#!/bin/sh\\necho old\\n' >/opt/drmon-1/bin/drmon
chmod +x /opt/drmon-1/bin/drmon
ln -s /opt/drmon-1 /opt/drmon
ln -s /opt/drmon/bin/drmon /usr/local/bin/
cp $share/systemd/*.service /etc/systemd/system/
cp $share/systemd/drmon.sysusers /etc/sysusers.d/drmon.conf
ln -s {UNIT} {ENABLED}
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(["cp", "-r", ROOT / "systemd", folder], check=True)
    return build_package(folder).rename(folder / "drmon.deb")


@pytest.fixture(scope="module")
def tree(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    subprocess.run(["dpkg-deb", "--raw-extract", package, folder], check=True)
    return folder


@pytest.fixture
def root(site, package):
    with contextlib.closing(ScratchRoot(site, package.parent)) as root:
        yield root


def test_the_package_has_no_path_of_the_builder_and_only_root_may_write(package, tree):
    files = [file for file in tree.rglob("*") if file.is_file() and not file.is_symlink()]
    paths = re.compile(
        re.escape(f"{ROOT}/".encode()) + rb"|/drmon-deb-|file:///tmp/|/\.venv-test/b"
    )
    assert [f for f in files if f.suffix != ".md" and paths.search(f.read_bytes())] == []
    listing = subprocess.check_output(["dpkg-deb", "--contents", package], text=True)
    modes = "-rw-r--r--", "-rwxr-xr-x", "drwxr-xr-x", "lrwxrwxrwx"
    rows = [line.split() for line in listing.splitlines()]
    assert {tuple(row[:2]) for row in rows} == {(mode, "root/root") for mode in modes}
    assert all(row[5].startswith("./usr/") for row in rows[1:])


def test_the_packages_libraries_are_the_pinned_ones_with_their_licences_and_bytecode(tree):
    (site,) = tree.glob("usr/lib/drmon/lib/*/site-packages")
    pins = re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text())
    pinned = {canonicalize_name(name): version for name, version in pins}
    notice = (tree / "usr/share/doc/drmon/copyright").read_text()
    libraries = [each for each in distributions(path=[str(site)]) if each.name != "drmon"]
    assert len(libraries) > 20
    for library in libraries:
        assert library.version == pinned[canonicalize_name(library.name)]
        assert re.search(rf"\n{library.name} {library.version}\nLicence: \w", notice)
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notice
    assert len(list(site.rglob("*.pyc"))) == len(list(site.rglob("*.py")))


def test_the_package_leaves_out_pyarrow_and_unused_files_and_still_loads_the_daemon(tree):
    (site,) = tree.glob("usr/lib/drmon/lib/*/site-packages")
    assert [*site.glob("pyarrow*"), *site.glob("numpy/**/tests"), *site.glob("zst*/_cffi*")] == []
    script = (
        "import drmon_daemon.service, numpy, zstandard as z; "
        "print(numpy.median([1, 2, 6]), z.decompress(z.compress(b'job')), numpy.__file__)"
    )
    command = [tree / "usr/lib/drmon/bin/python", "-I", "-B", "-c", script]
    assert subprocess.check_output(command, text=True).startswith(f"2.0 b'job' {site}")


def test_the_packages_units_differ_from_the_wheels_only_in_the_program(tree):
    units = list((ROOT / "systemd").glob("*.service"))
    assert len(units) == 3
    for unit in units:
        text = (tree / "usr/lib/systemd/system" / unit.name).read_text()
        assert "/opt/drmon" not in text
        assert text.replace("=/usr/bin/drmon ", "=/opt/drmon/bin/drmon ") == unit.read_text()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--python", "13"], "3.13 for Debian 13"),
        (["--python", "3.10"], "3.11 or later"),
        (["--architecture", "x86_64"], "amd64 or arm64"),
        (["--python", "3.11", "--output", "README.md/dist"], "cannot make README.md/dist"),
    ],
)
def test_a_bad_target_is_refused(args, words):
    done = run_builder(*args)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def test_a_library_that_is_unpinned_or_that_only_the_target_needs_stops_the_build(tmp_path):
    (tmp_path / "one-1.dist-info").mkdir()
    (tmp_path / "one-1.dist-info/METADATA").write_text(
        'Name: One\nVersion: 1\nRequires-Dist: two; python_version < "3.13"\n'
    )
    pins = tmp_path / "pins"
    pins.write_text("# None.\n")
    assert list(find_faults(tmp_path, pins, "3.13", "x86_64")) == [
        "one has no version in pins; add one==1"
    ]
    pins.write_text("one==1\n")
    assert list(find_faults(tmp_path, pins, "3.11", "x86_64")) == [
        "one needs two on Python 3.11; build with that Python"
    ]


def test_install_reinstall_remove_and_purge(root):
    need("systemctl", "systemd")
    root.run(f"{INSTALL}; getent passwd drmon")
    # As at an image's first boot.
    root.run("systemctl --root=/ --preset-mode=enable-only preset drmon-{daemon,host-agent}")
    assert root.run("find /etc/systemd -name 'drmon*'") == ""
    # As an environment module for another Python leaves things.
    root.run("mkdir /tmp/modules; echo 'raise SystemExit(9)' >/tmp/modules/click.py")
    as_user = "runuser -u nobody -- env PYTHONHOME=/nowhere PYTHONPATH=/tmp/modules"
    assert "drmon, version" in root.run(f"{as_user} drmon --version")
    imports = root.run("runuser -u nobody -- /usr/lib/drmon/bin/python -v -m drmon jobs --help")
    assert "jobs.cpython" in imports and not re.search(r"code object from /usr/lib/drmon", imports)
    completing = """
        source /usr/share/bash-completion/completions/drmon
        COMP_LINE='drmon doc' COMP_POINT=9 _drmon drmon doc; echo $COMPREPLY
    """
    assert root.run(completing) == "doctor\n"
    assert root.run(f"{INSTALL} >/dev/null; dpkg --verify drmon | grep -v /doc/ || true") == ""

    root.run("mkdir -p /var/lib/drmon /etc/drmon; echo 1 | tee /var/lib/drmon/db /etc/drmon/key")
    root.run(f"mkdir -p $(dirname {ENABLED}); ln -s /usr/lib/systemd/system/drmon-d* {ENABLED}")
    root.run(f"dpkg --remove drmon; test ! -e /usr/lib/drmon; test -L {ENABLED}")
    said = root.run(f"dpkg --purge drmon; test ! -L {ENABLED}; getent passwd drmon")
    assert "kept /var/lib/drmon" in said and "kept /etc/drmon" in said
    assert root.run("cat /var/lib/drmon/db /etc/drmon/key") == "1\n1\n"


def test_an_image_needs_no_part_of_systemd(root):
    root.run("userdel drmon || true; rm -f /usr/bin/systemd-sysusers /usr/bin/systemctl")
    assert re.search(r"\(drmon\) gid=\d+\(drmon\)", root.run(f"{INSTALL}; id drmon"))


def test_the_package_takes_over_from_wheels_and_leaves_their_environment_as_it_was(root):
    edited = "/etc/systemd/system/drmon-host-agent.service"
    old = "tar -c /opt/drmon-1 2>/dev/null | md5sum"
    before = root.run(f"{FROM_WHEELS}\nsed -i s/Nice=-10/Nice=0/ {edited}; {old}")
    said = root.run(INSTALL)
    assert f"{edited} has changes of yours" in said and "still in /opt/drmon-1" in said
    assert root.run("ls /etc/systemd/system/drmon-* /etc/sysusers.d/drmon* 2>&- || true") == (
        f"{edited}\n"
    )
    assert "ExecStart=/usr/bin/drmon daemon" in root.run(f"cat {ENABLED}")
    for program in ("drmon", "/opt/drmon/bin/drmon", "/opt/drmon/bin/python -m drmon"):
        assert "drmon, version" in root.run(f"{program} --version")
    root.run("dpkg --purge drmon; test ! -L /opt/drmon; test ! -L /usr/local/bin/drmon")
    assert root.run(old) == before


def test_the_package_is_refused_while_another_drmon_would_run_in_its_place(root):
    drop_in = f"{UNIT}.d/flags.conf"
    root.run(f"{FROM_WHEELS}\nmkdir {UNIT}.d; ln -sf /opt/drmon-1/bin/drmon /usr/local/bin/")
    root.run(
        f"printf '[Service]\\nExecStart=\\nExecStart=-/opt/drmon-1/bin/drmon daemon' >{drop_in}"
    )
    said = root.run(INSTALL, status=1)
    assert f"{drop_in} runs /opt/drmon-1/bin/drmon" in said and "would hide /usr/bin/drmon" in said
    assert root.run(f"test -f {UNIT}; test ! -e /usr/bin/drmon; /opt/drmon/bin/drmon") == "old\n"
    root.run(f"sed -i s,opt/drmon-1,usr, {drop_in}; rm /usr/local/bin/drmon; {INSTALL}")


def test_a_link_that_other_machines_share_is_not_moved(root):
    # df takes a file system for remote by the colon in its source.
    root.run(f"mount -t tmpfs files:/opt /opt\n{FROM_WHEELS}")
    assert "would hide /usr/bin/drmon" in root.run(INSTALL, status=1)
    assert "still another drmon" in root.run(f"rm /usr/local/bin/drmon; {INSTALL}")
    assert root.run(f"test ! -e {UNIT}; /opt/drmon/bin/drmon") == "old\n"
