"""Pods that could be evicted, and what evicting them would cost."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from regang.kube.meta import Object, PartialStruct
from regang.kube.pods import Pod
from regang.kube.selectors import LabelSelector
from regang_controller.scheduler.cache.node_usage import PodInfo


class DisruptionSpec(PartialStruct):
    """A PodDisruptionBudget's spec."""

    selector: LabelSelector | None = None


class DisruptionStatus(PartialStruct):
    """A PodDisruptionBudget's status."""

    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = msgspec.field(default_factory=dict)


class DisruptionBudget(Object):
    """A PodDisruptionBudget, which preemption breaks only as a last resort."""

    spec: DisruptionSpec = msgspec.field(default_factory=DisruptionSpec)
    status: DisruptionStatus = msgspec.field(default_factory=DisruptionStatus)

    def covers(self, pod: Pod) -> bool:
        selector = self.spec.selector
        return (
            selector is not None
            and pod.metadata.name not in self.status.disrupted_pods
            and selector.matches(pod.metadata.labels)
        )


@dataclass(eq=False)
class VictimGroup:
    """Pods that go together: a lone pod, or the members of a gang."""

    pod_infos: list[PodInfo]
    spare: int = 0
    """How many a gang can lose and still have its minimum."""
    leaving: bool = False
    """It is going anyway, so counting on its room costs nothing."""
    budgets: tuple[DisruptionBudget, ...] = ()
    """One entry for each pod and budget that covers it."""

    def note_budgets(self, by_namespace: Mapping[str, Iterable[DisruptionBudget]]) -> None:
        self.budgets = tuple(
            budget
            for each in self.pod_infos
            for budget in by_namespace.get(each.pod.metadata.namespace, ())
            if budget.covers(each.pod)
        )

    @property
    def priority(self) -> int:
        return max(each.pod.spec.priority for each in self.pod_infos)

    @property
    def size(self) -> int:
        """The fewest pods that making room here could cost."""
        return 1 if self.spare else len(self.pod_infos)

    @property
    def started(self) -> str:
        return min(each.pod.status.start_time or "~" for each in self.pod_infos)


class Cost(NamedTuple):
    """The harm that a set of evictions does, in kube-scheduler's order of importance."""

    violations: int
    highest_priority: float
    pods: int
    priorities: int


def cost_of(groups: Iterable[VictimGroup]) -> Cost:
    """Returns the cost of evicting these groups. Those that are leaving anyway are free."""
    evicted = [group for group in groups if not group.leaving]
    budgets = [budget for group in evicted for budget in group.budgets]
    allowed = {budget.key: budget.status.disruptions_allowed for budget in budgets}
    drawn = Counter(budget.key for budget in budgets)
    return Cost(
        sum(max(count - allowed[key], 0) for key, count in drawn.items()),
        max((group.priority for group in evicted), default=float("-inf")),
        sum(group.size for group in evicted),
        sum(group.priority * group.size for group in evicted),
    )


def over_budget(cheapest_first: Iterable[VictimGroup]) -> set[VictimGroup]:
    """Returns the groups whose disruption budget is spent by the ones before them."""
    drawn: Counter[tuple[str, str]] = Counter()
    over = set()
    for group in cheapest_first:
        drawn.update(budget.key for budget in group.budgets)
        if any(drawn[each.key] > each.status.disruptions_allowed for each in group.budgets):
            over.add(group)
    return over
