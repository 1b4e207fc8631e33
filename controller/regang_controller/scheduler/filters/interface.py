"""The interface of a filter that depends on API objects other than nodes and pods.

The scheduler calls a filter in this order:

1. `Filter.on_object` for each change to an object that it watches, and `Filter.on_pod`.
2. `Filter.precheck` for each pending pod, before any node is looked at.
3. `Filter.key` and `Filter.constraints`, to group the pods and learn what each group needs.
4. `Constraint.checks` and `Constraint.reserve`, many times, while it looks for a placement.
5. `Filter.pre_bind` once the gang fits. If that returns a `PreBind`, the scheduler sends its
   writes, keeps the gang's room, waits, and then plans again. It binds when nothing is left to
   write.
6. `Filter.give_back` for the pods of a cycle that neither binds them nor waits for a `PreBind`.

Filters do no I/O of their own. A new one is added to `registry.FILTERS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from regang.api.resources import Resource
from regang.kube.dra import DeviceId
from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Counts, Scores
from regang_controller.scheduler.cache.node_usage import Allocation, NodeUsage, PodInfo, Query
from regang_controller.scheduler.filters.reasons import Check
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.status import Status


class Held(NamedTuple):
    """What a pod on a node holds for a filter. It is given back when the pod leaves `NodeUsage`."""

    marks: tuple[Hashable, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    devices: tuple[DeviceId, ...] = ()


class Affected(NamedTuple):
    """Says whom a change to one of a filter's objects concerns."""

    placed: Collection[PodInfo] = ()
    """The placed pods for which `held_by` may now differ."""
    pods: Collection[Pod] = ()
    """Pods to look at again: a pending one's gang gets a cycle, and a bound one a `conflict`."""
    anyone: bool = True
    """It may help any waiting gang that this filter applies to."""
    nodes: bool = False
    """It has changed what the nodes have to allocate."""


class Constraint(ABC):
    """What one filter asks of the nodes for a set of interchangeable pods, during one cycle.

    It keeps no state of its own about placed pods, and reads all of that from the `NodeUsage`
    that it is given. So a simulation can undo any placement, and preemption can remove any pod.
    """

    @abstractmethod
    def checks(self, usage: NodeUsage) -> Iterable[Check]:
        """Yields, for each reason, the nodes that pass. Placing a pod must never make one pass."""

    @abstractmethod
    def reserve(self, usage: NodeUsage, pod: Pod, row: int) -> Held:
        """Chooses what the pod would hold on that node, which has passed the checks."""

    @property
    @abstractmethod
    def couples(self) -> bool:
        """Whether placing one of these pods can change the checks for the next."""

    def queries(self) -> list[Query]:
        """Lists the tallies that the checks read. Preemption learns from them who is in the way."""
        return []

    def capacity(self, usage: NodeUsage, per_node: Counts) -> Counts:
        """Lowers the bound on how many of the pods each node can take. It prunes the search."""
        return per_node

    def tightness(self, usage: NodeUsage) -> Scores | None:
        """Scores the nodes from 0 for a tight fit to below 1, if the pods are packed by this."""
        return None

    def limit(self, per_node: Counts) -> int:
        """Returns a bound on how many of the pods the whole cluster can take."""
        return int(per_node.sum())

    def explanation(self) -> str:
        """Returns words to follow "2 of 4 pods fit", for a rule that binds the gang as a whole."""
        return ""


class ApiWriter(Protocol):
    """The part of the API client that a filter's writes use."""

    async def request(
        self,
        method: str,
        path: str,
        body: Any = ...,
        /,
        *,
        content_type: str = ...,
        accept: str = ...,
    ) -> bytes: ...

    async def create(self, path: str, body: Any, /) -> bytes: ...

    async def patch(self, path: str, body: Any, /, *, content_type: str = ...) -> bytes: ...

    async def delete(self, path: str, /, *, uid: str) -> None: ...


Write = Callable[[ApiWriter], Awaitable[None]]
"""One write to the API server. It is retried on any error but 404 and 409, which end it."""


class PreBind(ABC):
    """The writes that must take effect before any pod of one gang is bound."""

    timeout: ClassVar[float]
    """The seconds after which the scheduler stops waiting, and plans again."""
    brief: ClassVar[bool] = False
    """It takes too little time to be worth placeholders."""
    recheck_at: float | None = None
    """When to call `waiting` again, even if nothing changes. `waiting` may set it."""

    @abstractmethod
    def writes(self) -> Iterable[Write]:
        """Returns the writes, which are sent side by side."""

    @abstractmethod
    def waiting(self, now: float) -> Status | None:
        """Says what is still awaited, or None once all has taken effect or anything has failed."""

    def failed_nodes(self) -> Iterable[str]:
        """Names the nodes on which it failed, which the gang's next plans use last."""
        return ()

    def refusals(self) -> Mapping[str, str]:
        """Returns, by the pod's uid, the API server's words for each write that it refused."""
        return {}

    def cancel(self) -> None:
        """Stops the writes that have not been sent, since the scheduler no longer waits."""
        return


class Filter(ABC):
    """Keeps a cache of the objects that it watches, and says what they mean for a pod."""

    name: ClassVar[str]
    watches: ClassVar[Mapping[Resource, type[Object]]]
    """The kinds to watch, each with the type to decode it into. Earlier kinds are read first."""
    watches_after: ClassVar[Resource | None] = None
    """The other kinds are watched only once the cluster has an object of this one."""
    plans_retries: ClassVar[bool] = False
    """It can tell from a failed attempt's pods what the next attempt's will need."""

    def __init__(self, usage: NodeUsage, namespace: str) -> None:
        """`namespace` is regang's own."""
        self.usage = usage

    @staticmethod
    def unsupported(pod: Pod) -> str | None:
        """Names a field of the pod, in this filter's area, that is not modelled."""
        return None

    @abstractmethod
    def on_object(self, old: Object | None, new: Object | None) -> Affected:
        """Takes in a change to an object that it watches."""

    def on_pod(self, uid: str, pod: Pod | None, *, ours: bool) -> None:
        """Takes in a change to any pod. `ours` is whether it names this scheduler."""
        return

    @abstractmethod
    def held_by(self, pod: Pod) -> Held | None:
        """Returns what a pod that is already on a node holds, whoever scheduled it."""

    @abstractmethod
    def precheck(self, pod: Pod) -> Status | None:
        """Says why no node at all can take the pod yet."""

    @abstractmethod
    def key(self, pod: Pod) -> Hashable:
        """Returns a value that interchangeable pods share; a false one if the filter is moot."""

    @abstractmethod
    def constraints(
        self, gang: Hashable, pending: Sequence[Pod], bound: Sequence[Pod]
    ) -> Pausable[Mapping[Hashable, Constraint]]:
        """Builds the constraint for each key among the pending pods, which passed `precheck`."""

    @abstractmethod
    def pre_bind(
        self, placed: Sequence[PodInfo], constraints: Sequence[Constraint], now: float
    ) -> PreBind | None:
        """Returns what must be written for this placement, given the filter's own constraints."""

    def has_taken(self, pod: Pod) -> bool:
        """Whether the API server shows anything as taken for this pending pod."""
        return False

    def give_back(self, pods: Collection[Pod]) -> Iterable[Write]:
        """Returns the writes that free what was taken for these pods, by any leader."""
        return ()

    def conflict(self, pod: Pod) -> str | None:
        """Says why a bound pod of ours must not start."""
        return None
