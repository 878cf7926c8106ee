import contextlib

import pytest

from tests.harness.findings.checks import Trial
from tests.harness.findings.schedulers import scheduler
from tests.harness.findings.stage import Stage
from tests.harness.site import Site


def pytest_generate_tests(metafunc):
    if "fault" in metafunc.fixturenames:
        metafunc.parametrize("fault", metafunc.cls.faults)


@pytest.fixture(scope="class")
def trial(request, tmp_path_factory):
    chosen = [item for item in request.session.items if getattr(item, "cls", None) is request.cls]
    faults = [item.callspec.params["fault"] for item in chosen if "fault" in item.fixturenames]
    tests = {getattr(request.cls, item.originalname) for item in chosen}
    with (
        scheduler(request.cls.system) as batch,
        contextlib.closing(Site(tmp_path_factory.mktemp("findings"), batch.lab)) as site,
        contextlib.closing(Trial(Stage(batch, site), faults, tests)) as trial,
    ):
        yield trial
