"""Handing a plan to the binder, and taking back whatever it could not bind."""

from regang_controller.scheduler.binder import Order
from regang_controller.scheduler.gang import Gang, Refusal, Roll
from regang_controller.scheduler.planning.occupancy import Resident
from regang_controller.scheduler.state import State

_WARY_FOR = 600.0
_LONGEST_BACKOFF = 120.0


def start_binding(state: State, gang: Gang, placed: list[Resident], roll: Roll) -> None:
    state.snapshot.assume(placed)
    state.settle(gang)
    planned_at, version = state.inbox.absorbed, gang.version
    left_over = len(placed) < len(roll.pending)
    refused_at = state.refused_at.get(gang.key.namespace)

    def conclude(order: Order) -> None:
        gang.binding = 0
        if order.unbound:
            _take_back(state, gang, order)
        else:
            gang.broken, gang.partial_since = False, None
            state.reporter.scheduled(order.places[0][0].metadata, _announcement(gang, order))
        if order.unbound or left_over or gang.version != version:
            state.wake(gang)

    gang.binding = len(placed)
    state.binder.submit(
        Order(
            [(each.pod, state.snapshot.table.names[each.row]) for each in placed],
            stale=lambda node: state.disturbed.get(node, 0) > planned_at,
            done=lambda order: state.inbox.post(conclude, order),
            together=gang.minimum > 1,
            rehearse=len(placed) > 1
            and refused_at is not None
            and state.clock() < refused_at + _WARY_FOR,
        )
    )


def _take_back(state: State, gang: Gang, order: Order) -> None:
    now = state.clock()
    gang.broken |= len(order.unbound) < len(order.places)
    for pod in order.unbound:
        uid = pod.metadata.uid
        if (resident := state.snapshot.residents.get(uid)) and not resident.pod.spec.node_name:
            state.snapshot.vacate(uid)
    for uid, (node, text) in order.refused.items():
        before = gang.refusals.get(uid) or Refusal("", 0, now, ())
        nodes = (*(each for each in before.nodes[-15:] if each != node), node)
        retry_at = now + min(2 ** min(before.count, 10), _LONGEST_BACKOFF)
        gang.refusals[uid] = Refusal(text[:600], before.count + 1, retry_at, nodes)
    if order.refused:
        state.refused_at = {k: at for k, at in state.refused_at.items() if now < at + _WARY_FOR}
        state.refused_at[gang.key.namespace] = now


def _announcement(gang: Gang, order: Order) -> str:
    nodes = list(dict.fromkeys(node for _, node in order.places))
    where = ", ".join(nodes[:8]) + (f" and {len(nodes) - 8} more nodes" if len(nodes) > 8 else "")
    count = len(order.places)
    return (
        f"{gang.title}bound {count} pod{'s' * (count > 1)} to {where}"
        if gang.title
        else f"Bound to {where}"
    )
