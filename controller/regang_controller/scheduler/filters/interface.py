"""The interface of a filter that depends on API objects other than nodes and pods.

The scheduler calls a filter in this order:

1. `Filter.on_object` for each change to an object that it watches.
2. `Filter.precheck` for each pending pod, before any node is looked at.
3. `Filter.key` and `Filter.constraints`, to group the pods and learn what each group needs.
4. `Constraint.checks` and `Constraint.reserve`, many times, while it looks for a placement.
5. `Filter.pre_bind` once the gang fits. If that returns a `PreBind`, the scheduler sends its
   writes, keeps the gang's room, waits, and then plans again. It binds when nothing is left to
   write.

Filters do no I/O of their own. A new one is added to `registry.FILTERS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from regang.api.resources import Resource
from regang.kube.meta import Object
from regang.kube.pods import Pod
from regang_controller.scheduler.cache.node_table import Counts
from regang_controller.scheduler.cache.node_usage import Allocation, NodeUsage, PodInfo, Query
from regang_controller.scheduler.filters.reasons import Check
from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.status import Status


class Held(NamedTuple):
    """What a pod on a node holds for a filter. It is given back when the pod leaves `NodeUsage`."""

    marks: tuple[Hashable, ...] = ()
    allocations: tuple[Allocation, ...] = ()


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

    def limit(self, per_node: Counts) -> int:
        """Returns a bound on how many of the pods the whole cluster can take."""
        return int(per_node.sum())

    def explanation(self) -> str:
        """Returns words to follow "2 of 4 pods fit", for a rule that binds the gang as a whole."""
        return ""


class ApiWriter(Protocol):
    """The part of the API client that a filter's writes use."""

    async def patch(self, path: str, body: Any, /) -> object: ...


Write = Callable[[ApiWriter], Awaitable[None]]
"""One write to the API server. It is retried on any error but 404 and 409, which end it."""


class PreBind(ABC):
    """The writes that must take effect before any pod of one gang is bound."""

    timeout: ClassVar[float]
    """The seconds after which the scheduler stops waiting, and plans again."""

    @abstractmethod
    def writes(self) -> Iterable[Write]:
        """Returns the writes, which are sent side by side."""

    @abstractmethod
    def waiting(self) -> Status | None:
        """Says what is still awaited, or None once all has taken effect or anything has failed."""

    def failed_nodes(self) -> Iterable[str]:
        """Names the nodes on which it failed, which the gang's next plans use last."""
        return ()

    def undo(self, bound: Collection[Pod]) -> Iterable[Write]:
        """Returns the writes that give back whatever was taken for pods other than those bound."""
        return ()


class Filter(ABC):
    """Keeps a cache of the objects that it watches, and says what they mean for a pod."""

    name: ClassVar[str]
    watches: ClassVar[Mapping[Resource, type[Object]]]
    """The kinds to watch, each with the type to decode it into. Earlier kinds are read first."""

    def __init__(self, usage: NodeUsage) -> None:
        self.usage = usage

    @staticmethod
    def unsupported(pod: Pod) -> str | None:
        """Names a field of the pod, in this filter's area, that is not modelled."""
        return None

    @abstractmethod
    def on_object(self, old: Object | None, new: Object | None) -> Collection[PodInfo]:
        """Takes in a change, and returns the placed pods for which `held_by` may now differ.

        The waiting gangs that this filter applies to are then tried again.
        """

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
        self, placed: Sequence[PodInfo], constraints: Sequence[Constraint]
    ) -> PreBind | None:
        """Returns what must be written for this placement, given the filter's own constraints."""
