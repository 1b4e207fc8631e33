"""The adapter for the PodGroup of scheduler-plugins' Coscheduling."""

from regang.api.gang import Phase
from regang.api.resources import Resource
from regang_controller.scheduler.sources.pod_group import PodGroupApi

API = PodGroupApi(
    Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
    phases={
        Phase.PENDING: "Pending",
        Phase.SCHEDULING: "Scheduling",
        Phase.RUNNING: "Running",
        Phase.SUCCEEDED: "Finished",
        Phase.FAILED: "Failed",
    },
    roles=lambda _: {},
)
