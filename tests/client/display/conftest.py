import pytest


@pytest.fixture(autouse=True)
def _an_hour_east_of_utc(set_zone):
    set_zone("CET-1")
