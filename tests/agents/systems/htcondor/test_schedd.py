"""The stored form of a schedd's state, which a released agent's outbox holds."""

import json
import zlib

from tests.harness.htcondor.recordings import ENDED, EVICTED, ad

CURSOR = "ClusterId =?= 2 && ProcId =?= 0"
STATE = {"place": CURSOR, "silent_since": None, "answered": True, "default_memory": []}
#: Job 1.0, after the end of its first run was reported.
JOBS = {"1.0@pool": [1798235813, True, None, [1798235814, 1, 2, 13, None, None], False]}


async def test_the_stored_form_is_written(pool):
    await pool.poll([ad(EVICTED, 1)], left=[{"ClusterId": 2, "ProcId": 0}])
    assert json.loads(pool.disk.stored["htcondor/head/pool"]) == STATE
    assert json.loads(zlib.decompress(pool.disk.stored["htcondor/0/pool"])) == JOBS


async def test_the_stored_form_is_read(pool):
    pool.disk.stored = {
        "htcondor/head/pool": json.dumps(STATE).encode(),
        "htcondor/0/pool": zlib.compress(json.dumps(JOBS).encode()),
    }
    pool.restart()
    (second_run,) = (await pool.poll([], left=[ad(ENDED, 1)])).records
    assert second_run.end.final
    assert f"-since {CURSOR} " in pool.calls("condor_history")[0]
