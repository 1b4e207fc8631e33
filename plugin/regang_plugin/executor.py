"""Answers Argo's repeated calls for a gang step. All state that matters is in the cluster."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

import msgspec

from regang.api import resources
from regang.api.gang import Phase
from regang.api.stored_gang import StoredGang
from regang.argo.node_names import StepId
from regang.argo.workflow import Workflow, whole_running_spec
from regang.groups import step_result
from regang.kube.errors import ApiError
from regang_plugin.api import Api
from regang_plugin.inheritance import NotYet
from regang_plugin.protocol import Call, Refusal, Reply, reply
from regang_plugin.steps import Step
from regang_plugin.watching import Progress, Watch

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.6
_CALLS_A_SECOND = 50
_TROUBLE_SECONDS = 2
_ANSWER_WITHIN = 20
# Each look-up holds a copy of the Workflow, which can take megabytes.
_LOOK_UPS_AT_ONCE = 2
_MENDS = {
    403: " (has manifests/plugin been applied to this namespace?)",
    404: " (is regang installed?)",
}


@dataclass
class _Followed:
    """The workflow's run that a Gang belongs to, and the phase last reported for it."""

    run: str
    phase: Phase


class Executor:
    """Creates each step's Gang, and reports its progress to Argo."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._watch: Watch | None = None
        self._followed: dict[str, _Followed] = {}
        self._reruns: dict[StepId, int] = {}
        self._look_ups = asyncio.Semaphore(_LOOK_UPS_AT_ONCE)

    async def close(self) -> None:
        if self._watch:
            self._watch.task.cancel()
            await asyncio.wait([self._watch.task])
        await self._api.close()

    async def execute(self, call: Call, body: msgspec.Raw) -> Reply:
        """Answers one call, from the watch if it can and otherwise from the API server."""
        step = Step(call, body)
        step.reruns = self._reruns.get(step.id, 0)
        followed = self._followed.get(step.gang_name)
        if followed and self._watch and (seen := self._watch.unfinished.get(step.gang_name)):
            followed.phase = seen.phase
            return self._unfinished(seen)
        try:
            async with asyncio.timeout(_ANSWER_WITHIN), self._look_ups:
                return await self._look_up(step)
        except NotYet as waiting:
            return reply(Phase.PENDING, str(waiting), requeue=_POLL_SECONDS)
        except ApiError as error:
            trouble = error.message + _MENDS.get(error.status, "")
        except TimeoutError:
            trouble = "timed out"
        log.warning("will ask again for Gang %s: %r", step.gang_name, trouble)
        phase = followed.phase if followed else Phase.PENDING
        return reply(phase, f"will ask the API server again: {trouble}", requeue=_TROUBLE_SECONDS)

    async def _look_up(self, step: Step) -> Reply:
        owner, name = step.workflow, step.gang_name
        path = resources.GANGS.path(owner.namespace, name)
        stored = await self._api.find(path, StoredGang)
        if stored is None:
            step.spec()
        raw = await self._api.find(
            resources.WORKFLOWS.path(owner.namespace, owner.name), msgspec.Raw
        )
        if raw is None or (workflow := _read_workflow(raw)).metadata.uid != owner.uid:
            return reply(Phase.ERROR, f"workflow {owner.name} no longer exists")
        run = workflow.status.started_at or ""
        if stored is None:
            if (followed := self._followed.get(name)) and followed.run == run:
                return reply(Phase.ERROR, f"Gang {name} was deleted")
            await self._create(step, step.gang(workflow, whole_running_spec(raw)))
            return self._follow(step, run, Progress())

        meta = stored.metadata
        if not any(reference.uid == owner.uid for reference in meta.owner_references):
            return reply(Phase.ERROR, f"Gang {name} exists, and belongs to something else")
        # `argo retry` repeats every name and uid. Only the workflow's start tells its runs apart.
        if stored.run < run:
            self._followed.pop(name, None)
            if not meta.deletion_timestamp:
                await self._api.delete(path, uid=meta.uid)
            raise NotYet("waiting for the last run's members to go")
        status = stored.read_status()
        if status.phase.final:
            self._followed.pop(name, None)
            if status.rerun:
                step.reruns = self._reruns[step.id] = step.reruns + 1
                return await self._look_up(step)
            return {"node": step_result.of_end(status, in_loop=step.id.in_loop)}
        return self._follow(step, run, Progress.of(stored))

    async def _create(self, step: Step, body: dict[str, Any]) -> None:
        path = resources.GANGS.path(step.workflow.namespace)
        try:
            if not await self._api.create(path, body):
                raise NotYet(Progress().message)
        except ApiError as error:
            if error.status in (400, 413, 422):
                raise Refusal(f"the API server refused the Gang: {error.message}") from error
            raise
        log.info("created Gang %s for %r", step.gang_name, step.id.node_name)

    def _follow(self, step: Step, run: str, progress: Progress) -> Reply:
        self._followed[step.gang_name] = _Followed(run, progress.phase)
        # An agent serves one workflow.
        self._watch = self._watch or Watch(self._api, step.workflow)
        return self._unfinished(progress)

    def _unfinished(self, progress: Progress) -> Reply:
        pause = max(_POLL_SECONDS, len(self._followed) / _CALLS_A_SECOND)
        return reply(progress.phase, progress.message, requeue=pause)


def _read_workflow(raw: msgspec.Raw) -> Workflow:
    try:
        return msgspec.json.decode(raw, type=Workflow)
    except msgspec.ValidationError as error:
        # Until Argo first saves it, a Workflow may hold the nulls that its author wrote.
        raise NotYet(f"waiting for Argo to save the workflow: {error}") from error
