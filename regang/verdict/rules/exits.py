"""The rules for containers that ran and failed."""

from regang.verdict import containers, matching
from regang.verdict.matching import ended, kubelet_says
from regang.verdict.rules.executor import EXECUTOR
from regang.verdict.rules.faults import CLEAR_FAULTS, UNCLEAR_FAULTS
from regang.verdict.rules.rule import STOPPED, Blame, Rule

EXITS = (
    Rule(
        "out-of-memory",
        Blame.USER,
        "A container was `OOMKilled`",
        ended("OOMKilled"),
        "container {container} on node {node} ran out of memory (OOMKilled)",
    ),
    Rule(
        "node-restarted",
        Blame.NODE,
        "The runtime lost a running container (`Unknown`, exit 255): a hard reboot, or its crash",
        ended(containers.ORPHANED),
        "node {node} or its container runtime restarted under container {container}",
    ),
    Rule(
        "device-unhealthy",
        Blame.NODE,
        "A container failed, and the kubelet reports one of its devices as `Unhealthy`",
        matching.device_unhealthy,
        "container {container} exited {code}, and node {node} reports its device as unhealthy",
        about_device=True,
    ),
    *CLEAR_FAULTS,
    Rule(
        "deleted",
        Blame.USER,
        "Deleted with no sign of a disruption: a person, `argo terminate` or another controller",
        matching.deleted,
        "the pod on node {node} was deleted",
    ),
    *UNCLEAR_FAULTS,
    Rule(
        "container-lost",
        Blame.NODE,
        "A container vanished (`ContainerStatusUnknown`), and nothing above explains it",
        lambda case: ended(containers.LOST)(case) and not case.pod.status.reason,
        "node {node} lost its record of container {container}",
    ),
    Rule(
        "failed-before-disruption",
        Blame.USER,
        "A container had failed before the eviction, preemption or shutdown came",
        lambda case: case.failed and case.failed_before_disruption,
        "container {container} on node {node} had exited {code} before the pod was disrupted",
    ),
    Rule(
        "kubelet-refused",
        Blame.USER,
        "The kubelet gave a reason that no rule knows, so Argo decides as it would alone",
        kubelet_says(".+"),
        STOPPED,
    ),
    *EXECUTOR,
    Rule(
        "exit-code",
        Blame.USER,
        "Any other exit: CUDA out of memory, an assert, a bad command (64), a bare 137 or 143",
        lambda case: case.failed and case.first is not None,
        "container {container} on node {node} exited {code}",
    ),
    Rule(
        "unexplained",
        Blame.USER,
        "The pod failed, and its status does not say why",
        lambda case: case.failed,
        "the pod failed on node {node}: {kubelet}",
    ),
)
