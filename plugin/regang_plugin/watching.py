"""Watches a workflow's Gangs, so that Argo's frequent calls cost the API server nothing."""

import asyncio
import logging
from typing import NamedTuple

import msgspec

from regang.api import gang, names, resources
from regang.api.stored_gang import StoredGang
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, PartialStruct
from regang_plugin.api import Api

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """What Argo is told about a Gang that has not ended."""

    phase: gang.Phase = gang.Phase.PENDING
    message: str = "waiting for regang's controller"

    @classmethod
    def of(cls, stored: StoredGang) -> Progress:
        status = stored.read_status()
        return cls(status.phase, status.message) if stored.status else cls()


class _Event(PartialStruct):
    """One line of a watch."""

    type: str
    object: StoredGang


class Watch:
    """Keeps the progress of one workflow's unfinished Gangs in memory."""

    def __init__(self, api: Api, workflow: Meta) -> None:
        self.unfinished: dict[str, Progress] = {}
        """By name. A Gang that is not here must be read from the API server."""
        self.task = asyncio.create_task(self._run(api, workflow))

    async def _run(self, api: Api, workflow: Meta) -> None:
        path = resources.GANGS.path(workflow.namespace)
        while True:
            try:
                async for line in api.watch(path, f"{names.WORKFLOW_UID}={workflow.uid}"):
                    self._apply(msgspec.json.decode(line, type=_Event))
            except (ApiError, msgspec.DecodeError) as error:
                log.warning("cannot watch Gangs: %r", str(error))
            finally:
                self.unfinished.clear()
            await asyncio.sleep(1)

    def _apply(self, event: _Event) -> None:
        meta, status = event.object.metadata, Progress.of(event.object)
        if event.type == "DELETED" or meta.deletion_timestamp or status.phase.final:
            self.unfinished.pop(meta.name, None)
        else:
            self.unfinished[meta.name] = status
