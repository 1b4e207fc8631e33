"""Whether enough of a gang's pods exist, and are free to be bound, to be worth a plan."""

from regang.kube.pods import Pod
from regang_controller.scheduler import declarations
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.declarations import Declaration, Status
from regang_controller.scheduler.filters.unsupported import unsupported_feature
from regang_controller.scheduler.filters.volumes.volume_filter import claim_problem
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.pod_sets import Members
from regang_controller.scheduler.state import State
from regang_controller.scheduler.writers.volume_binder import on_its_way


def pre_filter(
    state: State, gang: PodGroupInfo, declared: Declaration, member_counts: MemberCounts, now: float
) -> Pausable[Members | Status]:
    if len(member_counts.pending) < member_counts.short:
        return _incomplete(declared, member_counts, state.foreign_members.of(gang.key))
    able, held_up = [], {}
    for pod in member_counts.pending:
        if obstacle := _obstacle(state, gang, pod, now):
            held_up[pod.metadata.uid] = obstacle
        else:
            able.append(pod)
        yield
    present = [
        *map(declarations.role_of, member_counts.bound),
        *(each.role for each in member_counts.done),
    ]
    roles = declared.roles if member_counts.short > 0 or not member_counts.bound else {}
    required = declarations.required_members(roles, member_counts.pending, present)
    if isinstance(required, Status):
        return required
    if member_counts.short <= 0:
        required = set()
    needed = max(member_counts.short, len(required), 1)
    for uid, obstacle in held_up.items():
        if uid in required or len(able) < needed:
            return obstacle

    def avoid(pod: Pod) -> tuple[str, ...]:
        refusal = gang.refusals.get(pod.metadata.uid)
        return state.avoid(pod) + gang.provisioning_failed_on + (refusal.nodes if refusal else ())

    return Members(
        gang=gang.key,
        pending=able,
        needed=needed,
        required=required,
        bound=member_counts.bound,
        bound_rows=[state.cache.pod_infos[pod.metadata.uid].row for pod in member_counts.bound],
        topology=declared.topology,
        avoid=avoid,
    )


def _incomplete(declared: Declaration, member_counts: MemberCounts, foreign_members: int) -> Status:
    existing = (
        declared.minimum - member_counts.short + len(member_counts.pending) + member_counts.gated
    )
    text = f"{existing} of {declared.minimum} pods exist"
    if foreign_members:
        text += f", not counting {foreign_members} with another schedulerName"
    if member_counts.gated:
        text += f", but {member_counts.gated} {'has' if member_counts.gated == 1 else 'have'} scheduling gates"
    return Status(declarations.WAITING_FOR_GANG, text)


def _obstacle(state: State, gang: PodGroupInfo, pod: Pod, now: float) -> Status | None:
    name = pod.metadata.name
    if requirement := unsupported_feature(pod):
        text = f"pod {name} needs {requirement}, which regang does not model; use another scheduler"
        return Status(declarations.UNSUPPORTED, text)
    storage = state.cache.storage
    if pod.spec.volumes and (problem := claim_problem(storage, pod) or on_its_way(storage, pod)):
        return Status(declarations.WAITING_FOR_VOLUMES, problem)
    if (refusal := gang.refusals.get(pod.metadata.uid)) and now < refusal.retry_at:
        text = f'the API server refused to bind pod {name}: "{refusal.text}"'
        return Status(declarations.BIND_REFUSED, text)
    return None
