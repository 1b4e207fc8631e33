"""Tells which pods of a gang of steps the last stored cause applies to. Pure.

Members that have a retry strategy of their own, and those that defaultRetry runs again, stay in the
same gang. So its pods may belong to several endings.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from regang.api import names
from regang.api.gang import Cause
from regang.argo import held
from regang.groups import causes
from regang.groups.step_members import step_of
from regang.kube.meta import epoch
from regang.kube.pods import Pod


class Ending(NamedTuple):
    """Holds a final cause, and the members on which it is stored."""

    cause: Cause
    attempts: dict[str, int]
    """Each of those members' own attempt, by its step."""
    pods: frozenset[str]
    """The names of those members' pods."""
    is_rerun: bool

    def covers(self, pod: Pod) -> bool:
        """Returns False for a pod that was created to take an ended member's place."""
        name, attempt = step_of(pod)
        if name in self.attempts:
            follows = (attempt or 0) > self.attempts[name]
        elif (stopped_for := causes.provisional([pod])) and stopped_for.pod in self.pods:
            # It was stopped with them, and the cause has yet to be stored on it.
            follows = False
        else:
            # Its predecessor may have been deleted, and the stored cause with it.
            created = pod.metadata.creation_timestamp
            follows = bool(attempt and created and epoch(created) >= self.cause.at)
        is_fresh = not causes.is_stopped(pod) and not held.reason(pod)
        return not (follows or (self.is_rerun and is_fresh))


def last_ending(members: Iterable[Pod]) -> Ending | None:
    """Returns the latest of the endings that are stored on these members."""
    by_note: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in members:
        if note := pod.metadata.annotations.get(names.GANG_CAUSE):
            by_note[note].append(pod)
    stored = [(cause, pods) for pods in by_note.values() if (cause := causes.decided(pods[0]))]
    if not stored:
        return None
    cause, pods = max(stored, key=lambda each: (_newest(each[1]), each[0].at))
    attempts = dict(sorted((name, attempt or 0) for name, attempt in map(step_of, pods)))
    is_rerun = all(held.reason(pod) == held.Reason.RERUN for pod in pods)
    return Ending(cause, attempts, frozenset(pod.metadata.name for pod in pods), is_rerun)


def _newest(pods: list[Pod]) -> str:
    return max(pod.metadata.creation_timestamp or "" for pod in pods)
