"""Works out which gang a pod belongs to."""

from enum import StrEnum
from typing import NamedTuple

from regang.api import names
from regang.argo.node_names import enclosing, loop_items
from regang.kube.meta import Object
from regang.kube.pods import Pod

COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_ROLE = "volcano.sh/task-spec"


class Source(StrEnum):
    """The way in which a gang was declared."""

    LABELS = "labels"
    COSCHEDULING = "coscheduling"
    VOLCANO = "volcano"
    ALONE = "alone"


class GangKey(NamedTuple):
    """Identifies a gang. Pods with equal keys are members of the same one."""

    namespace: str
    source: Source
    name: str
    owner: str = ""
    """The uid of the Workflow or Gang, so that two runs never share members."""
    attempt: str = ""
    """The name of the Argo node around the members."""


def gang_key(pod: Object) -> GangKey | None:
    """Returns the key of the pod's gang, or None if it declares no gang."""
    meta = pod.metadata
    if name := meta.labels.get(names.GANG):
        owner = ""
        for ref in meta.owner_references:
            if ref.controller and ref.kind in ("Workflow", "Gang"):
                owner = ref.uid
        node = meta.annotations.get(names.ARGO_NODE_NAME)
        return GangKey(meta.namespace, Source.LABELS, name, owner, enclosing(node) if node else "")
    if name := meta.labels.get(COSCHEDULING_GROUP):
        return GangKey(meta.namespace, Source.COSCHEDULING, name)
    if name := meta.annotations.get(VOLCANO_GROUP):
        return GangKey(meta.namespace, Source.VOLCANO, name)
    return None


def scheduling_key(pod: Pod) -> GangKey:
    """Returns the key under which the pod is scheduled. A lone pod is a gang of one."""
    meta = pod.metadata
    return gang_key(pod) or GangKey(meta.namespace, Source.ALONE, meta.name, meta.uid)


def display_name(pod: Pod) -> str:
    """Returns the name of the pod's gang, followed by its loop items if it is one of a sweep."""
    key = scheduling_key(pod)
    return key.name + loop_items(key.attempt)


def is_required(pod: Pod) -> bool:
    """Returns whether the gang needs this very member, however many others there are."""
    return pod.metadata.annotations.get(names.REQUIRED) == "true"
