"""`regang gangs` lists gangs, and what the waiting ones wait for."""

import click

from regang.api import names, resources
from regang.api.stored_gang import StoredGang
from regang.cli import evidence, terminal
from regang.cli.target import Target, output_option, targeted
from regang.cli.views.gangs import GangView, views
from regang.kube.client import Client
from regang.kube.pods import Pod


@click.command()
@output_option
@targeted("Default: the context's namespace.")
def gangs(target: Target, output: str | None) -> None:
    """Gang objects, gangs of labelled pods and PodGroups, and lone retries that have no node."""
    namespace = target.namespace
    found = target.run(lambda client: _read(client, namespace))
    if output:
        terminal.dump(found, output)
    elif found:
        first = 1 if namespace else 0
        header = ("NAMESPACE", "NAME", "WORKFLOW", "PHASE", "PLACED", "GPUS", "AGE", "REASON")
        terminal.table(header[first:], (_row(gang)[first:] for gang in found))
    else:
        terminal.note(
            f"No gangs found in namespace {namespace}." if namespace else "No gangs found."
        )


async def _read(client: Client, namespace: str) -> list[GangView]:
    ours = {"fieldSelector": f"spec.schedulerName={names.SCHEDULER}"}
    pods = await client.list(resources.PODS.path(namespace), Pod, params=ours)
    declared = await evidence.listed_if_allowed(client, resources.GANGS, namespace, StoredGang)
    return views(declared or (), pods)


def _row(gang: GangView) -> tuple[terminal.Cell, ...]:
    placed, age = f"{gang.placed}/{gang.size}", terminal.age(gang.created_at)
    return gang.namespace, gang.name, gang.workflow, gang.phase, placed, gang.gpus, age, gang.reason
