"""`regang nodes` lists the nodes' health, or describes one node."""

from collections import Counter

import click
import msgspec

from regang.api import resources
from regang.api.own_pods import is_own
from regang.cli import claimed_gpus, evidence, installation, leader, terminal
from regang.cli.target import Target, name_of, output_option, targeted
from regang.cli.views import fleet
from regang.kube import gpus
from regang.kube.client import Client
from regang.kube.inventory import NO_DRA
from regang.kube.nodes import Node
from regang.kube.pods import Pod


@click.command()
@click.argument("name", required=False, callback=name_of("node"))
@output_option
@targeted()
def nodes(target: Target, name: str | None, output: str | None) -> None:
    """The worst come first. With a NAME: its provider id, driver, strikes and probes."""
    found = target.run(lambda client: _read(client, name))
    if name:
        ((node, view),) = found
        _describe(view, fleet.ticket(node), output)
    else:
        _list(sorted((view for _, view in found), key=lambda view: view.rank), output)


async def _read(client: Client, name: str | None) -> list[tuple[Node, fleet.NodeView]]:
    path = resources.NODES.path("", name or "")
    found = [await client.get(path, Node)] if name else await client.list(path, Node)
    live = "status.phase!=Succeeded,status.phase!=Failed"
    fields = f"{live},spec.nodeName={name}" if name else live
    pods = await evidence.listed_if_allowed(client, resources.PODS, "", Pod, fieldSelector=fields)
    home = await installation.namespace(client)
    lease = await leader.lease(client, home)
    if lease and (outage := leader.outage(lease)):
        terminal.note(f"warning: {outage}, so no failure counts against a node")
    has_dra = any(pod.has_claims for pod in pods or ()) or await claimed_gpus.is_in_use(client)
    dra = await claimed_gpus.read(client) if has_dra else NO_DRA
    found = [gpus.with_dra(node, dra) for node in found]
    in_use: Counter[str] = Counter()
    for pod in pods or ():
        if not is_own(pod, home):
            in_use[pod.spec.node_name] += gpus.held_by(pod, dra)
    return [(n, fleet.view(n, None if pods is None else in_use[n.metadata.name])) for n in found]


def _list(views: list[fleet.NodeView], output: str | None) -> None:
    if output:
        terminal.dump(views, output)
    elif views:
        rows = (
            (
                v.name,
                v.status,
                v.gpus and f"{v.gpus_healthy}/{v.gpus}",
                v.gpus_in_use,
                len(v.strikes),
                _until(v),
                v.reason,
            )
            for v in views
        )
        terminal.table(("NAME", "STATUS", "GPUS", "IN-USE", "STRIKES", "UNTIL", "REASON"), rows)
        if total := sum(v.gpus for v in views):
            terminal.note(f"Usable GPUs: {sum(v.gpus_usable for v in views):,} of {total:,}")
    else:
        terminal.note("No nodes found.")


def _describe(view: fleet.NodeView, ticket: fleet.Ticket, output: str | None) -> None:
    if output:
        terminal.dump(msgspec.to_builtins(view) | msgspec.to_builtins(ticket), output)
        return
    in_use = "" if view.gpus_in_use is None else f", {view.gpus_in_use} in use"
    facts = {
        "Name": view.name,
        "Status": view.status,
        "Reason": view.reason,
        "Until": _until(view),
        "GPUs": f"{view.gpus_healthy} of {view.gpus} healthy, {view.gpus_usable} usable{in_use}",
        "Product": view.product,
        "Driver": ticket.driver,
        "Provider ID": ticket.provider_id,
        "Instance type": ticket.instance_type,
        "Zone": ticket.zone,
        "OS image": ticket.os_image,
        "Kernel": ticket.kernel,
        "Kubelet": ticket.kubelet,
        "Boot ID": ticket.boot_id,
        "Strikes": len(view.strikes),
    }
    terminal.table((), ((f"{label}:", value) for label, value in facts.items()))
    if view.strikes:
        terminal.say()
        rows = ((s.at, terminal.age(s.at), s.rule, s.pod) for s in view.strikes)
        terminal.table(("TIME", "AGE", "RULE", "POD"), rows)
    if view.probes:
        terminal.say()
        probes = ((p.at, p.ended_at, p.trigger, p.result, p.message) for p in view.probes)
        terminal.table(("PROBED", "ENDED", "TRIGGER", "RESULT", "MESSAGE"), probes)


def _until(view: fleet.NodeView) -> str | None:
    return "released" if view.held else view.until
