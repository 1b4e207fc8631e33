"""Keeps each node's record and taint up to date with its failures, signals and probes."""

import logging
from collections import Counter
from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from prometheus_client import Counter as Total
from prometheus_client import Gauge

from regang.api import health, resources, signals
from regang.api.health import Record
from regang.kube import gpus
from regang.kube.client import ignore_status
from regang.kube.dra import ResourceSlice
from regang.kube.errors import ApiError
from regang.kube.inventory import nodes_of
from regang.kube.meta import epoch, timestamp
from regang.kube.nodes import Node
from regang_controller.context import LeaderContext
from regang_controller.controllers.nodehealth import (
    announcements,
    probes,
    quarantine_budget,
    strikes,
)
from regang_controller.controllers.nodehealth.prober import Prober
from regang_controller.controllers.nodehealth.strikes import Failure
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_NODES = Gauge("regang_unhealthy_nodes", "Nodes that are Quarantined or Suspect.", ["state"])
_OVER_CAP = Gauge("regang_nodes_over_cap", "Quarantined nodes that the cap leaves untainted.")
_QUARANTINES = Total("regang_quarantines", "Quarantines begun.")
_PROBES = Total(
    "regang_probes",
    "Probes of nodes, by trigger and by result: Passed, Failed or Inconclusive.",
    ["trigger", "result"],
)
_RECHECK_CAP = 60
_RECHECK_PROBE = 1


class NodeHealthReconciler:
    """Takes reports of failures, and writes what follows from them to the nodes."""

    def __init__(self, leader: LeaderContext, is_binding_to: Callable[[str], bool]) -> None:
        self._leader = leader
        self._context = leader.context
        self._queue = WorkQueue("health", self._reconcile)
        self._prober = Prober(leader, is_binding_to, self._queue.add)
        self._failures: dict[str, list[Failure]] = {}
        # Nodes in use whose probe waits for another's to end, or for room under the cap.
        self._next_in_line: set[str] = set()
        self._records: dict[str, Record] = {}
        # Ahead of the cache by our own writes, which the cap must count at once.
        self._tainted: set[str] = set()
        self._tainted_at: dict[str, float] = {}
        # The cap counts these too, since a write whose reply is lost may have been applied.
        self._maybe_tainted: set[str] = set()

    def report(self, node: str, failure: Failure) -> None:
        self._failures.setdefault(node, []).append(failure)
        self._queue.add(node)

    async def run(self) -> None:
        self._context.policies.listeners.append(self._wake_all)
        try:
            with (
                self._context.nodes.subscribe(self._on_node),
                self._context.dra.slice_cache.subscribe(self._on_slice),
                self._context.pods.subscribe(self._prober.on_pod),
            ):
                # One at a time: each taint changes what the cap allows the next.
                await self._queue.run(workers=1)
        finally:
            self._context.policies.listeners.remove(self._wake_all)
            self._records.clear()
            self._measure()

    def _wake_all(self) -> None:
        for node in self._context.nodes.items.values():
            if node.metadata.name in self._records or signals.raised(node):
                self._queue.add(node.metadata.name)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            if old:
                self._note(old.metadata.name, health.HEALTHY, tainted=False)
            return
        name, record, tainted = new.metadata.name, health.read(new), health.is_tainted(new)
        if old is None or tainted != health.is_tainted(old) or record != health.read(old):
            self._note(name, record, tainted=tainted)
        if tainted or record != health.HEALTHY or signals.raised(new):
            self._queue.add(name)

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for published in filter(None, (old, new)):
            for name in nodes_of(published) & self._records.keys():
                self._queue.add(name)

    def _note(self, name: str, record: Record, *, tainted: bool) -> None:
        if record == health.HEALTHY and not tainted and name not in self._records:
            return
        if self._records.get(name, health.HEALTHY).probing and not record.probing:
            # Its pod must go, however the probe ended, and the next one may begin.
            for each in (name, *self._next_in_line):
                self._queue.add(each)
        self._records[name] = record
        (self._tainted.add if tainted else self._tainted.discard)(name)
        if record.tainted_at:
            self._tainted_at[name] = epoch(record.tainted_at)
        if record == health.HEALTHY and not tainted:
            del self._records[name]
            self._tainted_at.pop(name, None)
        self._measure()

    def _measure(self) -> None:
        states = Counter(record.state for record in self._records.values())
        for state in ("Quarantined", "Suspect"):
            _NODES.labels(state).set(states[state])
        reasons = (record.untainted or "" for record in self._records.values())
        _OVER_CAP.set(sum(reason.startswith(quarantine_budget.CAP_REACHED) for reason in reasons))

    async def _reconcile(self, name: str) -> None:
        node, policies = self._context.nodes.get("", name), self._context.policies
        failures = self._failures.pop(name, [])
        self._next_in_line.discard(name)
        if node is None or not policies.installed:
            self._maybe_tainted.discard(name)
            await self._prober.sweep(name, None)
            return
        node = gpus.with_dra(node, self._context.dra)
        now, stored = self._context.clock(), health.read(node)
        try:
            record = await self._advance(node, stored, failures, now)
            record = await self._store(node, stored, record, now)
        except ApiError:
            self._failures[name] = failures + self._failures.get(name, [])
            raise
        if (due := strikes.next_change(record)) is not None and due > now:
            self._queue.add_after(name, due - now)
        if record.untainted or name in self._next_in_line:
            self._queue.add_after(name, _RECHECK_CAP)
        if record.probing:
            self._queue.add_after(name, _RECHECK_PROBE)
        await self._prober.sweep(name, record.probing)

    async def _advance(
        self, node: Node, stored: Record, failures: list[Failure], now: float
    ) -> Record:
        """Returns the record after these failures, and after the next step of any probe."""
        policy = self._context.policies.current.quarantine
        enabled = self._context.policies.enforcing and policy.enabled and policy.probe.enabled
        record = strikes.advance(stored, node, failures, policy, now, needs_probe=enabled)
        if not enabled or probes.is_moot(record, node, now):
            record = replace(record, probing=None)
        if record.probing:
            return await self._prober.advance(node, record, now)
        if not enabled or (trigger := probes.due(record, node, now)) is None:
            return record
        if trigger != "Quarantine" and not self._may_probe_in_use(node, record, now):
            self._next_in_line.add(node.metadata.name)
            return record
        return probes.begin(record, trigger, now)

    def _may_probe_in_use(self, node: Node, record: Record, now: float) -> bool:
        """Allows one such probe at a time, and only if the cap has room for its failure."""
        under_way = (each.probing for each in self._records.values() if each.probing)
        if any(each.trigger != "Quarantine" for each in under_way):
            return False
        if not quarantine_budget.is_schedulable(node):
            return False
        failed = replace(record, state="Quarantined", resource=probes.device_for(record, node))
        return self._decide_taint(node, failed, now) == (None, [])

    async def _store(self, node: Node, stored: Record, record: Record, now: float) -> Record:
        """Writes the record and the taint that goes with it, and returns what was written."""
        name = node.metadata.name
        objection, displaced = self._decide_taint(node, record, now)
        tainted = record.state == "Quarantined" and objection is None
        record = replace(record, untainted=objection)
        if tainted and not health.is_tainted(node) and not record.hold:
            record = replace(record, tainted_at=timestamp(now))
        if record != stored or tainted != health.is_tainted(node):
            try:
                # These go first, so that the cap holds at every instant.
                for other in displaced:
                    await self._displace(other)
                await self._write(node, stored, record, tainted=tainted)
            except ApiError as error:
                if tainted and error.transient:
                    self._maybe_tainted.add(name)
                raise
        self._maybe_tainted.discard(name)
        return record

    def _decide_taint(self, node: Node, record: Record, now: float) -> tuple[str | None, list[str]]:
        """Returns why a quarantined node gets no taint, or else the nodes that must lose theirs."""
        policy = self._context.policies.current
        if record.state != "Quarantined" or record.hold:
            return None, []
        if not policy.quarantine.enabled:
            return "the policy has quarantine.enabled: false", []
        if policy.mode == "Observe":
            return "the policy's mode is Observe", []
        nodes, dra = self._context.nodes.items.values(), self._context.dra
        usage = quarantine_budget.Usage(
            fleet=[gpus.with_dra(each, dra) for each in nodes] if dra.classes else nodes,
            records=self._records,
            tainted=self._tainted | self._maybe_tainted,
            tainted_at=self._tainted_at,
            max_percent=policy.quarantine.max_percent,
            now=now,
        )
        return quarantine_budget.decide(node, record, usage)

    async def _displace(self, name: str) -> None:
        if node := self._context.nodes.get("", name):
            stored = health.read(node)
            await self._write(
                node, stored, replace(stored, untainted=quarantine_budget.DISPLACED), tainted=False
            )

    async def _write(self, node: Node, stored: Record, record: Record, *, tainted: bool) -> None:
        name = node.metadata.name
        with ignore_status(404):
            patch = health.patch(node, record, tainted=tainted)
            reply = await self._leader.client.patch(resources.NODES.path("", name), patch)
            # The watch may have shown the node's deletion while the reply was on its way.
            if self._context.nodes.get("", name):
                written = msgspec.json.decode(reply, type=Node)
                self._note(name, health.read(written), tainted=tainted)
            self._announce(node, stored, record)

    def _announce(self, node: Node, before: Record, after: Record) -> None:
        if probe := announcements.new_probe(before, after):
            _PROBES.labels(probe.trigger, probe.result).inc()
        if after.state == "Quarantined" and (probe or before.state != after.state):
            _QUARANTINES.inc()
        for reason, message, warning in announcements.between(before, after):
            log.info("node %s: %s: %s", node.metadata.name, reason, message)
            self._leader.events.emit(
                resources.NODES, node.metadata, reason, message, warning=warning
            )
