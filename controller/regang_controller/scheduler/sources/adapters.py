"""Chooses the adapter for a gang, and checks what holds for every kind of gang."""

from collections.abc import Collection

from regang.api import names
from regang.groups import pod_metadata
from regang.groups.membership import GangKey, Source
from regang.kube.pods import Pod
from regang_controller.scheduler.sources import coscheduling, labels, volcano
from regang_controller.scheduler.sources.declaration import (
    LARGEST_GANG,
    Declaration,
    timeout_of,
    topology_of,
)
from regang_controller.scheduler.sources.pod_group import PodGroup
from regang_controller.scheduler.status import UNSUPPORTED, WAITING_FOR_GANG, Status

POD_GROUP_APIS = {Source.COSCHEDULING: coscheduling.API, Source.VOLCANO: volcano.API}

_NO_RULES = Declaration()


def declare(
    key: GangKey, pods: Collection[Pod], group: PodGroup | None, succeeded: int = 0
) -> Declaration | Status:
    """Reads what a gang asks for from its live members and, if it has one, its PodGroup.

    `succeeded` is the number of successes that its Gang has on record, if it has a Gang.
    """
    # A steered retry never asked for this scheduler, and must start as it would with its own.
    if key.source is Source.ALONE and any(names.STEERED in pod.metadata.labels for pod in pods):
        return _NO_RULES
    if mistake := pod_metadata.mistake_among([pod for pod in pods if not pod.spec.node_name]):
        return Status(UNSUPPORTED, mistake)
    try:
        topology = topology_of(pods)
        if key.source is Source.ALONE:
            declared = labels.declare_lone(pods, topology)
        elif key.source is Source.LABELS:
            declared = labels.declare(pods, topology, succeeded)
        elif group is None:
            version = POD_GROUP_APIS[key.source].resource.api_version
            return Status(WAITING_FOR_GANG, f"its PodGroup ({version}) does not exist")
        else:
            roles, done = POD_GROUP_APIS[key.source].roles(group.spec), group.status.succeeded
            declared = Declaration(group.minimum, roles, topology, timeout_of(pods), done)
    except ValueError as error:
        return Status(UNSUPPORTED, str(error))
    if (size := max(declared.minimum, len(pods))) > LARGEST_GANG:
        return Status(UNSUPPORTED, f"{size} pods are more than the limit of {LARGEST_GANG}")
    return declared
