"""Whether enough of a gang's pods exist, and are free to be bound, to be worth a plan."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from regang.groups.membership import is_required
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.filters.unsupported import unsupported_feature
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.pod_sets import Members
from regang_controller.scheduler.sources.declaration import Declaration
from regang_controller.scheduler.sources.volcano import role_of
from regang_controller.scheduler.status import BIND_REFUSED, WAITING_FOR_GANG, Status, unsupported
from regang_controller.scheduler.view import View


def pre_filter(
    view: View, gang: PodGroupInfo, declared: Declaration, counts: MemberCounts, now: float
) -> Pausable[Members | Status]:
    """Returns the members that are ready to be placed, or why too few are."""
    if len(counts.pending) < counts.short:
        return _incomplete(declared, counts, view.gangs.foreign_members.of(gang.key))
    ready, held_up = [], {}
    for pod in counts.pending:
        if status := _check_pod(view, gang, pod, now):
            held_up[pod.metadata.uid] = status
        else:
            ready.append(pod)
        yield
    present = [
        *map(role_of, counts.bound),
        *(each.role for each in counts.done),
    ]
    roles = declared.roles if counts.short > 0 or not counts.bound else {}
    required = _required_members(roles, counts.pending, present)
    if isinstance(required, Status):
        return required
    if counts.short <= 0:
        required = set()
    needed = max(counts.short, len(required), 1)
    for uid, status in held_up.items():
        if uid in required or len(ready) < needed:
            return status

    def avoid(pod: Pod) -> tuple[str, ...]:
        refusal = gang.refusals.get(pod.metadata.uid)
        return (
            view.nodes_to_avoid(pod)
            + gang.provisioning_failed_on
            + (refusal.nodes if refusal else ())
        )

    return Members(
        gang=gang.key,
        pending=ready,
        needed=needed,
        required=required,
        bound=counts.bound,
        bound_rows=[view.cache.pod_infos[pod.metadata.uid].row for pod in counts.bound],
        topology=declared.topology,
        avoid=avoid,
    )


def _incomplete(declared: Declaration, counts: MemberCounts, foreign_members: int) -> Status:
    existing = declared.minimum - counts.short + len(counts.pending) + counts.gated
    text = f"{existing} of {declared.minimum} pods exist"
    if foreign_members:
        text += f", not counting {foreign_members} with another schedulerName"
    if counts.gated:
        text += f", but {counts.gated} {'has' if counts.gated == 1 else 'have'} scheduling gates"
    return Status(WAITING_FOR_GANG, text)


def _check_pod(view: View, gang: PodGroupInfo, pod: Pod, now: float) -> Status | None:
    name = pod.metadata.name
    if requirement := unsupported_feature(pod):
        return unsupported(pod, requirement)
    for each in view.cache.filters:
        if status := each.precheck(pod):
            return status
    if (refusal := gang.refusals.get(pod.metadata.uid)) and now < refusal.retry_at:
        text = f'the API server refused to bind pod {name}: "{refusal.text}"'
        return Status(BIND_REFUSED, text)
    return None


def _required_members(
    roles: Mapping[str, int], pending: Sequence[Pod], present: Collection[str]
) -> set[str] | Status:
    """Returns the uids that must be among those bound, given the roles that are already placed."""
    required = {pod.metadata.uid for pod in pending if is_required(pod)}
    if roles:
        have = Counter(present)
        for pod in pending:
            if have[role := role_of(pod)] < roles.get(role, 0):
                have[role] += 1
                required.add(pod.metadata.uid)
        for role, count in roles.items():
            if have[role] < count:
                text = f"{have[role]} of {count} pods of the task {role[:63]!r} exist"
                return Status(WAITING_FOR_GANG, text)
    return required
