"""The set of writers that one scheduler uses."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from regang_controller.context import LeaderContext
from regang_controller.scheduler.filters.devices.filter import DeviceFilter
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.writers.binder import Binder
from regang_controller.scheduler.writers.device_holds import DeviceHolds
from regang_controller.scheduler.writers.evictor import Evictor
from regang_controller.scheduler.writers.fallback import Fallback
from regang_controller.scheduler.writers.placeholders import Placeholders
from regang_controller.scheduler.writers.pre_binder import PreBinder
from regang_controller.scheduler.writers.status_updater import StatusUpdater


@dataclass(frozen=True)
class Writers:
    """Everything that writes to the API server. Each takes work at once, and sends it later."""

    binder: Binder
    status_updater: StatusUpdater
    evictor: Evictor
    fallback: Fallback
    pre_binder: PreBinder
    placeholders: Placeholders

    @classmethod
    def of(
        cls, leader: LeaderContext, filters: Sequence[Filter], on_room: Callable[[], None]
    ) -> Writers:
        """Builds the real writers. `on_room` is called when the binder can take more."""
        binder = Binder(leader.client, on_room)
        [claims] = (each.claims for each in filters if isinstance(each, DeviceFilter))
        holds = DeviceHolds(leader.client, leader.context.settings.namespace, claims)
        return cls(
            binder,
            StatusUpdater(leader, lambda: binder.busy),
            Evictor(leader),
            Fallback(leader),
            PreBinder(leader.client, [each.name for each in filters]),
            Placeholders(leader, holds),
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for writer in vars(self).values():
                tasks.create_task(writer.run())
