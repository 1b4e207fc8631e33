"""Lets the gang controllers ask the scheduler to keep a failed gang's room for its next attempt."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from regang.api import names
from regang.api.reservations import Holder
from regang.groups.membership import is_required, scheduling_key
from regang.groups.rendezvous import number
from regang.groups.reservation_names import reservation_name
from regang.kube.pods import Pod
from regang_controller.scheduler.event_queue import EventQueue
from regang_controller.scheduler.placement.pod_sets import Members
from regang_controller.scheduler.reservation.reservations import Reservations
from regang_controller.scheduler.sources.declaration import LARGEST_GANG, topology_of
from regang_controller.scheduler.writers.placeholders import Placeholders

# The members' ends wait for the placeholders, but no longer than this.
_WRITTEN_WITHIN = 5.0
_WRITTEN_WITHIN_PER_POD = 0.02


class RetryRoom:
    """Passes the controllers' requests to the scheduler's loop."""

    def __init__(
        self, reservations: Reservations, event_queue: EventQueue, placeholders: Placeholders
    ) -> None:
        self._reservations = reservations
        self._event_queue = event_queue
        self._placeholders = placeholders
        self._restored = asyncio.Event()

    def note_restored(self) -> None:
        """Notes that the scheduler has taken over the last leader's reservations."""
        self._restored.set()

    async def restored(self) -> dict[str, Holder]:
        """Returns `holders` once they include the last leader's."""
        await self._restored.wait()
        return self.holders()

    def holders(self) -> dict[str, Holder]:
        """Returns the holder of each reservation for a retry, by the reservation's name."""
        return self._placeholders.retries()

    def request(self, holder: Holder, members: Sequence[Pod]) -> None:
        """Asks for the room of a failed gang's members, and for as much again as it has lost."""
        self._event_queue.post(self._reservations.keep_for_retry, holder, _stand_ins(members))

    async def keep(self, holder: Holder, members: Sequence[Pod]) -> None:
        """As `request`, but returns only once kube-scheduler counts the room as taken."""
        self.request(holder, members)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WRITTEN_WITHIN + _WRITTEN_WITHIN_PER_POD * len(members)):
                await self._placeholders.written_for_retry(reservation_name(members[0]))

    def blame(self, name: str, node: str) -> None:
        """Says which node failed the gang, once that is final."""
        self._event_queue.post(self._reservations.blame, name, node)

    def release(self, name: str) -> None:
        """Gives the room back."""
        self._event_queue.post(self._reservations.end_retry, name)


def _stand_ins(members: Sequence[Pod]) -> Members:
    """Describes the next attempt, taking each member that is gone to be like the last one."""
    last = members[-1]
    size = min(number(last.metadata.labels.get(names.GANG_SIZE)) or 0, LARGEST_GANG)
    unplaced = replace(last.spec, node_name="")
    copies = [
        replace(last, metadata=replace(last.metadata, uid=f"stand-in-{index}"), spec=unplaced)
        for index in range(size - len(members))
    ]
    topology = None
    with contextlib.suppress(ValueError):
        topology = topology_of(members)
    return Members(
        gang=scheduling_key(last),
        pending=[*members, *copies],
        needed=max(size, sum(bool(pod.spec.node_name) for pod in members), 1),
        required={pod.metadata.uid for pod in members if is_required(pod)},
        topology=topology,
    )
