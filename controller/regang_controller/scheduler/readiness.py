"""Whether enough of a gang's pods exist, and are free to be bound, to be worth a plan."""

from regang.kube.pods import Pod
from regang_controller.scheduler import declarations
from regang_controller.scheduler.declarations import Declaration, Obstacle
from regang_controller.scheduler.gang import Gang, Roll
from regang_controller.scheduler.planning.demand import Members
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.volume_filters import claim_problem
from regang_controller.scheduler.provisioning import on_its_way
from regang_controller.scheduler.state import State
from regang_controller.scheduler.support import unmodelled


def muster(
    state: State, gang: Gang, declared: Declaration, roll: Roll, now: float
) -> Steps[Members | Obstacle]:
    if len(roll.pending) < roll.short:
        return _incomplete(declared, roll, state.strays.of(gang.key))
    able, held_up = [], {}
    for pod in roll.pending:
        if obstacle := _obstacle(state, gang, pod, now):
            held_up[pod.metadata.uid] = obstacle
        else:
            able.append(pod)
        yield
    present = [*map(declarations.role_of, roll.bound), *(each.role for each in roll.done)]
    roles = declared.roles if roll.short > 0 or not roll.bound else {}
    required = declarations.required_members(roles, roll.pending, present)
    if isinstance(required, Obstacle):
        return required
    if roll.short <= 0:
        required = set()
    needed = max(roll.short, len(required), 1)
    for uid, obstacle in held_up.items():
        if uid in required or len(able) < needed:
            return obstacle

    def avoid(pod: Pod) -> tuple[str, ...]:
        refusal = gang.refusals.get(pod.metadata.uid)
        return state.avoid(pod) + gang.unprovided + (refusal.nodes if refusal else ())

    return Members(
        gang=gang.key,
        pending=able,
        needed=needed,
        required=required,
        bound=roll.bound,
        anchors=[state.snapshot.residents[pod.metadata.uid].row for pod in roll.bound],
        topology=declared.topology,
        avoid=avoid,
    )


def _incomplete(declared: Declaration, roll: Roll, strays: int) -> Obstacle:
    existing = declared.minimum - roll.short + len(roll.pending) + roll.gated
    text = f"{existing} of {declared.minimum} pods exist"
    if strays:
        text += f", not counting {strays} with another schedulerName"
    if roll.gated:
        text += f", but {roll.gated} {'has' if roll.gated == 1 else 'have'} scheduling gates"
    return Obstacle(declarations.WAITING_FOR_GANG, text)


def _obstacle(state: State, gang: Gang, pod: Pod, now: float) -> Obstacle | None:
    name = pod.metadata.name
    if requirement := unmodelled(pod):
        text = f"pod {name} needs {requirement}, which regang does not model; use another scheduler"
        return Obstacle(declarations.UNSUPPORTED, text)
    storage = state.snapshot.storage
    if pod.spec.volumes and (problem := claim_problem(storage, pod) or on_its_way(storage, pod)):
        return Obstacle(declarations.WAITING_FOR_VOLUMES, problem)
    if (refusal := gang.refusals.get(pod.metadata.uid)) and now < refusal.retry_at:
        text = f'the API server refused to bind pod {name}: "{refusal.text}"'
        return Obstacle(declarations.BIND_REFUSED, text)
    return None
