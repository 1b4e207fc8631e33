"""regang uninstall"""

import sys

import click

from regang import removal
from regang.api import names
from regang.cli import terminal
from regang.cli.target import Target, targeted


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@targeted(f"The controller's namespace. Default: {names.NAMESPACE}.")
def uninstall(target: Target, yes: bool) -> None:
    """Run it before you delete the manifests; `helm uninstall` does so itself. Safe to repeat."""
    if not yes and sys.stdin.isatty():
        question = f"Take regang out of {target.credentials.server}, ending every quarantine?"
        click.confirm(terminal.clean(question), abort=True, err=True)
    namespace = target.asked_namespace or names.NAMESPACE
    target.run(lambda client: removal.uninstall(client, namespace, terminal.say))
