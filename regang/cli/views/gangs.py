"""Summarises gangs, however they were declared, and what the waiting ones wait for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import msgspec

from regang.api import names
from regang.api.reservations import Purpose
from regang.api.stored_gang import StoredGang
from regang.argo import node_names
from regang.cli.views import gpus, silence
from regang.cli.views.reserved import ReservationView
from regang.cli.views.verdicts import View
from regang.groups import membership
from regang.groups.reservation_names import reservation_name
from regang.kube.pods import Pod

KUBE_SCHEDULER = "default-scheduler"

_KINDS = {
    membership.Source.LABELS: "labels",
    membership.Source.COSCHEDULING: "PodGroup",
    membership.Source.VOLCANO: "PodGroup",
    membership.Source.ALONE: "lone pod",
}
_FINISHED = "Finished"
_WAITING = ("Pending", "Scheduling", "Restarting")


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
    step: str = ""
    """The step of the workflow that the gang runs, with its loop item."""
    nodes: tuple[str, ...] = ()
    gpus_reserved: int | None = None
    """None if the caller may not read reservations."""
    reservation: ReservationView | None = None

    @property
    def waiting(self) -> bool:
        return self.phase in _WAITING


def concerns_us(pod: Pod, schedulers: Collection[str] | None) -> bool:
    """Returns whether our scheduler has this pod as a gang's member, or has yet to place it.

    `schedulers` are the names that it answers to. If they are not known, any gang that is not
    kube-scheduler's may be ours.
    """
    name = pod.spec.scheduler_name
    if name in (schedulers or (names.SCHEDULER,)):
        return pod.awaits_node or membership.gang_key(pod) is not None
    return schedulers is None and name != KUBE_SCHEDULER and membership.gang_key(pod) is not None


def blocker(pod: Pod) -> str:
    """Returns why a pod has no node, in its scheduler's words."""
    scheduled = pod.condition("PodScheduled")
    if scheduled and scheduled.message:
        return scheduled.message
    if pod.spec.scheduler_name == names.SCHEDULER:
        return "regang has not answered yet; if this lasts, run `regang doctor`"
    return f"{pod.spec.scheduler_name} has not answered yet"


def views(
    gangs: Iterable[StoredGang],
    pods: Iterable[Pod],
    reservations: Iterable[ReservationView] | None,
    silent: Collection[str] = (),
    schedulers: Collection[str] | None = None,
) -> list[GangView]:
    """Summarises every gang. `reservations` is None if the caller may not read them.

    Those that wait come first, oldest first. A gang of plain pods is left out once they finish.
    `silent` names the nodes that have stopped answering, and `schedulers` is as for `concerns_us`.
    """
    owned: dict[str, list[Pod]] = defaultdict(list)
    plain: dict[membership.GangKey, list[Pod]] = defaultdict(list)
    for pod in (each for each in pods if concerns_us(each, schedulers)):
        if owner := pod.owner("Gang"):
            owned[owner.uid].append(pod)
        else:
            plain[membership.scheduling_key(pod)].append(pod)
    every = [
        (of_gang(gang, owned[gang.metadata.uid], silent), owned[gang.metadata.uid])
        for gang in gangs
    ]
    every += [(_of_pods(key, members, silent), members) for key, members in plain.items()]
    kept = {each.name: each for each in reservations or ()}
    # A Gang may outlast its members, and then only its own name ties it to its reservation.
    held_by = {(each.namespace, each.gang): name for name, each in kept.items()}
    attempts: dict[str, list[GangView]] = defaultdict(list)
    for view, members in every:
        view.gpus_reserved = None if reservations is None else 0
        by_name = held_by.get((view.namespace, view.name), "")
        attempts[reservation_name(members[0]) if members else by_name].append(view)
    for name, reservation in kept.items():
        attempts[name] = _with_reservation(attempts[name], reservation)
    found = [view for each in attempts.values() for view in each if view.phase != _FINISHED]
    _tell_apart(found)
    return sorted(found, key=lambda v: (not v.waiting, v.created_at or "", v.namespace, v.name))


def _tell_apart(found: Sequence[GangView]) -> None:
    """Names gangs after their steps, where several tasks of a workflow run one template."""
    namesakes = defaultdict(list)
    for view in found:
        namesakes[view.namespace, view.workflow, view.name].append(view)
    for group in namesakes.values():
        if len({view.step for view in group}) > 1:
            for view in group:
                view.name = view.step or view.name


def _with_reservation(attempts: Sequence[GangView], kept: ReservationView) -> list[GangView]:
    """Gives a reservation to the latest attempt. Until the next one exists, that is Restarting."""
    earlier = sorted(attempts, key=lambda view: view.created_at or "")
    latest = earlier.pop() if earlier else None
    if kept.purpose is Purpose.RETRY and not (latest and _is_next_attempt(latest, kept)):
        latest = _restarting(latest, kept)
    if latest is None:
        return []
    latest = msgspec.structs.replace(latest, gpus_reserved=kept.gpus, reservation=kept)
    return [*earlier, latest]


def _is_next_attempt(view: GangView, kept: ReservationView) -> bool:
    live = view.waiting or view.phase == "Running"
    return live and (view.created_at or "") >= kept.created_at


def _restarting(failed: GangView | None, kept: ReservationView) -> GangView:
    """Describes a gang between two attempts. The failed one's pods may be gone."""
    return GangView(
        namespace=kept.namespace,
        name=failed.name if failed and failed.declared_by != "Gang" else kept.gang,
        declared_by=failed.declared_by if failed else "reservation",
        workflow=kept.workflow,
        phase="Restarting",
        size=max(failed.size if failed else 0, kept.pods),
        placed=0,
        gpus=max(failed.gpus if failed else 0, kept.gpus),
        created_at=kept.created_at,
        reason=failed.reason if failed and silence.STOPPED in failed.reason else kept.summary,
        step=failed.step if failed else "",
    )


def of_gang(gang: StoredGang, members: Sequence[Pod], silent: Collection[str] = ()) -> GangView:
    """Summarises a Gang object and its members."""
    owner, status = gang.owner("Workflow"), gang.read_status()
    step = node_names.StepId.of(gang)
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
        reason=silence.describe(members, silent, status.cause) or blocked or status.message,
        step=node_names.short(owner.name, step.step) if owner and step else "",
        nodes=_nodes_of(members),
    )


def _of_pods(key: membership.GangKey, members: Sequence[Pod], silent: Collection[str]) -> GangView:
    labels = members[0].metadata.labels
    declared = labels.get(names.GANG_SIZE, "")
    blocked = _blocker_of(members)
    finished = all(member.finished for member in members)
    return GangView(
        namespace=key.namespace,
        name=membership.display_name(members[0]),
        declared_by=_KINDS.get(key.source, key.source),
        workflow=labels.get(names.ARGO_WORKFLOW, ""),
        phase=_FINISHED if finished else "Scheduling" if blocked else "Running",
        size=max(int(declared) if declared.isdecimal() else 0, len(members)),
        placed=sum(bool(member.spec.node_name) for member in members),
        gpus=sum(map(gpus.of_pod, members)),
        created_at=min(member.metadata.creation_timestamp or "" for member in members) or None,
        reason=silence.describe(members, silent) or blocked,
        step=node_names.short(labels.get(names.ARGO_WORKFLOW, ""), key.attempt),
        nodes=_nodes_of(members),
    )


def _nodes_of(members: Sequence[Pod]) -> tuple[str, ...]:
    return tuple(sorted({member.spec.node_name for member in members} - {""}))


def _blocker_of(members: Sequence[Pod]) -> str:
    waiting = [member for member in members if member.awaits_node]
    answered = (member for member in waiting if member.condition("PodScheduled"))
    return blocker(next(answered, waiting[0])) if waiting else ""
