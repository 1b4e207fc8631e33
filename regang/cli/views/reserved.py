"""Summarises reservations: whose they are, what they keep on each node, why, and until when."""

from collections import Counter
from collections.abc import Iterable

from regang.api import reservations
from regang.api.reservations import Purpose, Reservation
from regang.cli.terminal import counted
from regang.cli.views import gpus
from regang.cli.views.verdicts import View
from regang.kube.meta import timestamp
from regang.kube.pods import Pod

_NODES_NAMED = 3


class ReservationView(View):
    """One reservation, as every command shows it."""

    name: str
    namespace: str
    gang: str
    workflow: str
    purpose: Purpose
    pods: int
    gpus: int
    """Other pods may still be using some of them."""
    nodes: dict[str, int]
    """The GPUs that are kept on each node."""
    created_at: str
    until: str
    summary: str


def views(pods: Iterable[Pod], namespace: str) -> list[ReservationView]:
    """Summarises the placeholders among the pods. `namespace` is regang's own."""
    return [_view(each) for each in reservations.read(pods, namespace)]


def _view(reservation: Reservation) -> ReservationView:
    holder, kept = reservation.holder, reservation.kept
    on_node: Counter[str] = Counter()
    for placeholder in kept:
        # A request that DRA serves is both in the placeholder and among its devices.
        claimed = sum(gpus.is_gpu(driver) for driver, _, _ in placeholder.record.devices)
        on_node[placeholder.record.node] += max(gpus.of_pod(placeholder.pod), claimed)
    nodes, until = dict(sorted(on_node.items())), timestamp(holder.expires)
    return ReservationView(
        name=reservation.name,
        namespace=holder.namespace,
        gang=holder.gang,
        workflow=holder.workflow,
        purpose=holder.purpose,
        pods=sum(placeholder.record.pods for placeholder in kept),
        gpus=on_node.total(),
        nodes=nodes,
        created_at=timestamp(holder.began),
        until=until,
        summary=f"{_what(nodes)} {_why(holder)}, until {until}",
    )


def _what(nodes: dict[str, int]) -> str:
    if not nodes:
        return "the next room to come free is reserved"
    named, unnamed = ", ".join(list(nodes)[:_NODES_NAMED]), len(nodes) - _NODES_NAMED
    where = f"{named} and {counted(unnamed, 'more node')}" if unnamed > 0 else named
    total = sum(nodes.values())
    verb = "are" if total > 1 else "is"
    return f"{counted(total, 'GPU') if total else 'room'} on {where} {verb} reserved"


def _why(holder: reservations.Holder) -> str:
    if holder.purpose is Purpose.RETRY:
        return f"for the next attempt of gang {holder.gang}"
    return f"for gang {holder.gang}, which is waiting to start"
