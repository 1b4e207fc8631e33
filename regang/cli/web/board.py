"""Keeps what the dashboard shows current as objects change."""

import time
from collections.abc import Callable, Collection
from typing import Annotated

import msgspec

from regang.api.incident import Incident
from regang.api.own_pods import is_own
from regang.api.stored_gang import StoredGang
from regang.argo import node_names
from regang.cli.views import gangs, reserved
from regang.cli.views.failures import FailureView
from regang.cli.views.gangs import GangView
from regang.cli.views.reserved import ReservationView
from regang.cli.views.verdicts import View
from regang.cli.web.fleet import MAX_ROWS, Fleet, FleetState, Listed, NodeDetail, holder_facts
from regang.cli.web.history import Chart, History, Period
from regang.cli.web.query import Query, facts
from regang.cli.web.retries import Retries
from regang.groups.silent_nodes import is_silent
from regang.incidents.totals import NodeShare
from regang.kube.nodes import Node
from regang.kube.pods import Pod

_FAILURES_OF_A_NODE = 10


class Choice(View):
    """What the page asks to see."""

    filter: str = ""
    node: str = ""
    period: Period = "7d"
    failures: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 25


class State(View):
    """All that the page shows at one moment."""

    cluster: str
    filtered: bool
    hint: str
    fleet: FleetState
    waiting_gangs: int
    running_gangs: int
    gangs: Listed[GangView]
    """Those that match the filter. Without one, those that wait."""
    gpus_reserved: int
    reservations: Listed[ReservationView] | None
    """None if regang's namespace is not known."""
    failures: Listed[FailureView]
    chart: Chart
    node: NodeDetail | None
    node_failures: Listed[FailureView] | None
    node_total: NodeShare | None


class Board:
    """Follows nodes, pods, Gangs and Incidents, and builds the page's state from them."""

    def __init__(
        self, cluster: str, home: str | None, clock: Callable[[], float] = time.time
    ) -> None:
        """`home` is regang's namespace, or None if that is not known."""
        self.version = 0
        self.retries = Retries(self._changed)
        self._cluster = cluster
        self._home = home
        self._fleet = Fleet()
        self._history = History(clock)
        self._schedulers: Collection[str] | None = None
        self._own_pods: dict[str, Pod] = {}
        self._gangs: dict[str, StoredGang] = {}
        self._members: dict[str, Pod] = {}
        self._silent: set[str] = set()
        self._gang_views: tuple[list[GangView], list[ReservationView] | None] | None = None

    def on_node(self, old: Node | None, new: Node | None) -> None:
        name = (new or old or Node()).metadata.name
        if bool(new and is_silent(new)) != (name in self._silent):
            self._silent ^= {name}
            self._gangs_changed()
        self.version += self._fleet.on_node(old, new)

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        if old:
            del self._gangs[old.metadata.uid]
        if new:
            self._gangs[new.metadata.uid] = new
        self._history.pods.on_gang(old, new)
        self._gangs_changed()

    def on_incident(self, old: Incident | None, new: Incident | None) -> None:
        self._history.on_incident(old, new)
        self._changed()

    def on_schedulers(self, names: Collection[str] | None) -> None:
        """Takes the names that regang's scheduler answers to, or None if they are not known."""
        if names != self._schedulers:
            self._schedulers = names
            self._gangs_changed()

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        uid = (new or old or Pod()).metadata.uid
        was_listed = self._own_pods.pop(uid, None) or self._members.pop(uid, None)
        if new and is_own(new, self._home):
            self._own_pods[uid], new = new, None
        # It may be ours under any name, and the names can change.
        elif new and gangs.concerns_us(new, (new.spec.scheduler_name,)):
            self._members[uid] = new
        listed = was_listed or self._own_pods.get(uid) or self._members.get(uid)
        if listed and (is_own(listed, self._home) or gangs.concerns_us(listed, self._schedulers)):
            self._gangs_changed()
        if old or new:
            self.version += self._fleet.on_pod(old, new) | self._history.pods.on_pod(old, new)

    def state(self, choice: Choice) -> State:
        query = Query(choice.filter, self._fleet.nodes)
        every, kept = self._gangs_and_reservations()
        shown = [g for g in every if (query.matches(_gang_facts(g)) if query else g.waiting)]
        held = [r for r in kept or () if query.matches(holder_facts(r) + facts(node=r.nodes))]
        failures, chart = self._history.read(query, choice.period, choice.failures)
        on_node = None
        if choice.node:
            only = Query(f"node:{choice.node}")
            on_node = self._finished(self._history.read(only, "30d", _FAILURES_OF_A_NODE)[0])
        return State(
            cluster=self._cluster,
            filtered=bool(query),
            hint=query.hint,
            fleet=self._fleet.state(query, kept or ()),
            waiting_gangs=sum(gang.waiting for gang in every),
            running_gangs=sum(gang.phase == "Running" for gang in every),
            gangs=Listed(shown[:MAX_ROWS], len(shown)),
            gpus_reserved=sum(each.gpus for each in kept or ()),
            reservations=None if kept is None else Listed(held[:MAX_ROWS], len(held)),
            failures=self._finished(failures),
            chart=chart,
            node=self._fleet.detail(choice.node, kept or ()),
            node_failures=on_node,
            node_total=self._history.of_node(choice.node) if choice.node else None,
        )

    def _finished(self, failures: Listed[FailureView]) -> Listed[FailureView]:
        """Adds what only the Workflow tells, and shortens each step's name."""
        for row in failures.rows:
            if row.recovery is None and row.workflow and row.step:
                row.recovery = self.retries.of((row.namespace, row.workflow), row.step, row.at)
            row.step = node_names.short(row.workflow, row.step)
        return failures

    def _gangs_and_reservations(self) -> tuple[list[GangView], list[ReservationView] | None]:
        if self._gang_views is None:
            kept = reserved.views(self._own_pods.values(), self._home) if self._home else None
            stored, members = self._gangs.values(), self._members.values()
            every = gangs.views(stored, members, kept, self._silent, self._schedulers)
            self._gang_views = every, kept
        return self._gang_views

    def _gangs_changed(self) -> None:
        self._gang_views = None
        self._changed()

    def _changed(self) -> None:
        self.version += 1


def _gang_facts(gang: GangView) -> str:
    return facts(
        node=gang.nodes,
        namespace=gang.namespace,
        workflow=gang.workflow,
        gang=(gang.name, gang.name.partition("(")[0]),
        status=gang.phase,
        text=(f"{gang.namespace}/{gang.name}", gang.step, gang.reason),
    )
