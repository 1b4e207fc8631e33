"""Keeps the ClusterRetryPolicy in force. An invalid one leaves the last good one in place."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic

from regang.api import names, resources
from regang.api.policy import PolicySpec
from regang.kube.cache import Cache
from regang.kube.client import Client, ignore_status
from regang.kube.meta import Object, timestamp
from regang.kube.selectors import LabelSelector
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_RESTRAINTS = ("mode", "namespaceSelector", "quarantine")


class StoredPolicy(Object):
    """Holds a ClusterRetryPolicy as the API server has it, valid or not."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


def fault_in(spec: object) -> str | None:
    """Returns what is wrong with a policy's spec, or None if it is valid."""
    try:
        PolicySpec.model_validate(spec)
    except pydantic.ValidationError as error:
        faults = (
            (".".join(map(str, ("spec", *each["loc"]))), each["msg"].removeprefix("Value error, "))
            for each in error.errors()[:5]
        )
        return "; ".join(f"{field}: {fault}" for field, fault in faults)
    return None


def in_force(stored: StoredPolicy, previous: dict[str, Any] | None) -> dict[str, Any]:
    """Returns the spec to obey: the stored one if it is valid, or else the last that was."""
    # A first policy that is invalid still says how far its author lets us go.
    restraints = {field: stored.spec[field] for field in _RESTRAINTS if field in stored.spec}
    candidates = (stored.spec, previous, stored.status.get("inForce"), restraints)
    valid = (each for each in candidates if each is not None and not fault_in(each))
    return next(valid, {"mode": "Observe"})


class Policies:
    """Tells every part which policy is in force, and where."""

    def __init__(self, client: Client, namespaces: Cache[Object]) -> None:
        self.stored = Cache(client, resources.POLICIES.path(), StoredPolicy)
        self.current = PolicySpec()
        self.installed = False
        """False once the webhook configuration is gone, which is how an uninstall begins."""
        self.listeners: list[Callable[[], None]] = []
        self._namespaces = namespaces
        self._spec: dict[str, Any] | None = None
        self._selector = LabelSelector()

    @property
    def enforcing(self) -> bool:
        return self.installed and self.current.mode == "Enforce"

    def covers(self, namespace: str) -> bool:
        """Returns whether the policy selects the namespace, in either mode."""
        known = self._namespaces.get("", namespace)
        labels = known.metadata.labels if known else {"kubernetes.io/metadata.name": namespace}
        return self._selector.matches(labels)

    def enforces(self, namespace: str) -> bool:
        """Returns whether we may change what happens in the namespace."""
        return self.enforcing and self.covers(namespace)

    def on_policy(self, old: StoredPolicy | None, new: StoredPolicy | None) -> None:
        if (changed := new or old) is None or changed.metadata.name != names.POLICY:
            return
        self._spec = in_force(new, self._spec) if new else None
        self.current = PolicySpec.model_validate(self._spec or {})
        selector = self.current.namespace_selector
        self._selector = msgspec.convert(selector.model_dump() if selector else {}, LabelSelector)
        log.info("policy in force: mode %s, %d rules", self.current.mode, len(self.current.rules))
        self._announce()

    def on_webhook_configuration(self, _old: Object | None, new: Object | None) -> None:
        self.installed = new is not None
        self._announce()

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    async def report(self, client: Client, clock: Callable[[], float]) -> None:
        """Says in the policy's status whether it was accepted. Only the leader runs this."""

        async def reconcile(name: str) -> None:
            stored = self.stored.get("", name)
            if stored and (status := self._status(stored, clock())) != stored.status:
                operations = [
                    {"op": "test", "path": "/metadata/uid", "value": stored.metadata.uid},
                    {"op": "add", "path": "/status", "value": status},
                ]
                path = resources.POLICIES.path("", name, "status")
                with ignore_status(404):
                    await client.patch(path, operations, content_type="application/json-patch+json")

        queue = WorkQueue("policy", reconcile)
        with self.stored.subscribe(lambda _old, _new: queue.add(names.POLICY)):
            await queue.run(workers=1)

    def _status(self, stored: StoredPolicy, now: float) -> dict[str, Any]:
        fault = fault_in(stored.spec)
        accepted = {
            "type": "Accepted",
            "status": "False" if fault else "True",
            "reason": "Invalid" if fault else "Valid",
            "message": f"{fault}. status.inForce applies instead." if fault else "In force.",
            "lastTransitionTime": timestamp(now),
        }
        for earlier in stored.status.get("conditions", []):
            if earlier.get("status") == accepted["status"] and "lastTransitionTime" in earlier:
                accepted["lastTransitionTime"] = earlier["lastTransitionTime"]
        return {
            "observedGeneration": stored.metadata.generation,
            "conditions": [accepted],
            "mode": self.current.mode,
            "inForce": self._spec,
        }
