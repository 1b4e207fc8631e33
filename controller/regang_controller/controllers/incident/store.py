"""Writes failures into Incidents, each exactly once, and folds a storm on one node together.

A failure decides the names under which it may be stored, and each write reads the object afresh
and names its version. So a write can be repeated, by this leader or the next, at any time.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from regang.api import names, resources
from regang.api.incident import MAX_FAILURES, Failure, Incident, IncidentSpec
from regang.groups import rendezvous
from regang.incidents.recovery import merged
from regang.kube.cache import Cache
from regang.kube.errors import ApiError
from regang.kube.meta import Key
from regang_controller.context import LeaderContext
from regang_controller.controllers.incident import metrics
from regang_controller.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

# Past this many in an hour, the lone failures of one rule, node and namespace share Incidents.
_BEFORE_FOLDING = 3
_HOUR = 3600
_GATHER = 0.05
_GATHER_IN_A_STORM = 1.0


class _Place(NamedTuple):
    """Where failures are to be written."""

    namespace: str
    name: str
    is_series: bool
    """The name is the prefix of numbered Incidents, of which the first with room is used."""


class IncidentStore:
    """Knows each step's failures, whether they are stored or on their way."""

    def __init__(self, leader: LeaderContext, wake: Callable[[Key], None]) -> None:
        self.cache = Cache(leader.client, resources.INCIDENTS.path(), Incident)
        self.queue: WorkQueue[_Place] = WorkQueue("incident-writes", self._write)
        self._client = leader.client
        self._policies = leader.context.policies
        self._wake = wake
        self._stored: dict[Key, dict[str, tuple[Incident, Failure]]] = {}
        self._unwritten: dict[_Place, dict[str, IncidentSpec]] = {}
        self._unwritten_by_step: dict[Key, dict[str, tuple[_Place, IncidentSpec]]] = {}

    def on_incident(self, old: Incident | None, new: Incident | None) -> None:
        for failure in old.spec.failures if old else ():
            key = (old.metadata.namespace if old else "", failure.step_key)
            self._stored.get(key, {}).pop(failure.id, None)
            if not self._stored.get(key, True):
                del self._stored[key]
        if new:
            known = old.spec.failures if old else ()
            for failure, before in itertools.zip_longest(new.spec.failures, known):
                if failure:
                    key = new.metadata.namespace, failure.step_key
                    self._stored.setdefault(key, {})[failure.id] = new, failure
                    if failure != before:
                        self._wake(key)

    def failures(self, step: Key) -> dict[str, Failure]:
        """Returns the failures of a step, by id."""
        found = {id_: failure for id_, (_, failure) in self._stored.get(step, {}).items()}
        for id_, (_, spec) in self._unwritten_by_step.get(step, {}).items():
            found[id_] = merged(found.get(id_, spec.failures[0]), spec.failures[0])
        return found

    def add(self, namespace: str, spec: IncidentSpec) -> None:
        """Queues a new failure, which is the only one in the spec."""
        (failure,) = spec.failures
        if failure.members > 1 or not spec.node.name:
            prefix = (failure.workflow or failure.gang)[:40].lower().replace("_", "-")
            name = f"{prefix.replace('.', '-')}-{rendezvous.digest(failure.id)[:10]}"
            place = _Place(namespace, name.lstrip("-"), is_series=False)
        else:
            hour = str(failure.failed_at.timestamp() // _HOUR)
            same = (spec.node.name, spec.node.provider_id, spec.rule, spec.cause, spec.evidence)
            prefix = spec.node.name.partition(".")[0][:40]
            place = _Place(namespace, f"{prefix}-{rendezvous.digest(*same, hour)[:10]}", True)
        self._queue(place, spec)

    def update(self, namespace: str, failure: Failure) -> None:
        """Queues what has been learned about a failure that `failures` returned."""
        step = namespace, failure.step_key
        if waiting := self._unwritten_by_step.get(step, {}).get(failure.id):
            place, spec = waiting
        elif stored := self._stored.get(step, {}).get(failure.id):
            place, spec = _Place(*stored[0].key, is_series=False), stored[0].spec
        else:
            return
        self._queue(place, replace(spec, failures=(failure,)))

    def _queue(self, place: _Place, spec: IncidentSpec) -> None:
        (failure,) = spec.failures
        self._unwritten.setdefault(place, {})[failure.id] = spec
        step = place.namespace, failure.step_key
        self._unwritten_by_step.setdefault(step, {})[failure.id] = place, spec
        name = f"{place.name}-{_BEFORE_FOLDING}" if place.is_series else place.name
        shared = self.cache.get(place.namespace, name)
        in_storm = shared is not None and len(shared.spec.failures) > 1
        self.queue.add_after(place, _GATHER_IN_A_STORM if in_storm else _GATHER)

    async def _write(self, place: _Place) -> None:
        batch = dict(self._unwritten.get(place, {}))
        left = dict(batch)
        try:
            for name, room in self._names(place):
                # An uninstall begins by removing the webhooks, and then deletes the Incidents.
                if not (left and self._policies.installed):
                    break
                await self._fill((place.namespace, name), room, left)
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            if "is being terminated" not in error.message:
                metrics.DROPPED.inc(len(left))
                log.warning("cannot write an Incident in %s: %s", place.namespace, error)
        except msgspec.ValidationError as error:
            metrics.DROPPED.inc(len(left))
            log.warning("cannot read Incident %s/%s: %s", place.namespace, place.name, error)
        self._forget(place, batch)
        if place in self._unwritten:
            self.queue.add_after(place, _GATHER)

    def _names(self, place: _Place) -> Iterator[tuple[str, int]]:
        """Yields the Incidents that may hold the place's failures, and how many each can."""
        if not place.is_series:
            yield place.name, 1
            return
        for number in itertools.count():
            yield f"{place.name}-{number}", 1 if number < _BEFORE_FOLDING else MAX_FAILURES

    async def _fill(self, key: Key, room: int, left: dict[str, IncidentSpec]) -> None:
        """Writes the failures that belong in one Incident, and takes them out of `left`."""
        stored = self.cache.get(*key)
        if stored is None or len(stored.spec.failures) < room or _holds_any(stored, left):
            stored = await self._client.find(resources.INCIDENTS.path(*key), Incident)
        held = {each.id: each for each in stored.spec.failures} if stored else {}
        mine = [id_ for id_ in left if id_ in held]
        mine += [id_ for id_ in left if id_ not in held][: max(0, room - len(held))]
        failures = held | {
            id_: merged(held.get(id_, new), new) for id_ in mine for new in left[id_].failures
        }
        if failures != held:
            spec = stored.spec if stored else left[mine[0]]
            await self._put(key, replace(spec, failures=tuple(failures.values())), stored)
        for id_ in mine:
            del left[id_]

    async def _put(self, key: Key, spec: IncidentSpec, stored: Incident | None) -> None:
        metadata: dict[str, object] = {"name": key[1]}
        body = {"apiVersion": names.API_VERSION, "kind": "Incident", "metadata": metadata}
        if stored is None:
            await self._client.create(resources.INCIDENTS.path(key[0]), body | {"spec": spec})
            return
        # Clearing the managed fields takes a third off what a report must read.
        metadata |= {"resourceVersion": stored.metadata.resource_version, "managedFields": [{}]}
        patch = {"metadata": metadata, "spec": {"failures": spec.failures}}
        await self._client.patch(resources.INCIDENTS.path(*key), patch)

    def _forget(self, place: _Place, batch: dict[str, IncidentSpec]) -> None:
        """Takes the batch out of the queue, except what has changed since it was taken."""
        unwritten = self._unwritten.get(place, {})
        for id_, spec in batch.items():
            if unwritten.get(id_) is spec:
                step = place.namespace, spec.failures[0].step_key
                del unwritten[id_]
                self._unwritten_by_step.get(step, {}).pop(id_, None)
                if not self._unwritten_by_step.get(step, True):
                    del self._unwritten_by_step[step]
        if not unwritten:
            self._unwritten.pop(place, None)


def _holds_any(incident: Incident, failures: dict[str, IncidentSpec]) -> bool:
    return any(each.id in failures for each in incident.spec.failures)
