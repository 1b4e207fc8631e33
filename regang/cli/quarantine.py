"""`regang quarantine` takes nodes out of use until an operator releases them."""

import time
from collections.abc import Sequence

import click

from regang.api import health
from regang.cli import holds, terminal
from regang.cli.target import Target, name_of, targeted
from regang.kube.client import Client
from regang.kube.meta import timestamp

MAX_REASON = 500


@click.command()
@click.argument("names", metavar="NODE...", nargs=-1, required=True, callback=name_of("node"))
@click.option("--reason", default="", help="Shown by `regang nodes`, such as a ticket's number.")
@targeted()
def quarantine(target: Target, names: Sequence[str], reason: str) -> None:
    """The hold lasts until `regang release`. Running pods are left alone."""
    if len(reason) > MAX_REASON:
        raise click.BadParameter(f"at most {MAX_REASON} characters", param_hint="--reason")

    def hold(record: health.Record) -> health.Record:
        if record.hold and not reason:
            return record
        return health.held(record, now=timestamp(time.time()), reason=terminal.clean(reason))

    async def work(client: Client) -> None:
        for node in await holds.existing(client, names):
            await holds.rewrite(client, node, hold, tainted=True)
            terminal.say(f"node/{node.metadata.name} quarantined")

    target.run(work)
