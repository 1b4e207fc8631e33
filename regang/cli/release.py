"""`regang release` puts nodes back in use."""

import time
from collections.abc import Sequence

import click

from regang.api import health
from regang.cli import holds, terminal
from regang.cli.target import Target, name_of, targeted
from regang.kube.client import Client
from regang.kube.meta import timestamp


@click.command()
@click.argument("names", metavar="NODE...", nargs=-1, required=True, callback=name_of("node"))
@targeted()
def release(target: Target, names: Sequence[str]) -> None:
    """Ends a hold or a quarantine. The node's strikes stay on record, but lengthen nothing."""

    def vouch(record: health.Record) -> health.Record:
        return health.released(record, now=timestamp(time.time()))

    async def work(client: Client) -> None:
        for node in await holds.existing(client, names):
            name = node.metadata.name
            if health.read(node).state == "Healthy" and not health.is_tainted(node):
                terminal.say(f"node/{name} was not quarantined")
            else:
                await holds.rewrite(client, node, vouch, tainted=False)
                terminal.say(f"node/{name} released")
            if (signal := health.signal(node)) and signal.fatal:
                terminal.note(
                    f"warning: regang keeps off {name} for as long as it has {signal.name}. "
                    f"If that is a false alarm, add {signal.source} to the policy's "
                    "quarantine.ignoreSignals"
                )

    target.run(work)
