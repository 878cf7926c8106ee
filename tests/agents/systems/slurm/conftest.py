"""Stand-in clusters. A test module that needs other settings has a fixture of its own."""

import pytest

from tests.harness.slurm.stand_in import DATABASE, StandIn, ran


@pytest.fixture
async def slurm():
    """A cluster that has been polled once, with no jobs."""
    standin = StandIn()
    await standin.poll()
    return standin


@pytest.fixture
async def accounted():
    """A cluster with a database, polled once while jobs 1, 2 and 3 ran."""
    standin = StandIn()
    standin.config |= DATABASE
    await standin.poll(ran(1), ran(2), ran(3))
    return standin
