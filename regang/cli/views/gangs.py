"""Summarises gangs, however they were declared, and what the waiting ones wait for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from regang.api import names
from regang.api.stored_gang import StoredGang
from regang.cli.views import gpus
from regang.cli.views.verdicts import View
from regang.groups import membership
from regang.kube.pods import Pod

_KINDS = {
    membership.Source.LABELS: "labels",
    membership.Source.COSCHEDULING: "PodGroup",
    membership.Source.VOLCANO: "PodGroup",
    membership.Source.ALONE: "lone pod",
}
_WAITING = ("Pending", "Scheduling")


class GangView(View):
    """One gang, as `regang gangs` lists it."""

    namespace: str
    name: str
    declared_by: str
    workflow: str
    phase: str
    size: int
    placed: int
    gpus: int
    created_at: str | None
    reason: str

    @property
    def waiting(self) -> bool:
        return self.phase in _WAITING


def concerns_us(pod: Pod) -> bool:
    """Returns whether our scheduler has this pod as a gang's member, or has yet to place it."""
    if pod.spec.scheduler_name != names.SCHEDULER:
        return False
    return pod.awaits_node or membership.gang_key(pod) is not None


def blocker(pod: Pod) -> str:
    """Returns why a pod has no node, in its scheduler's words."""
    scheduled = pod.condition("PodScheduled")
    if scheduled and scheduled.message:
        return scheduled.message
    if pod.spec.scheduler_name == names.SCHEDULER:
        return "regang has not answered yet; if this lasts, run `regang doctor`"
    return f"{pod.spec.scheduler_name} has not answered yet"


def views(gangs: Iterable[StoredGang], pods: Iterable[Pod]) -> list[GangView]:
    """Summarises every gang.

    Those that wait come first, oldest first. A gang of plain pods is left out once they finish.
    """
    owned: dict[str, list[Pod]] = defaultdict(list)
    plain: dict[membership.GangKey, list[Pod]] = defaultdict(list)
    for pod in filter(concerns_us, pods):
        if owner := pod.owner("Gang"):
            owned[owner.uid].append(pod)
        else:
            plain[membership.scheduling_key(pod)].append(pod)
    found = [of_gang(gang, owned[gang.metadata.uid]) for gang in gangs]
    found += [
        _of_pods(key, members)
        for key, members in plain.items()
        if not all(member.finished for member in members)
    ]
    return sorted(found, key=lambda v: (not v.waiting, v.created_at or "", v.namespace, v.name))


def of_gang(gang: StoredGang, members: Sequence[Pod]) -> GangView:
    """Summarises a Gang object and its members."""
    owner, status = gang.owner("Workflow"), gang.read_status()
    blocked = _blocker_of(members) if status.phase in _WAITING else ""
    return GangView(
        namespace=gang.metadata.namespace,
        name=gang.metadata.name,
        declared_by="Gang",
        workflow=owner.name if owner else "",
        phase=status.phase.value,
        size=status.size,
        placed=sum(bool(member.spec.node_name) for member in members),
        gpus=sum(map(gpus.of_pod, members)),
        created_at=gang.metadata.creation_timestamp,
        reason=blocked or status.message,
    )


def _of_pods(key: membership.GangKey, members: Sequence[Pod]) -> GangView:
    labels = members[0].metadata.labels
    declared = labels.get(names.GANG_SIZE, "")
    blocked = _blocker_of(members)
    return GangView(
        namespace=key.namespace,
        name=key.name,
        declared_by=_KINDS.get(key.source, key.source),
        workflow=labels.get(names.ARGO_WORKFLOW, ""),
        phase="Scheduling" if blocked else "Running",
        size=max(int(declared) if declared.isdecimal() else 0, len(members)),
        placed=sum(bool(member.spec.node_name) for member in members),
        gpus=sum(map(gpus.of_pod, members)),
        created_at=min(member.metadata.creation_timestamp or "" for member in members) or None,
        reason=blocked,
    )


def _blocker_of(members: Sequence[Pod]) -> str:
    waiting = [member for member in members if member.awaits_node]
    answered = (member for member in waiting if member.condition("PodScheduled"))
    return blocker(next(answered, waiting[0])) if waiting else ""
