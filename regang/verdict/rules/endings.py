"""The rules for pods that the platform ended, for passing their own limit or to suit itself."""

from regang.api import names
from regang.verdict import disruptions, matching
from regang.verdict.matching import disrupted, either, kubelet_says, stopped_for
from regang.verdict.rules.rule import STOPPED, Blame, Rule

STOPPED_WITH_GANG = "stopped-with-gang"

LIMITS = (
    Rule(
        "ended-by-regang",
        Blame.CLUSTER,
        "regang ended the pod: its node was fenced, or its gang could not be completed",
        disrupted(f"{names.ENDED_BY_REGANG}.*"),
        "regang ended the pod on node {node}: {disruption}",
    ),
    Rule(
        STOPPED_WITH_GANG,
        Blame.USER,
        "regang stopped a member whose gang had ended. The gang's first failure decides the retry",
        matching.stopped_with_gang,
        "the pod on node {node} was stopped because its gang had ended",
    ),
    Rule(
        "deadline-exceeded",
        Blame.USER,
        "The pod outlived its `activeDeadlineSeconds`",
        stopped_for("DeadlineExceeded"),
        STOPPED,
    ),
    Rule(
        "own-storage-limit",
        Blame.USER,
        "Evicted for passing its own ephemeral storage limit, or an emptyDir's `sizeLimit`",
        stopped_for("Evicted", r"exceeds the total limit|exceeded its local|Usage of EmptyDir"),
        STOPPED,
    ),
    Rule(
        "own-usage-evicted",
        Blame.USER,
        "Evicted under node pressure while a container was over its request by a quarter, and by "
        "2 GiB of memory or 5 GiB of disk",
        matching.caused_the_pressure,
        "the pod used far more than it requested, and node {node} evicted it: {kubelet}",
    ),
)

DISRUPTIONS = (
    Rule(
        "node-pressure",
        Blame.NODE_NO_STRIKE,
        "Evicted because the node ran short of memory, disk, inodes or process ids",
        either(
            kubelet_says("Evicted", "The node was low on resource"),
            disrupted(disruptions.BY_KUBELET, "The node was low on resource"),
        ),
        "node {node} evicted the pod: {disruption}",
    ),
    Rule(
        "node-shutdown",
        Blame.CLUSTER,
        "Stopped by a graceful node shutdown, such as the loss of a spot instance",
        either(
            kubelet_says("Terminated|Shutdown"), disrupted(disruptions.BY_KUBELET, "node shutdown")
        ),
        "node {node} shut down: {disruption}",
    ),
    Rule(
        "node-unreachable",
        Blame.NODE_NO_STRIKE,
        "The pod is `NodeLost`, or was disrupted and still reads as running long after its "
        "deletion was due",
        matching.node_unreachable,
        "node {node} has stopped reporting on the pod",
    ),
    Rule(
        "preempted",
        Blame.CLUSTER,
        "Preempted by a scheduler, by Kueue or Volcano, or by the kubelet for a critical pod",
        either(
            disrupted(f"PreemptionBy.*|{disruptions.BY_KUEUE}|{disruptions.BY_VOLCANO}"),
            kubelet_says("Preempting"),
        ),
        "the pod was preempted on node {node}: {disruption}",
    ),
    Rule(
        "drained",
        Blame.CLUSTER,
        "Evicted through the API: a drain, an autoscaler or a descheduler",
        disrupted("EvictionByEvictionAPI"),
        "the pod was drained from node {node}: {disruption}",
    ),
    Rule(
        "node-expired",
        Blame.CLUSTER,
        "Deleted by Karpenter, because the `terminationGracePeriod` of its node was running out",
        disrupted(disruptions.BY_KARPENTER),
        "Karpenter deleted the pod in order to remove node {node}",
    ),
    Rule(
        "ended-by-kueue",
        Blame.CLUSTER,
        "Failed by Kueue, because the node that it assigned is tainted or unreachable",
        disrupted(disruptions.FAILED_BY_KUEUE),
        "Kueue ended the pod on node {node}: {disruption}",
    ),
    Rule(
        "node-deleted",
        Blame.CLUSTER,
        "The node was deleted, replaced or declared out of service",
        either(
            disrupted(f"{disruptions.BY_POD_GC}|DeletionByGCPControllerManager"),
            matching.failed_while_running,
        ),
        "node {node} is gone: {disruption}",
    ),
    Rule(
        "device-tainted",
        Blame.NODE_NO_STRIKE,
        "Deleted for a `NoExecute` taint on its DRA device",
        disrupted("DeletionByDeviceTaintManager"),
        "a device of node {node} was tainted: {disruption}",
    ),
    Rule(
        "disrupted",
        Blame.CLUSTER,
        "Ended under any other `DisruptionTarget`, such as a `NoExecute` taint on the node",
        disrupted(".*"),
        "the pod was removed from node {node}: {disruption}",
    ),
)
