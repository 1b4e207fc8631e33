"""Finds how many retries a step or a gang may spend on unclear failures."""

from regang.api import names
from regang.api.policy import PolicySpec
from regang.argo import unclear_retries
from regang.groups.rendezvous import number
from regang.kube.pods import Pod


def declared_on(pod: Pod) -> int | None:
    """Returns the budget in the pod's annotation, if it has one."""
    return number(pod.metadata.annotations.get(names.UNCLEAR_RETRIES))


def resolve(declared: int | None, policy: PolicySpec, *, gang: bool) -> int:
    """Returns the workload's own budget, or else the policy's, or else the default."""
    if declared is not None:
        return declared
    if policy.unclear_retries is not None:
        return policy.unclear_retries
    return unclear_retries.FOR_A_GANG if gang else unclear_retries.FOR_A_LONE_STEP
