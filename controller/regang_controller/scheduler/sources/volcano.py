"""The adapter for Volcano's PodGroup, with its tasks and the jobs that wait to be admitted."""

from collections.abc import Mapping

import msgspec

from regang.api import names
from regang.api.gang import Phase
from regang.api.resources import Resource
from regang.groups import membership
from regang.kube.meta import Object, PartialStruct
from regang.kube.pods import Pod
from regang_controller.scheduler.sources.pod_group import PodGroup, PodGroupApi, PodGroupSpec

JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
_KUBEFLOW_JOBS = "kubeflow.org/v1"


class _JobSpec(PartialStruct):
    scheduler_name: str = ""


class Job(Object):
    """The part of a Volcano Job that names its scheduler."""

    spec: _JobSpec = msgspec.field(default_factory=_JobSpec)


def role_of(pod: Pod) -> str:
    """Returns the name of the pod's Volcano task, or "" if it has none."""
    meta, key = pod.metadata, membership.VOLCANO_ROLE
    return meta.annotations.get(key) or meta.labels.get(key, "")


def job_of(group: PodGroup) -> str | None:
    """Returns the name of the Volcano Job that owns the group."""
    job = group.owner(JOBS.kind)
    return job.name if job and job.api_version == JOBS.api_version else None


def is_kubeflows(group: PodGroup) -> bool:
    """Whether a job of Kubeflow's training operator owns the group."""
    return any(ref.api_version == _KUBEFLOW_JOBS for ref in group.metadata.owner_references)


def _roles(spec: PodGroupSpec) -> Mapping[str, int]:
    if spec.network_topology and spec.network_topology.mode != "soft":
        raise ValueError(
            "regang does not model its PodGroup's networkTopology; "
            f"annotate the pods with {names.TOPOLOGY_REQUIRED} instead"
        )
    if spec.sub_group_policy:
        raise ValueError("regang does not model its PodGroup's subGroupPolicy")
    # Volcano ignores the tasks' minimums if they exceed the group's, as in any elastic Job.
    return spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}


API = PodGroupApi(
    Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
    phases={
        Phase.PENDING: "Pending",
        Phase.SCHEDULING: "Inqueue",
        Phase.RUNNING: "Running",
        Phase.SUCCEEDED: "Completed",
        # Volcano has no word for a failure; this is its word for a group below its minimum.
        Phase.FAILED: "Unknown",
    },
    roles=_roles,
)
