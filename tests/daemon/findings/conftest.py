import pytest

from tests.harness.daemon.judging import judged_bench


@pytest.fixture
def judged(tmp_path):
    with judged_bench(tmp_path) as bench:
        yield bench
