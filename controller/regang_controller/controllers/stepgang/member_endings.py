"""Stops the members of a gang of steps, and lets those that are held end."""

from typing import Any

from regang.api import names, resources
from regang.api.gang import Cause
from regang.argo import held
from regang.groups import causes
from regang.kube.client import STRATEGIC, ignore_status
from regang.kube.pods import Pod, failed_unbound
from regang_controller.context import LeaderContext
from regang_controller.controllers.members.first_cause import FirstCause
from regang_controller.services import stopping


class MemberEndings:
    """Makes the writes that end a gang's members."""

    def __init__(self, leader: LeaderContext, first_cause: FirstCause) -> None:
        self._client = leader.client
        self._context = leader.context
        self._first_cause = first_cause

    async def release_all(self, members: list[Pod]) -> None:
        """Lets each held member end by its own verdict, for a gang that goes on."""
        await stopping.for_each(filter(awaits_gang, members), self._release)

    async def stop_survivors(self, members: list[Pod], cause: Cause) -> None:
        """Tells the members that have not failed to stop, and notes the cause on them."""
        live = filter(_has_yet_to_end, members)
        survivors = [p for p in live if _needs_stop(p) and not self._first_cause.of_member(p)]
        await stopping.for_each(survivors, lambda pod: stopping.stop(self._client, pod, cause))

    async def settle_all(self, members: list[Pod], cause: Cause) -> None:
        """Lets every member end with the final cause."""
        live = filter(_has_yet_to_end, members)
        await stopping.for_each(live, lambda pod: self._settle(pod, cause))

    async def _settle(self, pod: Pod, cause: Cause) -> None:
        """Stores the cause on a member, in the write that ends it where no kubelet will."""
        stored = {names.GANG_CAUSE: cause.model_dump_json(exclude_none=True)}
        if awaits_gang(pod):
            await self._release(pod, stored)
        elif not pod.spec.node_name:
            # Argo would recreate the pod if it were deleted.
            fresh = await self._client.find(resources.PODS.path(*pod.key), Pod)
            if fresh and fresh.metadata.uid == pod.metadata.uid and fresh.awaits_node:
                metadata = {"resourceVersion": fresh.metadata.resource_version}
                status = failed_unbound(names.GANG_ENDED, cause.message)
                await self._write(pod, {"metadata": metadata, "status": status}, stored)
        elif names.GANG_CAUSE not in pod.metadata.annotations:
            await self._write(pod, {"metadata": {"uid": pod.metadata.uid}}, stored)

    async def _release(self, pod: Pod, annotations: dict[str, str] | None = None) -> None:
        """Ends a member's hold. The write passes the status webhook, which gives it its phase."""
        patch = held.release(pod, causes.RELEASED, self._context.clock())
        await self._write(pod, patch, annotations or {})

    async def _write(self, pod: Pod, patch: dict[str, Any], annotations: dict[str, str]) -> None:
        patch["metadata"]["annotations"] = annotations
        # After a conflict, the newer pod reaches the cache and has the gang reconciled again.
        with ignore_status(404, 409):
            path = resources.PODS.path(*pod.key, "status")
            await self._client.patch(path, patch, content_type=STRATEGIC)


def _needs_stop(pod: Pod) -> bool:
    """A member that could be given no deadline while it waited may since have been bound."""
    runs_on = bool(pod.spec.node_name) and pod.spec.active_deadline_seconds != 1
    return runs_on or not causes.is_stopped(pod)


def _has_yet_to_end(pod: Pod) -> bool:
    return not pod.finished and held.reason(pod) != held.Reason.RERUN


def awaits_gang(pod: Pod) -> bool:
    """Returns whether the member's end is held until its gang's cause is known."""
    return held.reason(pod) == held.Reason.GANG
