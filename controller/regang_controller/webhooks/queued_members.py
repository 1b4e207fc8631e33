"""The creation webhook for gang members that are meant for Kueue."""

from typing import Any

import msgspec

from regang.groups import kueue
from regang.kube.meta import Key
from regang.kube.pods import Pod
from regang_controller.runtime.index import Index


class QueuedMembers:
    """Knows the pods of each queued gang, so that a new member can join their pod group."""

    def __init__(self) -> None:
        self._members: Index[Key, Pod] = Index(kueue.step_key)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._members.update(old, new)

    def admit(self, raw: dict[str, Any]) -> None:
        if key := kueue.step_key(msgspec.convert(raw, Pod)):
            kueue.join(raw, self._members[key])
