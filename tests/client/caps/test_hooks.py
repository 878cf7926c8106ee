import shutil
import subprocess

import pytest

from tests.harness.client.jdl import HOOKS, expand_names
from tests.harness.processes import clean_environment


@pytest.fixture
def submit(tmp_path, drmon_command):
    """Runs the hook with a condor_submit that prints what it is given, and exits 7."""
    (command := tmp_path / "condor_submit").write_text(
        '#!/bin/sh\necho "${1##*/}" $2\ncat "$1"\nexit 7\n'
    )
    command.chmod(0o755)
    (script := tmp_path / "my job.sub").write_text("request_memory = 50\nqueue\n")
    (scratch := tmp_path / "scratch").mkdir()

    def run(requirements):
        done = subprocess.run(
            [
                HOOKS / "submit-with-caps",
                expand_names(requirements),
                script,
                "--hs06=4",
                "--",
                command,
                "{}",
                "-v",
            ],
            env=clean_environment(DRMON=drmon_command, TMPDIR=str(scratch)),
            capture_output=True,
            text=True,
        )
        assert not list(scratch.iterdir())
        return done

    return run


def test_the_command_gets_a_capped_copy(submit):
    done = submit("WALL >= 2000 / SI00 && RAM >= 100")
    assert (
        done.stdout == "my job.sub -v\nallowed_execute_duration = 120\nrequest_memory = 50\nqueue\n"
    )
    assert "the submit file sets request_memory" in done.stderr
    assert done.returncode == 7


def test_nothing_is_submitted_after_a_mistake(submit):
    done = submit("WALL >= 2)")
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 1, column" in done.stderr


def test_blah_appends_what_its_script_lacks(tmp_path, drmon_command):
    """As BLAH runs it: sourced after plain assignments, with the job script as its output."""
    hook = shutil.copy(
        HOOKS / "local_submit_attributes.sh", tmp_path / "sge_local_submit_attributes.sh"
    )
    (script := tmp_path / "job").write_text(before := "#!/bin/bash\n#$ -l h_vmem=4G\n")
    variables = """
        GlueCEPolicyMaxWallClockTime_Min='240'
        GlueCEPolicyMaxCPUTime_Max='10'
        gluehostmainmemoryramsize='100'
        GlueHostMainMemoryVirtualSize_Min='900'
        GLUE2ComputingShareMaxCPUTime_Min='30'
        GlueCEInfoHostName='ce.example.org'
        GlueHostApplicationSoftwareRuntimeEnvironment[0]='reco'
        blah_opt_mpinodes=2
    """
    with script.open("a") as output:
        subprocess.run(
            ["bash", "-c", f"{variables}\nsource {hook}"],
            env=clean_environment(DRMON=drmon_command),
            stdout=output,
            check=True,
        )
    assert script.read_text() == before + "#$ -l h_rt=14400\n#$ -l h_cpu=60\n#$ -l h_rss=100M\n"
