"""`drmon web`."""

import click

from drmon.api.connection import Api
from drmon.cli.options import with_settings
from drmon_bus.config.settings import ClientSettings


@click.command()
@with_settings(ClientSettings)
def web(settings: ClientSettings) -> None:
    """Print a link that opens the web page as you."""
    api = Api.from_settings(settings)
    if ticket := api.login_code():
        # A browser does not send a URL's fragment, so the code stays out of proxies' logs.
        click.echo(f"{api.url}/#login={ticket.secret}")
        who = f"as {ticket.user}" if ticket.user else "with your token's rights"
        click.echo(f"It logs one browser in {who}, within {ticket.life / 60:g} minutes.", err=True)
    else:
        click.echo(f"{api.url}/")
        click.echo("The daemon cannot tell who you are; the page shows what all may see.", err=True)
    if settings.http_ca_file:
        click.echo(f"The browser must trust the CA in {settings.http_ca_file}.", err=True)
