import pytest

from drmon_agents.scheduler.redaction import Disclosure
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_bus.config.loading import load
from drmon_bus.config.settings import SchedulerSettings
from tests.agents.gridengine.recorded import recorded


@pytest.mark.parametrize(
    ("shown", "args", "environment"),
    [
        (Disclosure(), None, None),
        (Disclosure(("pa", "PAR"), ("term", "HOME")), None, {}),
        (Disclosure(("par",), ("SGE_O_L*",)), ["45"], {"SGE_O_LOGNAME": "alice"}),
        (Disclosure(("/srv/*",)), ["45"], None),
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
