"""Unfinished pods that declare a gang but name another scheduler."""

from collections import Counter

from regang.groups.membership import GangKey, gang_key
from regang.kube.pods import Pod


class ForeignMembers:
    """Counts, for each gang, the members that another scheduler is to place."""

    def __init__(self) -> None:
        self._counts: Counter[GangKey] = Counter()

    def of(self, key: GangKey) -> int:
        return self._counts[key]

    def on_pod(self, old: Pod | None, new: Pod | None) -> list[GangKey]:
        """For another scheduler's pod. Returns the gangs whose count has changed."""
        was, key = _key(old), _key(new)
        if was == key:
            return []
        if key:
            self._counts[key] += 1
        if was:
            self._counts[was] -= 1
            if not self._counts[was]:
                del self._counts[was]
        return [each for each in (was, key) if each]


def _key(pod: Pod | None) -> GangKey | None:
    return gang_key(pod) if pod and not pod.finished else None
