"""An owner's alterations to a request, told apart from Slurm's own changes."""

import pytest

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.jobs import requests
from tests.harness.slurm.stand_in import T, ran, row


async def test_what_slurm_writes_over_a_request_is_no_alteration(slurm):
    asked = {"partition": "batch,big", "tres": "mem=200M", "dependency": "afterok:7(unfulfilled)"}
    await slurm.poll(row(1, time_limit="UNLIMITED", **asked))
    slurm.restart()
    given = {"partition": "big", "cpus": 8, "tres": "mem=4G", "time_limit": "365-00:00:00"}
    await slurm.poll(ran(1, **given))
    job = slurm.job(1)
    assert (job.alterations, job.queue_name, job.slots) == ([], "big", 8)
    assert (job.current.memory_limit, job.slots) == (200 << 20, 8)


async def test_an_update_is_an_alteration_though_the_job_starts_at_once(slurm):
    await slurm.poll(row(1, cpus=16, tres="mem=16G", min_memory="1G"))
    await slurm.poll(ran(1, cpus=2, tres="mem=2G", min_memory="1G", partition="debug"))
    changed = {change.field: change.new for change in slurm.job(1).alterations}
    assert changed == {"memoryLimit": 2 << 30, "queueName": "debug", "minSlots": 2, "maxSlots": 2}


@pytest.mark.parametrize(("shown", "args"), [((), None), (("run.sh",), ["--key", "secret"])])
def test_arguments_are_shown_only_if_allowed(shown, args):
    job = row(1, command="/my work/run.sh --key secret", directory="/my work")
    asked = requests.first_seen(job, now=T).asked
    template = requests.template(job, asked, Redaction(commands=shown))
    assert (template.remote_command, template.args) == ("/my work/run.sh", args)


async def test_a_year_is_a_limit_unless_backfill_gave_it(slurm):
    year = {"time_limit": "365-00:00:00"}
    await slurm.poll(row(1, **year), row(2, time_limit="UNLIMITED"))
    await slurm.poll(ran(1, **year), ran(2, **year))
    assert [slurm.job(n).current.wallclock_limit for n in (1, 2)] == [31_536_000, None]
