"""Creates a Gang's members: enough to start, or none."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from regang.api import names, resources
from regang.api.gang import GangSpec
from regang.argo.workflow import Workflow
from regang.groups import kueue, rendezvous
from regang.kube.client import Client
from regang.kube.errors import ApiError
from regang.kube.inventory import Inventory
from regang.kube.pods import Pod
from regang_controller.controllers.gang import pod_builder, retention
from regang_controller.controllers.gang.quota import Shortfall
from regang_controller.controllers.gang.types import Gang
from regang_controller.controllers.members.service import NOT_ENABLED, Services
from regang_controller.services import stopping

_AT_ONCE = 16
_MOST_READ_BY_NAME = 64


@dataclass(frozen=True)
class CreationError:
    """Says why the API server would not create a member."""

    status: int
    message: str
    shortfall: Shortfall | None = None

    @property
    def is_quota(self) -> bool:
        """Whether a ResourceQuota refused it, or our webhook did for another gang's sake."""
        return self.status == 403 and "exceeded quota" in self.message


def by_rank(gang: Gang, pods: list[Pod]) -> dict[int, Pod]:
    """Returns the Gang's own members among these pods, by rank.

    Anyone can copy a label or an annotation, so a member also has our owner and our name.
    """
    return {
        rank: pod
        for pod in pods
        if (owner := pod.owner("Gang"))
        and owner.uid == gang.metadata.uid
        and (rank := rendezvous.rank_of(pod)) is not None
        and pod.key == (gang.metadata.namespace, pod_builder.pod_name(gang, rank))
    }


async def read_members(client: Client, gang: Gang, size: int) -> dict[int, Pod]:
    """Reads the members from the API server, for decisions that a stale cache would get wrong.

    The API server has no index of labels, so a list costs it every pod of the namespace. Only a
    large gang is worth that.
    """
    namespace, service = gang.service
    if not 0 < size <= _MOST_READ_BY_NAME:
        selector = {"labelSelector": f"{names.SERVICE}={service}"}
        return by_rank(
            gang, await client.list(resources.PODS.path(namespace), Pod, params=selector)
        )
    found: list[Pod] = []

    async def read(rank: int) -> None:
        path = resources.PODS.path(namespace, pod_builder.pod_name(gang, rank))
        if pod := await client.find(path, Pod):
            found.append(pod)

    await stopping.for_each(range(size), read)
    return dict(sorted(by_rank(gang, found).items()))


class MemberCreation:
    """Tries once to create the missing members. `pods` and `created` then say what exists."""

    def __init__(
        self,
        client: Client,
        gang: Gang,
        spec: GangSpec,
        pods: Mapping[int, Pod],
        created: int,
        dra: Inventory,
    ) -> None:
        self._client = client
        self._gang = gang
        self._members = pod_builder.PodBuilder(gang, spec, dra)
        self._order = pod_builder.creation_order(spec)
        self._quorum = pod_builder.quorum(spec)
        # The scheduler binds no fewer, so this many existed even if we crashed before noting it.
        started = any(pod.spec.node_name for pod in pods.values())
        self.created = max(created, self._quorum if started else 0)
        # A finalizer can keep a pod of an earlier, rolled-back try around.
        self.pods = {
            rank: pod
            for rank, pod in pods.items()
            if self.created or not pod.metadata.deletion_timestamp
        }

    async def run(self, services: Services, workflow: Workflow | None) -> CreationError | None:
        """Creates the Service and the pods, and deletes them again if they are too few to start."""
        try:
            await services.ensure(self._gang.service, self._gang.reference)
        except ApiError as error:
            return _obstacle(error, 1)
        obstacle = await self._create_pods(workflow)
        if obstacle and self.created < self._quorum:
            await self._roll_back(services)
        return obstacle

    async def _roll_back(self, services: Services) -> None:
        # Read again, since a creation that seemed to fail may have gone through.
        pods = await read_members(self._client, self._gang, len(self._order))
        staying = {rank for rank, pod in pods.items() if not pod.metadata.deletion_timestamp}
        is_whole = staying.issuperset(self._order[: self._quorum])
        if is_whole and not self._unfit_for_kueue(pods):
            self.pods, self.created = pods, self._quorum
            return
        await stopping.for_each(pods.values(), lambda pod: stopping.delete(self._client, pod))
        await services.discard(self._gang.service, self._gang.reference)
        self.pods, self.created = {}, 0

    async def _create_pods(self, workflow: Workflow | None) -> CreationError | None:
        for batch in self._batches():
            # Spare members that were admitted first could take the quota that the minimum needs.
            if self._spares_queue_alone() and not any(p.spec.node_name for p in self.pods.values()):
                break
            ranks = [rank for rank in batch if rank not in self.pods]
            results = await asyncio.gather(
                *(self._create(rank, workflow) for rank in ranks), return_exceptions=True
            )
            for rank, result in zip(ranks, results, strict=True):
                if isinstance(result, ApiError):
                    return _obstacle(result, self._alike(rank))
                if result:
                    raise result
            if refusal := self._unfit_for_kueue(self.pods):
                return refusal
            self.created += len(batch)
        return None

    def _batches(self) -> Iterator[list[int]]:
        """Yields the ranks to create together. The first goes alone, to find a refusal cheaply."""
        while (start := self.created) < len(self._order):
            end = start + _AT_ONCE if start else 1
            yield self._order[start : min(end, self._quorum) if start < self._quorum else end]

    async def _create(self, rank: int, workflow: Workflow | None) -> None:
        pod = self._members.pod(rank)
        pod["metadata"]["annotations"] |= retention.annotations(workflow, pod["metadata"]["labels"])
        if self._spares_queue_alone():
            pod["metadata"]["annotations"][names.SPARE] = "true"
        path = resources.PODS.path(self._gang.metadata.namespace)
        created = await self._client.create(path, pod, params={"fieldValidation": "Strict"})
        self.pods[rank] = msgspec.json.decode(created, type=Pod)

    def _alike(self, rank: int) -> int:
        """Returns how many members like this one must find room together."""
        if self.created >= self._quorum:
            return 1
        _, ranks = self._members.role(rank)
        return sum(each in ranks for each in self._order[: self._quorum])

    def _spares_queue_alone(self) -> bool:
        """Returns whether the members to come are beyond a minimum that is in a Kueue pod group."""
        return self.created >= self._quorum and any(map(kueue.is_grouped, self.pods.values()))

    def _unfit_for_kueue(self, created: Mapping[int, Pod]) -> CreationError | None:
        """Only the created pods can tell, since Kueue may put them into a default LocalQueue."""
        pods = [created[rank] for rank in self._order[: self._quorum] if rank in created]
        if self.created >= self._quorum or not any(map(kueue.is_managed, pods)):
            return None
        if len({pod.metadata.labels.get(kueue.QUEUE) for pod in pods}) > 1:
            return CreationError(422, f"give every role the same label {kueue.QUEUE}")
        groups = {pod.metadata.labels.get(kueue.GROUP) for pod in pods}
        if None in groups or len(groups) > 1:
            return CreationError(409, "waiting for regang's webhook to group the members for Kueue")
        return None


def _obstacle(error: ApiError, count: int) -> CreationError:
    if error.transient or "status unknown for quota" in error.message:
        raise error
    if shortfall := Shortfall.parse(error.message, count):
        return CreationError(error.status, str(shortfall), shortfall)
    mend = f" ({NOT_ENABLED})" if 'resource "' in error.message and error.status == 403 else ""
    return CreationError(error.status, error.message + mend)
