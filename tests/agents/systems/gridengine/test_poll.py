from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from drmon_agents.systems.gridengine.poll import GridEngineScheduler
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.gridengine.accounting import TEXTS


def test_the_blank_line_of_a_rescheduled_slave_task_makes_no_task(tmp_path):
    logs = GridEngineScheduler(Cell(tmp_path, "default"), SchedulerSettings(), SavedState()).logs
    read = next(log.read for log in logs if log.path.name == "accounting")
    fields = next(text for text in TEXTS if parse_line(text).pe_task).split(":")
    assert [record.role for record in read(":".join(fields))] == ["SLAVE"]
    fields[8:11] = "000"
    assert read(":".join(fields)) == []
