"""Installs drmon and its dependencies into a folder, for a Python that need not be this one."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

import click
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

#: Debian's name for each architecture, and the name in wheels' platform tags.
PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
#: Wheels may need glibc up to 2.34. Debian 12 has 2.36.
GLIBC_MINOR = 34
#: Parts of the libraries that drmon never loads: their tests, and what only building code needs.
#: zstandard uses its cffi back end only on PyPy.
_UNUSED = (
    *("numpy/**/tests", "numpy/**/*.pyi", "numpy/distutils", "numpy/f2py", "numpy/_core/include"),
    *("zstandard/_cffi.*", "zstandard/backend_cffi.py"),
    *("pyarrow/tests", "pyarrow/include", "pyarrow/src"),
)
_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def install(checkout: Path, site: Path, python: str, architecture: str, extras: str) -> None:
    """`extras` is empty, or as pip has them after a name: `[export]`."""
    processor, constraints = PROCESSORS[architecture], checkout / "constraints.txt"
    platforms = ["2014", *(f"_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1))]
    with tempfile.TemporaryDirectory() as folder:
        _pip("build drmon's wheel", "wheel", "--no-deps", "--wheel-dir", folder, checkout)
        _pip(
            f"get the wheels for Python {python} on {architecture}",
            *("install", "--no-compile", "--only-binary=:all:", "--no-warn-conflicts"),
            *("--root-user-action=ignore", "--python-version", python),
            *(f"--platform=manylinux{platform}_{processor}" for platform in platforms),
            *(f"--constraint={constraints}", f"--target={site}"),
            *(f"{wheel}{extras}" for wheel in Path(folder).iterdir()),
        )
    # Remove the libraries' own commands and manuals, and pip's records, which hold build paths.
    for unwanted in (site / "bin", site / "etc", site / "share", *site.rglob("__pycache__")):
        shutil.rmtree(unwanted, ignore_errors=True)
    for unused in [path for pattern in _UNUSED for path in site.glob(pattern)]:
        if unused.is_dir():
            shutil.rmtree(unused)
        else:
            unused.unlink(missing_ok=True)
    for name in ("direct_url.json", "RECORD"):
        for record in site.glob(f"*.dist-info/{name}"):
            record.unlink()
    if faults := list(find_faults(site, constraints, python, processor)):
        raise click.ClickException("\n".join(faults))


def _pip(purpose: str, *args: str | Path) -> None:
    if subprocess.run([*_PIP, *args]).returncode:
        raise click.ClickException(f"pip could not {purpose}; its reason is above")


def _installed(site: Path) -> dict[str, Distribution]:
    return {canonicalize_name(each.name): each for each in distributions(path=[str(site)])}


def find_faults(site: Path, constraints: Path, python: str, processor: str) -> Iterator[str]:
    """Describe each installed library that is not pinned, and each that the target would lack.

    pip evaluates a requirement's marker for the Python that runs pip, not for the target.
    """
    lines = (line.partition("#")[0].strip() for line in constraints.read_text().splitlines())
    pinned = {"drmon", *(canonicalize_name(Requirement(line).name) for line in lines if line)}
    target = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": processor,
        "extra": "",
    }
    installed = _installed(site)
    for name, library in installed.items():
        if name not in pinned:
            yield f"{name} has no version in {constraints.name}; add {name}=={library.version}"
        for needed in map(Requirement, library.requires or ()):
            applies = not needed.marker or needed.marker.evaluate(target)
            if applies and canonicalize_name(needed.name) not in installed:
                yield f"{name} needs {needed.name} on Python {python}; build with that Python"


def licences(site: Path) -> Iterator[str]:
    """A section for each bundled library, with the licence texts that its wheel has."""
    yield (
        "This package bundles the libraries below, unchanged but for tests and other unused files\n"
        "that are left out. Each has its own licence."
    )
    for folder in sorted(site.glob("*.dist-info"), key=lambda path: path.name.lower()):
        library = Distribution.at(folder)
        if library.name == "drmon":
            continue
        fields = library.metadata
        classes = [text for text in fields.get_all("Classifier", []) if text.startswith("License")]
        named = fields.get_all("License-Expression") or fields.get_all("License") or classes
        yield f"{'=' * 79}\n{library.name} {library.version}\nLicence: {', '.join(named)}"
        texts = [
            file
            for file in sorted(folder.rglob("*"))
            if file.is_file()
            and str(file.relative_to(folder)).upper().startswith(("LICEN", "COPYING", "NOTICE"))
        ]
        yield from (file.read_text(errors="replace").strip() for file in texts)
        if not texts:
            yield "Its notice is at the head of its source files, under /usr/lib/drmon."
