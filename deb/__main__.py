"""`make deb`. The package is a virtual environment in /usr/lib/drmon on the system's Python."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from deb import libraries
from drmon_schemas import __version__

HERE = Path(__file__).parent
CHECKOUT = HERE.parent
PREFIX = "usr/lib/drmon"
COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/drmon",
    "zsh": "usr/share/zsh/vendor-completions/_drmon",
    "fish": "usr/share/fish/vendor_completions.d/drmon.fish",
}


def output_of(*command: str | Path) -> str | None:
    """The command's output, or None if the program is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def version_of(python: str) -> str | None:
    return output_of(python, "-I", "-c", "import sys; print(*sys.version_info[:2], sep='.')")


def source_time() -> int:
    """The time for the package's version, so that apt sees a later commit as an upgrade."""
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        if not given.isdecimal():
            raise click.UsageError(f"SOURCE_DATE_EPOCH must be a number of seconds, not {given!r}")
        return int(given)
    git = ("git", "-C", CHECKOUT)
    if (CHECKOUT / ".git").exists() and output_of(*git, "status", "--porcelain") == "":
        return int(output_of(*git, "log", "-1", "--format=%ct") or time.time())
    return int(time.time())


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def add_program(tree: Path, python: str) -> None:
    programs = tree / PREFIX / "bin"
    write(tree / PREFIX / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
    write(programs / "drmon", (HERE / "drmon").read_text(), 0o755)
    link(tree / "usr/bin/drmon", programs / "drmon")
    for name in ("python", "python3"):
        (programs / name).symlink_to(f"/usr/bin/python{python}")
    for shell, path in COMPLETIONS.items():
        command = [sys.executable, "-m", "drmon", "completion", shell]
        write(tree / path, subprocess.check_output(command, text=True))


def add_data(tree: Path, site: Path) -> None:
    share, manual = site / "drmon/share", tree / "usr/share/doc/drmon"
    link(tree / "usr/share/drmon", share)
    for unit in (share / "systemd").glob("*.service"):
        text = unit.read_text().replace("=/opt/drmon/bin/drmon ", "=/usr/bin/drmon ")
        write(unit, text)
        write(tree / "usr/lib/systemd/system" / unit.name, text)
    # Without this preset, an image's first boot would enable all three services on every node.
    write(tree / "usr/lib/systemd/system-preset/80-drmon.preset", "disable drmon-*.service\n")
    write(tree / "usr/lib/sysusers.d/drmon.conf", (share / "systemd/drmon.sysusers").read_text())
    write(manual / "copyright", "\n\n".join(libraries.licences(site)) + "\n")
    # drmon's messages refer to the manual, and a cluster may have no other copy of it.
    shutil.copytree(CHECKOUT / "docs", manual / "docs")
    for name in ("README.md", "CHANGELOG.md"):
        shutil.copy(CHECKOUT / name, manual)


def normalise(tree: Path, moment: int) -> None:
    """Set modes and times, so that neither the umask nor the build time shows in the package."""
    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        os.utime(path, (moment, moment), follow_symlinks=False)


def add_bytecode(tree: Path, site: Path, python: str) -> None:
    """Compile with a Python of the target's version. If there is none here, postinst compiles."""
    for program in (f"python{python}", f"/usr/bin/python{python}", sys.executable):
        if version_of(program) == python:
            flags = ["-q", "--invalidation-mode", "timestamp", "-s", str(tree), "-p", "/"]
            subprocess.run([program, "-I", "-m", "compileall", *flags, site], check=True)
            return
    click.echo(f"There is no python{python} here, so it compiles as it is installed.", err=True)


def add_control(tree: Path, fields: dict[str, str]) -> None:
    files = [path for path in sorted(tree.rglob("*")) if path.is_file() and not path.is_symlink()]
    size = sum(path.stat().st_size // 1024 + 1 for path in files)
    fields = {**fields, "SIZE": str(size), "GLIBC": f"2.{libraries.GLIBC_MINOR}"}
    control = re.sub(r"@([A-Z]+)@", lambda found: fields[found[1]], (HERE / "control").read_text())
    write(tree / "DEBIAN/control", control)
    sums = ((hashlib.md5(path.read_bytes(), usedforsecurity=False), path) for path in files)
    lines = (f"{digest.hexdigest()}  {path.relative_to(tree)}\n" for digest, path in sums)
    write(tree / "DEBIAN/md5sums", "".join(lines))
    for name in ("preinst", "postinst", "prerm", "postrm"):
        parts = (HERE / "common.sh").read_text(), (HERE / name).read_text()
        write(tree / "DEBIAN" / name, "\n".join(parts), 0o755)


def choose_target(python: str | None, architecture: str | None) -> tuple[str, str]:
    if not shutil.which("dpkg-deb"):
        raise click.ClickException("dpkg-deb is missing; build on Debian, or install from wheels")
    python = python or version_of("/usr/bin/python3") or ""
    if not (found := re.fullmatch(r"3\.([1-9]\d)", python)) or int(found[1]) < 11:
        raise click.ClickException(
            f"cannot build for Python {python!r}; set DEB_PYTHON to 3.11 or later: "
            "3.11 for Debian 12, 3.13 for Debian 13"
        )
    architecture = architecture or output_of("dpkg", "--print-architecture") or ""
    if architecture not in libraries.PROCESSORS:
        raise click.ClickException(
            f"cannot build for the processor {architecture!r}; "
            f"set DEB_ARCH to {' or '.join(libraries.PROCESSORS)}, or install from wheels"
        )
    return python, architecture


@click.command()
@click.option("--python", help="The cluster's Python, as 3.13. By default, /usr/bin/python3's.")
@click.option("--architecture", help="Its processor, as Debian names it. By default, this one.")
@click.option("--export", is_flag=True, help="Add pyarrow, for the machine that runs drmon export.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="dist")
def main(python: str | None, architecture: str | None, export: bool, output: Path) -> None:
    """Build drmon's Debian package, and print its path."""
    python, architecture = choose_target(python, architecture)
    moment = source_time()
    # dpkg sorts a tilde first, so 0.2.0~dev0 comes before 0.2.0.
    release = __version__.replace(".dev", "~dev")
    version = f"{release}+{time.strftime('%Y%m%d%H%M%S', time.gmtime(moment))}-py{python}"
    version += "+export" if export else ""
    package = output / f"drmon_{version}_{architecture}.deb"
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot make {output}: {error.strerror}") from None
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="drmon-deb-") as folder:
        tree = Path(folder)
        site = tree / PREFIX / f"lib/python{python}/site-packages"
        libraries.install(CHECKOUT, site, python, architecture, "[export]" if export else "")
        add_program(tree, python)
        add_data(tree, site)
        # Bytecode records its source file's modification time, so the times must be set first.
        normalise(tree, moment)
        add_bytecode(tree, site, python)
        add_control(tree, {"VERSION": version, "ARCHITECTURE": architecture, "PYTHON": python})
        normalise(tree, moment)
        command = ["dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build"]
        environment = {**os.environ, "SOURCE_DATE_EPOCH": str(moment)}
        done = subprocess.run([*command, tree, package], env=environment, stdout=subprocess.DEVNULL)
        if done.returncode:
            raise click.ClickException(f"dpkg-deb could not write {package}")
    click.echo(package)


main(prog_name="python -m deb")
