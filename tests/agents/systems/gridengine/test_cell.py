import pytest

from drmon_agents.systems.gridengine.cell import Cell


@pytest.mark.parametrize(
    ("defaults", "hidden"),
    [(None, False), ("-u *\n# -sdv\n", False), ("-sdv", True), ("# all\n-u * -sdv\r\n", True)],
)
def test_a_department_view_in_the_cells_defaults_is_noticed(tmp_path, defaults, hidden):
    cell = Cell(tmp_path, "default")
    cell.common.mkdir(parents=True)
    if defaults:
        (cell.common / "sge_qstat").write_text(defaults)
    assert cell.has_department_view() == hidden
