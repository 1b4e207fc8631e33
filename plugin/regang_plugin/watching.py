"""Follows a workflow's Gangs, so that Argo can ask often and the API server not notice."""

import asyncio
import logging

import msgspec

from regang.api import gang, names, resources
from regang.kube.errors import ApiError
from regang.kube.meta import Meta, Object, PartialStruct
from regang_plugin.api import Api

log = logging.getLogger(__name__)


class Progress(PartialStruct):
    phase: gang.Phase = gang.Phase.PENDING
    message: str = "waiting for regang's controller"


class _Gang(Object):
    status: Progress = msgspec.field(default_factory=Progress)


class _Event(PartialStruct):
    type: str
    object: _Gang


class Watch:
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
        meta, status = event.object.metadata, event.object.status
        if event.type == "DELETED" or meta.deletion_timestamp or status.phase.final:
            self.unfinished.pop(meta.name, None)
        else:
            self.unfinished[meta.name] = status
