"""Follows the nodes and the pods on them, for the dashboard's grid and its lists."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec

from regang.api import names
from regang.cli.terminal import counted
from regang.cli.views import fleet, gpus
from regang.cli.views.reserved import ReservationView
from regang.cli.views.verdicts import View
from regang.cli.web.query import Query, facts
from regang.kube.nodes import Node
from regang.kube.pods import Pod

MAX_ROWS = 100
_MAX_POOLS = 12
_WITHOUT_GPUS = "Without GPUs"


class Listed[T](View):
    """The first rows of a list, and how many it has in all."""

    rows: list[T]
    total: int


class PodRow(View, gc=False):
    """A pod that is on a node and has not finished."""

    namespace: str
    name: str
    workflow: str
    node: str
    phase: str
    gpus: int
    since: str | None


class Cell(View, array_like=True, gc=False):
    """One node in the grid. `look` lists its CSS classes."""

    name: str
    look: str
    summary: str


class NodeRow(View):
    """A node as `regang nodes` lists it."""

    status: str
    look: str
    node: fleet.NodeView


class NodeDetail(NodeRow):
    """All that is known about one node."""

    ticket: fleet.Ticket
    pods: list[PodRow]
    reserved: list[str]


class Totals(View):
    """The whole fleet in numbers."""

    nodes: int = 0
    ready: int = 0
    quarantined: int = 0
    suspect: int = 0
    degraded: int = 0
    gpus: int = 0
    gpus_usable: int = 0
    gpus_in_use: int = 0
    """Of the usable ones."""


class FleetState(View):
    """The nodes and pods that the page shows under one filter."""

    totals: Totals
    pools: list[tuple[str, list[Cell]]]
    nodes: Listed[NodeRow]
    """Those that match the filter. Without one, those that are not healthy."""
    pods: Listed[PodRow] | None
    """None without a filter."""


class _Entry:
    """What is shown of one node. It is built anew when the node or one of its pods changes."""

    def __init__(self, view: fleet.NodeView, pods: Sequence[tuple[PodRow, str]]) -> None:
        in_use = sum(row.gpus for row, _ in pods)
        self.view = view = msgspec.structs.replace(view, gpus_in_use=in_use)
        self.in_use, self.status, self._pods = in_use, view.status, pods
        self.pool = view.product or ("GPU nodes" if view.gpus else _WITHOUT_GPUS)
        summary = (
            view.name,
            self.status,
            view.gpus and f"{in_use} of {counted(view.gpus, 'GPU')} in use",
            view.strikes and counted(len(view.strikes), "strike"),
            view.reason,
        )
        self.cell = Cell(view.name, _look(view, in_use), " · ".join(s for s in summary if s))

    @property
    def row(self) -> NodeRow:
        return NodeRow(self.status, self.cell.look, self.view)

    @cached_property
    def facts(self) -> str:
        view = self.view
        use = "busy" if self.in_use else "idle" if view.gpus_usable else ""
        own = facts(
            node=view.name,
            product=view.product,
            status=[*self.status.split(","), use],
            rule=(strike.rule for strike in view.strikes),
            text=view.reason,
        )
        return own + "".join(of_pod for _, of_pod in self._pods)


class Fleet:
    """Holds the nodes and their pods. Each `on_` method returns whether the page would change."""

    def __init__(self) -> None:
        self.nodes: dict[str, tuple[fleet.NodeView, fleet.Ticket]] = {}
        self._pods: dict[str, dict[str, tuple[PodRow, str]]] = defaultdict(dict)
        self._entries: dict[str, _Entry] = {}

    def on_node(self, old: Node | None, new: Node | None) -> bool:
        name = (new or old or Node()).metadata.name
        shown = (fleet.view(new, 0), fleet.ticket(new)) if new else None
        if shown == self.nodes.get(name):
            return False
        if shown:
            self.nodes[name] = shown
        else:
            del self.nodes[name]
        self._entries.pop(name, None)
        return True

    def on_pod(self, old: Pod | None, new: Pod | None) -> bool:
        pod = new or old or Pod()
        node, uid = pod.spec.node_name, pod.metadata.uid
        row = _row(new) if new and node and not new.finished else None
        known = self._pods.get(node, {}).get(uid)
        if row == (known[0] if known else None):
            return False
        if row:
            self._pods[node][uid] = row, _facts(row, pod)
        else:
            del self._pods[node][uid]
            if not self._pods[node]:
                del self._pods[node]
        self._entries.pop(node, None)
        return True

    def state(self, query: Query, reservations: Sequence[ReservationView]) -> FleetState:
        kept = _by_node(reservations)
        pools: dict[str, list[Cell]] = defaultdict(list)
        entries, listed = [self._entry(name) for name in self.nodes], []
        for entry in entries:
            cell, here = entry.cell, kept.get(entry.cell.name, ())
            if here:
                summary = " · ".join((cell.summary, *(_reserved(cell.name, each) for each in here)))
                cell = Cell(cell.name, f"{cell.look} reserved", summary)
            if query and not query.matches(entry.facts + "".join(map(holder_facts, here))):
                cell = Cell(cell.name, f"{cell.look} dimmed", cell.summary)
            elif query or entry.status != "Healthy":
                listed.append(entry)
            pools[entry.pool].append(cell)
        worst = heapq.nsmallest(MAX_ROWS, listed, key=lambda entry: entry.view.rank)
        return FleetState(
            totals=_totals(entries),
            pools=_largest_first(pools),
            nodes=Listed([entry.row for entry in worst], len(listed)),
            pods=self._matching_pods(query) if query else None,
        )

    def detail(self, name: str, reservations: Sequence[ReservationView]) -> NodeDetail | None:
        if name not in self.nodes:
            return None
        entry = self._entry(name)
        return NodeDetail(
            status=entry.status,
            look=entry.cell.look,
            node=entry.view,
            ticket=self.nodes[name][1],
            pods=sorted((row for row, _ in self._pods.get(name, {}).values()), key=_most_gpus),
            reserved=[_reserved(name, each) for each in reservations if name in each.nodes],
        )

    def _entry(self, name: str) -> _Entry:
        if name not in self._entries:
            pods = list(self._pods.get(name, {}).values())
            self._entries[name] = _Entry(self.nodes[name][0], pods)
        return self._entries[name]

    def _matching_pods(self, query: Query) -> Listed[PodRow]:
        every = (each for on_node in self._pods.values() for each in on_node.values())
        found = [row for row, of_pod in every if query.matches(of_pod)]
        return Listed(heapq.nsmallest(MAX_ROWS, found, key=_most_gpus), len(found))


def _row(pod: Pod) -> PodRow:
    meta = pod.metadata
    return PodRow(
        namespace=meta.namespace,
        name=meta.name,
        workflow=meta.labels.get(names.ARGO_WORKFLOW, ""),
        node=pod.spec.node_name,
        phase="Terminating" if meta.deletion_timestamp else pod.status.phase or "Pending",
        gpus=gpus.held_by(pod),
        since=pod.status.start_time or meta.creation_timestamp,
    )


def _facts(row: PodRow, pod: Pod) -> str:
    return facts(
        node=row.node,
        namespace=row.namespace,
        workflow=row.workflow,
        pod=row.name,
        gang=pod.metadata.labels.get(names.GANG, ""),
        status=row.phase,
        text=(f"{row.namespace}/{name}" for name in (row.name, row.workflow)),
    )


def _most_gpus(row: PodRow) -> tuple[int, str, str]:
    return -row.gpus, row.namespace, row.name


def _look(view: fleet.NodeView, in_use: int) -> str:
    if view.health in ("Quarantined", "Suspect"):
        return view.health.lower()
    if not view.ready or view.cordoned:
        return "away"
    if view.health == "Degraded":
        return "degraded"
    if not view.gpus_healthy:
        return "plain"
    return f"use-{4 if in_use >= view.gpus_healthy else math.ceil(3 * in_use / view.gpus_healthy)}"


def _totals(entries: Sequence[_Entry]) -> Totals:
    views = [entry.view for entry in entries]
    having = Counter(view.health for view in views)
    return Totals(
        nodes=len(views),
        ready=sum(view.ready for view in views),
        quarantined=having["Quarantined"],
        suspect=having["Suspect"],
        degraded=having["Degraded"],
        gpus=sum(view.gpus for view in views),
        gpus_usable=sum(view.gpus_usable for view in views),
        gpus_in_use=sum(min(entry.in_use, entry.view.gpus_usable) for entry in entries),
    )


def _largest_first(pools: dict[str, list[Cell]]) -> list[tuple[str, list[Cell]]]:
    ranked = sorted(pools.items(), key=lambda p: (p[0] == _WITHOUT_GPUS, -len(p[1]), p[0]))
    rest = [cell for _, cells in ranked[_MAX_POOLS:] for cell in cells]
    return ranked[:_MAX_POOLS] + ([("Other kinds", rest)] if rest else [])


def _by_node(reservations: Sequence[ReservationView]) -> dict[str, list[ReservationView]]:
    kept = defaultdict(list)
    for reservation in reservations:
        for node in reservation.nodes:
            kept[node].append(reservation)
    return kept


def _reserved(node: str, kept: ReservationView) -> str:
    what = counted(count, "GPU") if (count := kept.nodes[node]) else "room"
    why = "to restart" if kept.purpose == "Retry" else "to start"
    return f"{what} reserved for {kept.namespace}/{kept.gang} {why}, until {kept.until}"


def holder_facts(kept: ReservationView) -> str:
    return facts(
        namespace=kept.namespace,
        workflow=kept.workflow,
        gang=kept.gang,
        status="reserved",
        text=f"{kept.namespace}/{kept.gang}",
    )
