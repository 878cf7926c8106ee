import htcondor2
import pytest

from drmon.caps import Caps, CapsError, spell
from tests.harness.client.jdl import MIB

ALL = Caps(
    cpu_limit=100, wallclock_limit=61, memory_limit=101 * MIB, virtual_memory_limit=900 * MIB
)


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ({}, "h_rt=61 h_cpu=100 h_rss=101M h_vmem=900M"),
        ({"memory_resource": "h_vmem"}, "h_rt=61 h_cpu=100 h_rss=101M h_vmem=900M"),
        (
            {"memory_resource": "mem_free", "slots_per_host": 4},
            "h_rt=61 h_cpu=25 h_rss=101M h_vmem=225M mem_free=26M",
        ),
    ],
)
def test_grid_engine(options, requests):
    assert spell(ALL, "gridengine", **options).lines == [f"#$ -l {r}" for r in requests.split()]


def test_slurm_rounds_up_and_says_what_it_cannot_express():
    directives = spell(ALL, "slurm", slots_per_host=4)
    assert directives.lines == ["#SBATCH --time=2", "#SBATCH --mem=101M"]
    assert [entry.text for entry in directives.ignored] == [
        "the CPU time cap",
        "the virtual memory cap",
    ]


def test_htcondor_reads_its_lines():
    directives = spell(ALL, "htcondor")
    assert dict(htcondor2.Submit(directives.added_to("executable = a\nqueue\n"))) == {
        "executable": "a",
        "allowed_execute_duration": "61",
        "periodic_hold": "(false) || RemoteUserCpu + RemoteSysCpu > 100",
        "request_memory": "101MB",
    }
    assert [entry.text for entry in directives.ignored] == ["the virtual memory cap"]


@pytest.mark.parametrize(
    ("system", "script", "dropped"),
    [
        ("gridengine", "#$ -l arch=x,s_rt=9:00:00", ["h_rt"]),
        ("gridengine", "date\n#$ -cwd -l 'h_vmem=1G' -l vf=1G", ["h_rss", "h_vmem"]),
        ("gridengine", "#$ -clear", ["h_rt", "h_cpu", "h_rss", "h_vmem"]),
        ("gridengine", "##$ -l h_rt=1\n#$ -l gpu_mem=1G # -l h_rt=5\necho h_rt=1", []),
        ("slurm", "#SBATCH -t5", ["--time"]),
        ("slurm", "\n# why\n#SBATCH -J a --time 5 --mem-per-cpu=1G", ["--time", "--mem"]),
        ("slurm", "#SBATCH --time-min=90", ["--time"]),
        ("slurm", "#PBS -l nodes=1,walltime=1:00:00", ["--time"]),
        ("slurm", "#SBATCH --mem-bind=local --tmp=1G -J my-test\n##SBATCH -t 5", []),
        ("slurm", "date\n#SBATCH --time=5", []),
        ("htcondor", " Request_Memory=1\n+AllowedJobDuration = 5", ["allowed", "request"]),
        ("htcondor", "periodic_hold = false\n# request_memory = 1", ["periodic"]),
    ],
)
def test_a_scripts_own_limits_are_left_to_it(system, script, dropped):
    plain, directives = spell(ALL, system), spell(ALL, system, script=f"#!/bin/sh\n{script}\n")
    assert directives.lines == [line for line in plain.lines if not any(d in line for d in dropped)]
    assert len(directives.ignored) == len(plain.ignored) + len(dropped)


@pytest.mark.parametrize(
    ("script", "capped"),
    [
        ("#!/bin/sh\n#$ -soft\ndate", "#!/bin/sh\n#$ -l h_rt=5\n#$ -soft\ndate"),
        ("date\n", "#$ -l h_rt=5\ndate\n"),
        ("#!/bin/sh", "#!/bin/sh\n#$ -l h_rt=5\n"),
        ("#!/bin/python\n# coding: koi8-r\n", "#!/bin/python\n# coding: koi8-r\n#$ -l h_rt=5\n"),
    ],
)
def test_where_the_lines_go(script, capped):
    assert spell(Caps(wallclock_limit=5), "gridengine").added_to(script) == capped


@pytest.mark.parametrize(
    ("system", "resource", "problem"),
    [("pbs", None, "unknown"), ("slurm", "mem_free", "no choice"), ("gridengine", "a\nb", "name")],
)
def test_bad_choices(system, resource, problem):
    with pytest.raises(CapsError, match=problem):
        spell(ALL, system, memory_resource=resource)
