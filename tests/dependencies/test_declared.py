"""pyproject.toml declares exactly the libraries that the source imports."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = PYPROJECT["project"]["dependencies"]
#: The extra `export`, and the modules that need it.
FOR_EXPORT = PYPROJECT["project"]["optional-dependencies"]["export"]
EXPORT_MODULES = {"drmon.export.parquet", "drmon.export.update"}
PACKAGES = [
    ROOT / path for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_dependencies_are_the_libraries_that_the_source_imports():
    files = [file for package in PACKAGES for file in package.rglob("*.py")]
    imported = {name for file in files for name in imported_packages(file)}
    foreign = imported - sys.stdlib_module_names - {package.name for package in PACKAGES}
    providers = packages_distributions()
    libraries = {canonicalize_name(providers.get(name, [name])[0]) for name in foreign}
    declared = DEPENDENCIES + FOR_EXPORT
    assert libraries == {canonicalize_name(Requirement(text).name) for text in declared}


def test_each_dependency_starts_with_its_floor():
    """`make test-lowest` relies on this form."""
    assert [text for text in DEPENDENCIES if ">=" not in text.split(",")[0]] == []


def test_constraints_pins_each_dependency_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    pinned = {canonicalize_name(name): version for name, version in pins}
    for needed in map(Requirement, DEPENDENCIES):
        assert pinned[canonicalize_name(needed.name)] in needed.specifier, needed


def test_every_module_can_be_imported_and_only_the_export_loads_pyarrow():
    modules = [
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for package in PACKAGES
        for file in sorted(package.rglob("*.py"))
        if file.stem != "__main__"
    ]
    names = ", ".join(name for name in modules if name not in EXPORT_MODULES)
    command = [sys.executable, "-c", f"import sys, {names}; assert 'pyarrow' not in sys.modules"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
