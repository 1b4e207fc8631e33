"""Handing a plan to the binder, and taking back whatever it could not bind."""

from regang_controller.scheduler.cache.node_usage import PodInfo
from regang_controller.scheduler.cache.pod_group_info import BindFailure, MemberCounts, PodGroupInfo
from regang_controller.scheduler.state import State
from regang_controller.scheduler.writers.binder import BindRequest

_WARY_FOR = 600.0
_LONGEST_BACKOFF = 120.0


def start_binding(
    state: State, gang: PodGroupInfo, placed: list[PodInfo], member_counts: MemberCounts
) -> None:
    state.cache.assume(placed)
    state.forget(gang)
    planned_at, version = state.event_queue.absorbed, gang.version
    left_over = len(placed) < len(member_counts.pending)
    refused_at = state.refused_at.get(gang.key.namespace)

    def conclude(order: BindRequest) -> None:
        gang.binding = 0
        if order.unbound:
            _take_back(state, gang, order)
        else:
            gang.partially_bound, gang.partial_since = False, None
            state.status_updater.scheduled(order.places[0][0].metadata, _announcement(gang, order))
        if order.unbound or left_over or gang.version != version:
            state.activate(gang)

    gang.binding = len(placed)
    state.binder.submit(
        BindRequest(
            [(each.pod, state.cache.table.names[each.row]) for each in placed],
            stale=lambda node: state.node_generation.get(node, 0) > planned_at,
            done=lambda order: state.event_queue.post(conclude, order),
            together=gang.minimum > 1,
            dry_run=len(placed) > 1
            and refused_at is not None
            and state.clock() < refused_at + _WARY_FOR,
        )
    )


def _take_back(state: State, gang: PodGroupInfo, order: BindRequest) -> None:
    now = state.clock()
    gang.partially_bound |= len(order.unbound) < len(order.places)
    for pod in order.unbound:
        uid = pod.metadata.uid
        if (pod_info := state.cache.pod_infos.get(uid)) and not pod_info.pod.spec.node_name:
            state.cache.vacate(uid)
    for uid, (node, text) in order.refused.items():
        before = gang.refusals.get(uid) or BindFailure("", 0, now, ())
        nodes = (*(each for each in before.nodes[-15:] if each != node), node)
        retry_at = now + min(2 ** min(before.count, 10), _LONGEST_BACKOFF)
        gang.refusals[uid] = BindFailure(text[:600], before.count + 1, retry_at, nodes)
    if order.refused:
        state.refused_at = {k: at for k, at in state.refused_at.items() if now < at + _WARY_FOR}
        state.refused_at[gang.key.namespace] = now


def _announcement(gang: PodGroupInfo, order: BindRequest) -> str:
    nodes = list(dict.fromkeys(node for _, node in order.places))
    where = ", ".join(nodes[:8]) + (f" and {len(nodes) - 8} more nodes" if len(nodes) > 8 else "")
    count = len(order.places)
    return (
        f"{gang.title}bound {count} pod{'s' * (count > 1)} to {where}"
        if gang.title
        else f"Bound to {where}"
    )
