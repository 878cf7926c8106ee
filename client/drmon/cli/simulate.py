"""`drmon simulate`."""

import click

from drmon.cli.options import with_settings
from drmon.simulate.settings import SimulateSettings
from drmon_bus.errors import FatalError


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the totals as JSON.")
@with_settings(SimulateSettings)
def simulate(settings: SimulateSettings, as_json: bool) -> None:
    """Send a made-up cluster's reports, to size a daemon or to try the dashboards."""
    from drmon.simulate.service import Simulation
    from drmon_bus.service import lifecycle
    from drmon_schemas.codec import encode

    async def main(life: lifecycle.Life) -> None:
        totals = await Simulation(settings, life).run()
        click.echo(encode(totals) if as_json else "\n".join(totals.lines()))
        if totals.records_unconfirmed:
            raise FatalError(f"the daemon did not confirm {totals.records_unconfirmed} records")

    lifecycle.run(main)


# It shares the services' settings, but keeps no state.
for _option in simulate.params:
    if isinstance(_option, click.Option) and _option.name == "state_dir":
        _option.hidden = True
