import json
import os

import pytest
from click.testing import CliRunner

from drmon.cli import main
from drmon_schemas.enums import Benchmark
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo, SpeedRating
from tests.harness.client.jdl import JDL, MIB, expand_names
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

WORK = expand_names("CPU >= ( 14000000 / 60 ) / SI00")


def run(*args, **options):
    command = ["caps", *map(str, args)]
    return CliRunner().invoke(
        main, command, env={"DRMON_CONFIG": os.devnull}, catch_exceptions=False, **options
    )


@pytest.mark.parametrize("speed", ["--si00=2500", "--hs06=10", "--hepscore23=10"])
def test_json_output_and_the_remark_on_backfilling(speed):
    done = run(WORK, speed, "--for", "json")
    assert json.loads(done.stdout) == {
        "cpuLimit": 5580,
        "wallclockLimit": None,
        "memoryLimit": None,
        "virtualMemoryLimit": None,
        "ignored": [],
    }
    assert "--wallclock-from-cpu" in done.stderr


def test_directives_are_alone_on_the_output():
    done = run(WORK, "--si00=1000", "--for=slurm", "--wallclock-from-cpu=1.5")
    assert done.stdout == "#SBATCH --time=350\n"
    assert (
        done.stderr == "Ignored the CPU time cap: a Slurm job cannot ask for a limit on CPU time.\n"
    )


def test_a_file_from_windows_on_standard_input():
    saved = b"\xef\xbb\xbf# caf\xe9\r\n" + JDL.read_bytes().replace(b"\n", b"\r\n")
    assert json.loads(run("-", "--si00=1000", input=saved).stdout)["memoryLimit"] == 100 * MIB


def test_a_scripts_own_wallclock_limit_serves_for_backfilling():
    done = run(
        expand_names("CPU > 1"), "--for=gridengine", "--missing-from=-", input="#$ -l h_rt=90\n"
    )
    assert (done.stdout, done.stderr) == ("#$ -l h_cpu=60\n", "")


def test_a_script_keeps_its_bytes():
    done = run(
        expand_names("WALL > 1"), "--for=slurm", "--script=-", input=b"#!/bin/sh\necho \xff\r\n"
    )
    assert done.stdout_bytes == b"#!/bin/sh\n#SBATCH --time=1\necho \xff\r\n"


def test_resident_memory_is_not_asked_for_as_address_space():
    done = run(expand_names("RAM > 100"), "--for=gridengine", "--memory-resource=h_vmem")
    assert done.stdout == "#$ -l h_rss=100M\n"
    assert "GlueHostMainMemoryVirtualSize" in done.stderr


def test_a_syntax_error_shows_its_place(tmp_path):
    (path := tmp_path / "a.jdl").write_text("A = 1;\nB = (2));\n")
    done = run(path)
    assert (done.exit_code, done.stdout) == (1, "")
    assert done.stderr.splitlines() == [
        f"Error: {path}: line 2, column 8: unexpected ')', which closes nothing",
        "    B = (2));",
        "           ^",
    ]


@pytest.mark.parametrize(
    ("args", "status", "problem"),
    [
        ([WORK], 1, "GlueHostBenchmarkSI00"),
        (["no such.jdl"], 1, "No such file"),
        ([JDL.parent], 1, "directory"),
        (["/dev/zero"], 1, "over the limit"),
        (["true", "--for=slurm", "--script=/dev/zero"], 1, "over the limit"),
        (["true", "--for=slurm", "--script=/bin/sh"], 1, "not a job script"),
        ([WORK, "--si00=0"], 2, "--si00"),
        ([WORK, "--si00=nan"], 1, "above 0"),
        ([WORK, "--si00=1", "--queue=a"], 2, "choose one"),
        (["true", "--script=-"], 2, "--for"),
    ],
)
def test_refusals(args, status, problem):
    done = run(*args)
    assert (done.exit_code, done.stdout) == (status, "")
    assert problem in done.stderr


def test_ratings_from_the_daemon(site):
    site.start_broker()
    site.start_daemon()
    queues = {"fast": ["all", "new"], "slow": ["all", "old"], "unrated": ["old"]}
    Scheduler(site).send(
        *(MachineChanged(MachineInfo(name=n, queues=q)) for n, q in queues.items())
    )
    Host(site, "fast").machine(rating=SpeedRating(Benchmark.HS06, 10))
    Host(site, "slow").machine(rating=SpeedRating(Benchmark.SI00, 1000))
    wait_for(
        lambda: sum(bool(m["rating"] and m["queues"]) for m in site.get("machines")["items"]) == 2
    )

    def asked(flag):
        done = run(WORK, flag, "--url", site.url)
        return done.stderr if done.exit_code else json.loads(done.stdout)["cpuLimit"]

    assert asked("--machine=fast") == asked("--queue=new") == 5580
    assert asked("--queue=all") == 13980
    assert "no speed rating is set for 'unrated'" in asked("--queue=old")
    assert "no speed rating is set for 'unrated'" in asked("--machine=unrated")
    assert "there is 'all', 'new', 'old'" in asked("--queue=none")
    assert "knows no machine" in asked("--machine=none")
