import pytest

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_bus.config.loading import load
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.gridengine.recordings import recorded


@pytest.mark.parametrize(
    ("shown", "args", "environment"),
    [
        (Redaction(), None, None),
        (Redaction(("pa", "PAR"), ("term", "HOME")), None, {}),
        (Redaction(("par",), ("SGE_O_L*",)), ["45"], {"SGE_O_LOGNAME": "alice"}),
        (Redaction(("/srv/*",)), ["45"], None),
    ],
)
def test_only_what_the_site_names_is_shown(shown, args, environment):
    template = parse_details(recorded("mixed/qstat-j-all.xml"), shown)["1"].template
    assert (template.args, template.job_environment) == (args, environment)


@pytest.mark.parametrize("value", ['"A,B_*"', '" A, B_*, "', '"A B_*"', '["A", "B_*"]'])
def test_names_as_people_write_them(tmp_path, value):
    (tmp_path / "drmon.toml").write_text(f"show_environment = {value}")
    settings = load(SchedulerSettings, {}, str(tmp_path / "drmon.toml"))
    assert settings.show_environment == ("A", "B_*")
