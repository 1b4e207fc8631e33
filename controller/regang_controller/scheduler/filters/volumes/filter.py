"""The volume filter, which places pods where their PersistentVolumeClaims can be mounted."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from regang.groups.membership import scheduling_key
from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_usage import Allocation, NodeUsage, PodInfo
from regang_controller.scheduler.filters.interface import (
    Affected,
    Constraint,
    Filter,
    Held,
    PreBind,
)
from regang_controller.scheduler.filters.volumes import binding, precheck, types
from regang_controller.scheduler.filters.volumes.constraint import Uses, constraint_of, held_for
from regang_controller.scheduler.filters.volumes.types import (
    Claim,
    Storage,
    Volume,
    VolumeAttachment,
    claims_of,
)
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.status import Status


class VolumeFilter(Filter):
    """Does the work of kube-scheduler's four volume plugins, for a whole gang at once."""

    name = precheck.FILTER_NAME
    watches = types.KINDS

    def __init__(self, usage: NodeUsage, namespace: str) -> None:
        super().__init__(usage, namespace)
        self.storage = Storage()
        self._attached: dict[str, tuple[Allocation, int]] = {}
        """The volume and the node's row, by the name of their VolumeAttachment."""

    @staticmethod
    def unsupported(pod: Pod) -> str | None:
        return precheck.inline_disk(pod)

    def on_object(self, old: Object | None, new: Object | None) -> Affected:
        self.storage.put(old, new)
        match new or old:
            case Claim() as claim:
                return Affected(self.usage.marked(Uses(*claim.key)))
            case Volume() as volume if ref := volume.spec.claim_ref:
                return Affected(self.usage.marked(Uses(ref.namespace, ref.name)))
            case VolumeAttachment() as attachment:
                self._on_attachment(attachment, exists=new is not None)
        return Affected()

    def held_by(self, pod: Pod) -> Held | None:
        if pod.spec.volumes and (claims := claims_of(pod)):
            return held_for(self.storage, pod.metadata.namespace, claims, scheduling_key(pod))
        return None

    def precheck(self, pod: Pod) -> Status | None:
        if not pod.spec.volumes:
            return None
        storage = self.storage
        problem = precheck.claim_problem(storage, pod) or precheck.being_provisioned(storage, pod)
        return precheck.waiting(problem) if problem else None

    def key(self, pod: Pod) -> Hashable:
        return claims_of(pod) if pod.spec.volumes else ()

    def constraints(
        self, gang: Hashable, pending: Sequence[Pod], bound: Sequence[Pod]
    ) -> Pausable[Mapping[Hashable, Constraint]]:
        claims = []
        for pod in (*pending, *bound):
            claims.append(claims_of(pod))
            yield
        users = Counter(name for each in claims for name in set(each))
        shared = {name for name, count in users.items() if count > 1}
        namespace = pending[0].metadata.namespace
        found: dict[Hashable, Constraint] = {}
        for each in dict.fromkeys(filter(None, claims[: len(pending)])):
            found[each] = yield from constraint_of(
                self.usage.table, self.storage, namespace, each, gang, shared
            )
            yield
        return found

    def pre_bind(
        self, placed: Sequence[PodInfo], constraints: Sequence[Constraint], now: float
    ) -> PreBind | None:
        requests = binding.requests_for(self.usage.table, self.storage, placed, constraints)
        return binding.VolumeBinding(self.storage, requests) if requests else None

    def _on_attachment(self, attachment: VolumeAttachment, *, exists: bool) -> None:
        """Counts a volume toward its node's limit while it is attached, even with no pod there."""
        name, spec = attachment.metadata.name, attachment.spec
        if before := self._attached.pop(name, None):
            self.usage.unpin(*before)
        volume = self.storage.get(Volume, spec.source.persistent_volume_name)
        if exists and volume and (allocation := volume.attachment()):
            row = self.usage.table.row(spec.node_name)
            self._attached[name] = allocation, row
            self.usage.pin(allocation, row)
