"""`regang uninstall` removes what the controller has put in the cluster."""

import dataclasses
import sys

import click

from regang import removal
from regang.cli import installation, terminal
from regang.cli.target import Target, targeted
from regang.kube.client import Client


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@targeted("The controller's namespace, if you give one. It acts on the whole cluster.")
def uninstall(target: Target, yes: bool) -> None:
    """Run it before you delete the manifests; `helm uninstall` does so itself. Safe to repeat."""
    if not yes and sys.stdin.isatty():
        server = target.credentials.server
        question = f"Take regang out of {server}, ending every quarantine and deleting incidents?"
        click.confirm(terminal.clean(question), abort=True, err=True)
    asked = target.asked_namespace

    async def work(client: Client) -> None:
        if asked and asked != (await installation.find(client)).namespace:
            raise terminal.Failure(
                f"uninstall acts on the whole cluster, not on namespace {asked}: leave out -n"
            )
        await removal.uninstall(client, terminal.say)

    # The controller's namespace may be gone already.
    dataclasses.replace(target, asked_namespace=None).run(work)
