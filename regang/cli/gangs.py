"""`regang gangs` lists gangs, and what the waiting ones wait for."""

import click

from regang.api import resources
from regang.api.own_pods import is_own
from regang.api.stored_gang import StoredGang
from regang.cli import claimed_gpus, evidence, installation, leader, placeholders, terminal
from regang.cli.target import Target, output_option, targeted
from regang.cli.views.gangs import KUBE_SCHEDULER, GangView, views
from regang.kube.client import Client
from regang.kube.pods import Pod

_HEADER = ("NAMESPACE", "NAME", "WORKFLOW", "PHASE", "PLACED", "GPUS", "RESERVED", "AGE", "REASON")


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
        terminal.table(_HEADER[first:], (_row(gang)[first:] for gang in found))
    else:
        terminal.note(
            f"No gangs found in namespace {namespace}." if namespace else "No gangs found."
        )


async def _read(client: Client, namespace: str) -> list[GangView]:
    home = await installation.namespace(client)
    schedulers = leader.scheduler_names(await leader.lease(client, home))
    pods: list[Pod] = []
    for test in [f"={name}" for name in schedulers] if schedulers else [f"!={KUBE_SCHEDULER}"]:
        ours = {"fieldSelector": f"spec.schedulerName{test}"}
        pods += await client.list(resources.PODS.path(namespace), Pod, params=ours)
    declared = await evidence.listed_if_allowed(client, resources.GANGS, namespace, StoredGang)
    reservations = await placeholders.reservations(client, home, namespace)
    pods = [pod for pod in pods if not is_own(pod, home)]
    pods = await claimed_gpus.in_pods(client, namespace, pods)
    silent = await evidence.silent_nodes(client, pods)
    return views(declared or (), pods, reservations, silent, schedulers)


def _row(gang: GangView) -> tuple[terminal.Cell, ...]:
    placed, age = f"{gang.placed}/{gang.size}", terminal.age(gang.created_at)
    reserved = "?" if gang.gpus_reserved is None else gang.gpus_reserved
    who = gang.namespace, gang.name, gang.workflow
    return *who, gang.phase, placed, gang.gpus, reserved, age, gang.reason
