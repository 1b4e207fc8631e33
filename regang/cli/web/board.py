"""Keeps what the dashboard shows current as objects change."""

import heapq
from collections import Counter
from collections.abc import Callable

import msgspec

from regang.api import names
from regang.api.own_pods import is_own
from regang.api.stored_gang import StoredGang
from regang.cli.views import fleet, gangs, gpus, reserved, verdicts
from regang.cli.views.verdicts import Shown, View
from regang.kube.meta import timestamp
from regang.kube.nodes import Node
from regang.kube.pods import Pod
from regang.verdict import failed_at

MAX_VERDICTS = 100
MAX_GANGS = 100


class Failure(View):
    """One recent failure on the dashboard."""

    at: str
    namespace: str
    pod: str
    workflow: str
    node: str
    verdict: Shown


class State(View):
    """All that the page shows at one moment."""

    cluster: str
    nodes: list[fleet.NodeView]
    waiting_gangs: int
    running_gangs: int
    gangs: list[gangs.GangView]
    """Those that have waited longest."""
    reservations: list[reserved.ReservationView] | None
    """None if regang's namespace is not known."""
    failures: list[Failure]


class Board:
    """Follows nodes, pods and Gangs, and builds the page's state from them."""

    def __init__(self, cluster: str, clock: Callable[[], float], home: str | None) -> None:
        """`home` is regang's namespace, or None if that is not known."""
        self.version = 0
        self._cluster = cluster
        self._clock = clock
        self._home = home
        self._own_pods: dict[str, Pod] = {}
        self._nodes: dict[str, fleet.NodeView] = {}
        self._in_use: Counter[str] = Counter()
        self._gangs: dict[str, StoredGang] = {}
        self._members: dict[str, Pod] = {}
        # A failure stays on show after its pod has been deleted.
        self._failures: dict[str, Failure] = {}

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if new:
            view = fleet.view(new, 0)
            self.version += self._nodes.get(view.name) != view
            self._nodes[view.name] = view
        elif old:
            self._nodes.pop(old.metadata.name, None)
            self.version += 1

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        if old:
            self._gangs.pop(old.metadata.uid, None)
        if new:
            self._gangs[new.metadata.uid] = new
        self.version += 1

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and is_own(old, self._home):
            self._own_pods.pop(old.metadata.uid, None)
            self.version += 1
            old = None
        if new and is_own(new, self._home):
            self._own_pods[new.metadata.uid] = new
            self.version += 1
            new = None
        before, after = (gpus.held_by(pod) if pod else 0 for pod in (old, new))
        changed = before != after
        if old:
            self._in_use[old.spec.node_name] -= before
            changed |= self._members.pop(old.metadata.uid, None) is not None
        if new:
            self._in_use[new.spec.node_name] += after
            if gangs.concerns_us(new, None):
                self._members[new.metadata.uid] = new
                changed = True
            if new.status.phase == "Failed":
                changed |= self._note_failure(new)
        self.version += changed

    def state(self) -> State:
        kept = reserved.views(self._own_pods.values(), self._home) if self._home else None
        every = gangs.views(self._gangs.values(), self._members.values(), kept)
        waiting = [gang for gang in every if gang.waiting]
        return State(
            cluster=self._cluster,
            nodes=[
                msgspec.structs.replace(view, gpus_in_use=self._in_use[name])
                for name, view in self._nodes.items()
            ],
            waiting_gangs=len(waiting),
            running_gangs=sum(gang.phase == "Running" for gang in every),
            gangs=waiting[:MAX_GANGS],
            reservations=kept,
            failures=list(self._newest().values()),
        )

    def _note_failure(self, pod: Pod) -> bool:
        now, known = self._clock(), self._failures.get(pod.metadata.uid)
        # A pod that had already failed keeps its verdict when it is deleted.
        kept = known.verdict if known and pod.metadata.deletion_timestamp else None
        verdict = verdicts.recorded(pod) or kept or verdicts.judged(pod, now)
        if verdict is None:
            return False
        self._failures[pod.metadata.uid] = Failure(
            at=timestamp(min(failed_at(pod) or now, now)),
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            workflow=pod.metadata.labels.get(names.ARGO_WORKFLOW, ""),
            node=pod.spec.node_name,
            verdict=verdict,
        )
        if len(self._failures) > 2 * MAX_VERDICTS:
            self._failures = self._newest()
        return True

    def _newest(self) -> dict[str, Failure]:
        return dict(heapq.nlargest(MAX_VERDICTS, self._failures.items(), key=lambda f: f[1].at))
