"""Groups cached objects by something that they share."""

from collections.abc import Callable, Hashable

from regang.kube.meta import Key, Object


class Index[K: Hashable, T: Object]:
    """Keeps objects in the groups that `group_of` names, and leaves out those with none."""

    def __init__(self, group_of: Callable[[T], K | None]) -> None:
        self._group_of = group_of
        self._groups: dict[K, dict[Key, T]] = {}

    def __getitem__(self, group: K) -> list[T]:
        return list(self._groups.get(group, {}).values())

    def count(self, group: K) -> int:
        return len(self._groups.get(group, ()))

    def update(self, old: T | None, new: T | None) -> set[K]:
        """Takes a cache's change, and returns the groups that it touched."""
        touched = set()
        if old and (group := self._group_of(old)) is not None:
            touched.add(group)
            del self._groups[group][old.key]
            if not self._groups[group]:
                del self._groups[group]
        if new and (group := self._group_of(new)) is not None:
            touched.add(group)
            self._groups.setdefault(group, {})[new.key] = new
        return touched
