"""A stored Gang with its spec, and its place among the attempts at its step."""

from typing import Any

from regang.api import names
from regang.api.gang import GangSpec
from regang.api.stored_gang import StoredGang
from regang.argo import node_names
from regang.groups import rendezvous
from regang.kube.meta import Key


class Gang(StoredGang):
    """A Gang as its reconciler needs it."""

    spec: Any = None

    def read_spec(self) -> GangSpec:
        """Parses the spec. Raises ValidationError, since the CRD's schema cannot check it all."""
        return GangSpec.model_validate(self.spec)

    @property
    def service(self) -> Key:
        """Returns the namespace and the name of the members' headless Service."""
        return self.metadata.namespace, rendezvous.service_name(self.metadata.uid)

    @property
    def node_name(self) -> str:
        """Returns the name of the Argo node that asked for this Gang, or "" if none did."""
        step = node_names.StepId.of(self)
        return step.node_name if step and self.owner("Workflow") else ""

    @property
    def step_key(self) -> str:
        """Returns a key that all attempts at one step share, whether it or its DAG is retried."""
        workflow = self.owner("Workflow")
        if workflow and (node_name := self.node_name):
            step = node_names.without_attempts(node_name)
            return rendezvous.digest(self.metadata.namespace, workflow.uid, step)
        return rendezvous.digest(*self.key)

    @property
    def attempts(self) -> tuple[int, ...]:
        """Returns the attempt at each template on the way to the step, outermost first."""
        return node_names.attempts(self.node_name)

    @property
    def reruns(self) -> int:
        """Returns how many Gangs of this step defaultRetry has replaced before this one."""
        return rendezvous.number(self.metadata.annotations.get(names.RERUN)) or 0

    def precedes(self, other: Gang) -> bool:
        """Returns whether this is an earlier attempt than another Gang of the same step."""
        return (self.run, self.attempts, self.reruns) < (other.run, other.attempts, other.reruns)
