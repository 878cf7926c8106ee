"""drmon as a user gets it: installed away from the checkout, from a wheel and from a git URL."""

import json
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.harness.processes import clean_environment
from tests.harness.waiting import need, wait_for

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
SHIPPED = {"schemas/json": "schemas", "systemd": "systemd", "deploy": "deploy"}


def run(*command, **options):
    env = clean_environment(PYTHONPATH="")
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("drmon-*.whl")
    return built


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree as it stands, whether or not that is committed."""
    repository = tmp_path / "drmon.git"
    git = [need("git", "git"), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "--bare", repository)
    git += ["-c", "commit.gpgSign=false", "--git-dir", repository, "--work-tree", ROOT]
    run(*git, "add", ".", cwd=ROOT)
    run(*git, "commit", "--no-verify", "--message", "Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_the_schemas_units_and_deployment_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for source, target in SHIPPED.items():
            files = [file for file in (ROOT / source).rglob("*") if file.is_file()]
            assert files
            for file in files:
                name = f"drmon/share/{target}/{file.relative_to(ROOT / source)}"
                assert archive.read(name) == file.read_bytes()


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_shows_jobs_with_real_usage(source, request, site):
    home = site.folder / "home"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    python, program = home / "bin/python", home / "bin/drmon"
    install = ["install", "--no-compile", "--constraint", ROOT / "constraints.txt"]
    run(*PIP, "--python", python, *install, request.getfixturevalue(source))
    assert run(python, "-c", "import drmon; print(drmon.__file__)", cwd=home).startswith(str(home))

    flags = ["--listen", f":{site.http_port}", "--mqtt-listen", ":0", "--state-dir", "state"]
    up = site.start("up", [program, "up", "--demo", *flags], cwd=home, env={"PYTHONPATH": ""})

    def busy_job():
        jobs = json.loads(run(program, "jobs", "--json", "--url", site.url, cwd=home))
        busy = [job for job in jobs if job["jobName"] == "demo-cpu" and (job["cpuTime"] or 0) > 0.3]
        return busy and busy[0]

    wait_for(lambda: "Ctrl-C" in up.output, "the banner")
    job = wait_for(busy_job)
    assert job["jobState"] == "RUNNING" and job["memory"] > 2**20
    table = run(program, "jobs", "--url", site.url, cwd=home)
    assert re.search(r"demo-cpu .* RUNNING .*\dm?s +[\d.]+MiB", table)
    assert up.stop(signal.SIGINT) == 0
    assert "Traceback" not in up.output
