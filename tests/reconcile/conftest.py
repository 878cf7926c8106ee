import contextlib

import pytest

from tests.harness.reconcile.schedulers import scheduler
from tests.harness.reconcile.trial import SEED, Trial
from tests.harness.site import Site


@pytest.fixture(scope="class")
def trial(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reconcile")
    with (
        scheduler(request.cls.system) as batch,
        contextlib.closing(Site(folder, batch.lab)) as site,
    ):
        trial = Trial(batch, site)
        trial.run()
        yield trial


@pytest.fixture(scope="class")
def verdicts(trial):
    found = trial.reconcile()
    jobs = len(trial.batch.accounting())
    print(f"\n{trial.batch.system}, seed {SEED}: {jobs} jobs\n{found.table()}")
    return found
