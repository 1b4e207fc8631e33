"""A picture of the cluster, made of nothing but objects read from its API server."""

import json
import re
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from regang.api import names
from regang_sandbox.api import Api, Object
from regang_sandbox.nodes import admission
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.nodes.statuses import is_terminal
from regang_sandbox.workspace import steps

_LOOKS = {
    "Pending": ("○", "dim"),
    "Scheduling": ("○", "dim"),
    "Running": ("●", "cyan"),
    "Succeeded": ("✔", "green"),
    "Failed": ("✖", "red"),
    "Error": ("⚠", "yellow"),
}


@dataclass(frozen=True)
class Snapshot:
    nodes: list[Object]
    pods: list[Object]
    gangs: list[Object]
    workflows: list[Object]

    @staticmethod
    def read(api: Api, with_argo: bool) -> Snapshot:
        pods = api.list("Pod", labels=f"{names.ARGO_COMPONENT}!=agent")
        workflows = api.list("Workflow") if with_argo else []
        return Snapshot(api.list("Node"), pods, api.list("Gang"), workflows)


def picture(seen: Snapshot) -> RenderableType:
    parts: list[RenderableType] = [_nodes(seen)]
    for workflow in seen.workflows:
        parts += ["", _heading("workflow", workflow), _attempts(workflow, seen)]
    if seen.pods and not seen.workflows:
        parts += ["", *(_heading("gang", gang) for gang in seen.gangs), _members(seen.pods)]
    return Group(*parts)


def _phase(phase: str) -> Text:
    mark, colour = _LOOKS.get(phase, _LOOKS["Pending"])
    return Text(f"{mark} {phase}", colour)


def _heading(kind: str, obj: Object) -> Text:
    phase = _phase(obj.get("status", {}).get("phase") or "Pending")
    return Text.assemble((f"{kind} ", "dim"), (obj["metadata"]["name"], "bold"), "  ", phase)


def _annotation(obj: Object, name: str) -> Object:
    return dict(json.loads(obj["metadata"].get("annotations", {}).get(name, "{}")))


def _nodes(seen: Snapshot) -> Table:
    table = Table.grid(padding=(0, 2))
    for node in seen.nodes:
        name, status = node["metadata"]["name"], node["status"]
        here = [p for p in seen.pods if p["spec"].get("nodeName") == name]
        used = sum(admission.requests(p["spec"])[GPU] for p in here if not is_terminal(p["status"]))
        ready = next(c for c in status["conditions"] if c["type"] == "Ready")
        health = _annotation(node, names.HEALTH)
        state, colour = Text("Ready", "green"), "dim"
        if ready["status"] != "True":
            state, colour = Text(f"NotReady: {ready['message']}", "red"), "red"
        elif health.get("state") == "Quarantined":
            rules = ", ".join(strike["rule"] for strike in health.get("strikes", ()))
            state, colour = Text.assemble(("Quarantined", "bold yellow"), f"  {rules}"), "yellow"
        free = int(status["allocatable"][GPU]) - used
        table.add_row(
            Text(name), Text.assemble(("■ " * used, "cyan"), ("□ " * free, colour)), state
        )
    return table


def _attempts(workflow: Object, seen: Snapshot) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(ratio=1), padding=(1, 2), expand=True)
    for number, step in enumerate(steps(workflow)):
        lines: list[RenderableType] = [_phase(step["phase"])]
        pods = _pods_of(step, seen)
        if step["type"] == "Pod" and pods:
            lines = [Text.assemble(_phase(step["phase"]), "  ", _placement(pods[0]))]
        if message := step.get("message"):
            lines.append(Text(message, "italic"))
        if step["type"] == "Plugin" and pods:
            lines.append(_members(pods))
        elif pods and (verdict := _verdict(pods[0])):
            lines.append(verdict)
        table.add_row(Text(f"  attempt {number}"), Group(*lines))
    return table


def _pods_of(step: Object, seen: Snapshot) -> list[Object]:
    if step["type"] == "Pod":
        annotated = ((p, p["metadata"].get("annotations", {})) for p in seen.pods)
        return [pod for pod, notes in annotated if notes.get(names.ARGO_NODE_ID) == step["id"]]
    gang_id = re.sub(r"\((\d+)\)$", r"/\1", step["name"])
    gangs = {
        g["metadata"]["name"]
        for g in seen.gangs
        if gang_id in g["metadata"]["annotations"].values()
    }
    return [pod for pod in seen.pods if pod["metadata"]["labels"].get(names.GANG) in gangs]


def _members(pods: list[Object]) -> Table:
    table = Table.grid(padding=(0, 2))
    for pod in pods:
        verdict = _annotation(pod, names.VERDICT)
        cause = (
            Text(verdict["rule"], "magenta") if verdict else Text(pod["status"].get("reason", ""))
        )
        rank = pod["metadata"].get("annotations", {}).get("regang.io/rank")
        table.add_row(
            Text(f"rank {rank}" if rank else pod["metadata"]["name"], "dim"),
            _phase(pod["status"]["phase"]),
            _placement(pod),
            cause,
        )
    return table


def _placement(pod: Object) -> Text:
    if node := pod["spec"].get("nodeName"):
        return Text.assemble("on ", (node, "bold"), (f", by {pod['spec']['schedulerName']}", "dim"))
    conditions = pod["status"].get("conditions") or [{}]
    return Text(conditions[0].get("message", ""), "dim")


def _verdict(pod: Object) -> Text:
    verdict = _annotation(pod, names.VERDICT)
    if not verdict:
        return Text()
    return Text.assemble(
        ("verdict: ", "dim"), (f"{verdict['cause']} ({verdict['rule']})", "magenta")
    )
