"""A Gang as the API server holds it."""

import re
from typing import Any

from pydantic import ValidationError

from regang.api import gang, names
from regang.api.gang import GangSpec, GangStatus, StepId
from regang.groups import rendezvous
from regang.kube.meta import Key, Object, Owner, epoch

_ATTEMPT = re.compile(r"\(([0-9]{1,9})\)")


class Gang(Object):
    spec: Any = None
    status: Any = None

    def read_spec(self) -> GangSpec:
        """Raises ValidationError: the CRD's schema cannot check everything."""
        return GangSpec.model_validate(self.spec)

    def read_status(self) -> GangStatus:
        try:
            return GangStatus.model_validate(self.status or {})
        except ValidationError:
            return GangStatus(outcome=gang.Phase.FAILED, message="the Gang's status is unreadable")

    @property
    def ended(self) -> bool:
        return isinstance(self.status, dict) and "finishedAt" in self.status

    @property
    def reference(self) -> Owner:
        meta = self.metadata
        return Owner(api_version=names.API_VERSION, kind="Gang", name=meta.name, uid=meta.uid)

    @property
    def created_at(self) -> float:
        return epoch(self.metadata.creation_timestamp or "")

    @property
    def service(self) -> Key:
        return self.metadata.namespace, rendezvous.service_name(self.metadata.uid)

    @property
    def node_name(self) -> str:
        """The Argo node that asked for this Gang, if one did."""
        step = StepId.parse(self.metadata.annotations.get(names.STEP_ID, ""))
        return step.node_name if step and self.owner("Workflow") else ""

    @property
    def run(self) -> str:
        """When that run of the workflow began."""
        return self.metadata.annotations.get(names.RUN) or self.metadata.creation_timestamp or ""

    @property
    def step_key(self) -> str:
        """What all attempts at one step share, be it the step or its DAG that is retried."""
        workflow = self.owner("Workflow")
        if workflow and (node_name := self.node_name):
            return rendezvous.digest(
                self.metadata.namespace, workflow.uid, _ATTEMPT.sub("", node_name)
            )
        return rendezvous.digest(*self.key)

    @property
    def attempts(self) -> tuple[int, ...]:
        """The attempt of each template on the way to the step, outermost first."""
        return tuple(map(int, _ATTEMPT.findall(self.node_name)))

    @property
    def reruns(self) -> int:
        """How many Gangs of this step defaultRetry has replaced before this one."""
        return rendezvous.number(self.metadata.annotations.get(names.RERUN)) or 0

    def precedes(self, other: "Gang") -> bool:
        return (self.run, self.attempts, self.reruns) < (other.run, other.attempts, other.reruns)
