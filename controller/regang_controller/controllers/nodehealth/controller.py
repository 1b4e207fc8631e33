"""Keeps each node's record and taint true to its failures and signals."""

import logging
from collections import Counter

import msgspec
from msgspec.structs import replace
from prometheus_client import Counter as Total
from prometheus_client import Gauge

from regang.api import health, resources, signals
from regang.api.health import Record
from regang.kube.client import ignore_status
from regang.kube.errors import ApiError
from regang.kube.meta import epoch, timestamp
from regang.kube.nodes import Node
from regang_controller.context import LeaderContext
from regang_controller.controllers.nodehealth import quarantine_budget, strikes
from regang_controller.controllers.nodehealth.strikes import NodeFailure
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_NODES = Gauge("regang_unhealthy_nodes", "Nodes that are Quarantined or Suspect.", ["state"])
_OVER_CAP = Gauge("regang_nodes_over_cap", "Quarantined nodes that the cap leaves untainted.")
_QUARANTINES = Total("regang_quarantines", "Quarantines begun.")
_RECHECK_CAP = 60


class NodeHealthReconciler:
    """Keeps each node's record of strikes, and its taint in step with that record."""

    def __init__(self, leader: LeaderContext) -> None:
        self._leader = leader
        self._context = leader.context
        self._queue = WorkQueue("health", self._reconcile)
        self._failures: dict[str, list[NodeFailure]] = {}
        self._records: dict[str, Record] = {}
        # Ahead of the cache by our own writes, which the cap must count at once.
        self._tainted: set[str] = set()
        self._tainted_at: dict[str, float] = {}
        # The cap counts these too, since a write whose reply is lost may have been applied.
        self._maybe_tainted: set[str] = set()

    def report(self, node: str, failure: NodeFailure) -> None:
        self._failures.setdefault(node, []).append(failure)
        self._queue.add(node)

    async def run(self) -> None:
        self._context.policies.listeners.append(self._wake_all)
        try:
            with self._context.nodes.subscribe(self._on_node):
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

    def _note(self, name: str, record: Record, *, tainted: bool) -> None:
        if record == health.HEALTHY and not tainted and name not in self._records:
            return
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
        if node is None or not policies.installed:
            self._maybe_tainted.discard(name)
            return
        now, stored = self._context.clock(), health.read(node)
        record = strikes.advance(stored, node, failures, policies.current.quarantine, now)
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
                self._failures[name] = failures + self._failures.get(name, [])
                if tainted and error.transient:
                    self._maybe_tainted.add(name)
                raise
        self._maybe_tainted.discard(name)
        if (due := strikes.next_change(record)) is not None:
            self._queue.add_after(name, due - now)
        if objection:
            self._queue.add_after(name, _RECHECK_CAP)

    def _decide_taint(self, node: Node, record: Record, now: float) -> tuple[str | None, list[str]]:
        """Returns why a quarantined node gets no taint, or else the nodes that must lose theirs."""
        policy = self._context.policies.current
        if record.state != "Quarantined" or record.hold:
            return None, []
        if not policy.quarantine.enabled:
            return "the policy has quarantine.enabled: false", []
        if policy.mode == "Observe":
            return "the policy's mode is Observe", []
        usage = quarantine_budget.Usage(
            fleet=self._context.nodes.items.values(),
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
        if after.state == "Quarantined":
            if before.state == after.state and before.untainted == after.untainted:
                return
            if before.state != after.state:
                _QUARANTINES.inc()
            cause = after.signal or (after.strikes[-1].rule if after.strikes else "")
            message = "Held by an operator" if after.hold else f"Quarantined for {cause}"
            message += f" until {after.until}" if after.until and not after.hold else ""
            message += f". Not tainted: {after.untainted}" if after.untainted else ""
            capped = (after.untainted or "").startswith(quarantine_budget.CAP_REACHED)
            reason = "QuarantineCapReached" if capped else "Quarantined"
        elif before.state == "Quarantined":
            reason, message = "Released", f"Back in use, as {after.state}"
        else:
            return
        log.info("node %s: %s", node.metadata.name, message)
        warning = reason != "Released"
        self._leader.events.emit(resources.NODES, node.metadata, reason, message, warning=warning)
