"""Tells which pods an Incident already counts, so that no view counts a failure twice. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable

from regang.api.incident import Failure, Incident
from regang.argo import node_names
from regang.incidents import runs
from regang.kube.meta import Key
from regang.kube.pods import Pod


class CountedPods:
    """Holds the pods that are part of a recorded failure. Ask it with `in`."""

    def __init__(self, incidents: Iterable[Incident]) -> None:
        self._first: set[Key] = set()
        self._of_gangs: dict[Key, list[Failure]] = defaultdict(list)
        for incident in incidents:
            namespace = incident.metadata.namespace
            for failure in incident.spec.failures:
                self._first.add((namespace, failure.id))
                if failure.members > 1:
                    self._of_gangs[namespace, failure.step_key].append(failure)

    def __contains__(self, pod: Pod) -> bool:
        namespace = pod.metadata.namespace
        if (namespace, pod.metadata.uid) in self._first:
            return True
        if not (failures := self._of_gangs.get((namespace, runs.step_key(pod)))):
            return False
        run = runs.read(pod, gone_at=None, gang=None, status=None)
        return any(_was_member(run, failure) for failure in failures)


def _was_member(run: runs.Run, failure: Failure) -> bool:
    at = failure.failed_at.timestamp()
    if run.gang is None or run.gang.name != failure.gang:
        return False
    # Times are whole seconds, and the next attempt may begin within that of the failure.
    is_next = run.created == at and run.attempts > node_names.attempts(failure.step)
    return run.created <= at <= (run.ended or math.inf) and not is_next
