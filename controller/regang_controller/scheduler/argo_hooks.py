"""The scheduler's two special rules for Argo's pods."""

from regang.api import names
from regang.api.names import RANK
from regang.groups.membership import Source
from regang_controller.scheduler.cache.foreign_pods import ForeignPendingPods
from regang_controller.scheduler.cache.nominator import Nominator
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.decisions import Decision, HandBack, Wait
from regang_controller.scheduler.placement.pod_sets import Members

_REPLACED_WITHIN = 2.0


class ArgoHooks:
    """Implements `Hooks` for gangs of Argo steps and for steered retries."""

    def __init__(self, nominator: Nominator, foreign_pods: ForeignPendingPods) -> None:
        self._nominator = nominator
        self._foreign_pods = foreign_pods

    def before_placing(
        self, gang: PodGroupInfo, counts: MemberCounts, now: float
    ) -> Decision | None:
        """Holds a new gang briefly if a step missed the creation webhook and will be replaced."""
        until = gang.seen_at + _REPLACED_WITHIN
        if gang.key.source is not Source.LABELS or now >= until:
            return None
        annotations = (pod.metadata.annotations for pod in counts.pending)
        missed = any(names.ARGO_NODE_NAME in each and RANK not in each for each in annotations)
        return Wait(retry_at=[until]) if missed else None

    def on_no_room(self, gang: PodGroupInfo, members: Members) -> Decision | None:
        """Returns a steered retry to kube-scheduler if that has pods waiting for the same devices.

        Those pods get all new room first, so the retry would do worse here than with stock Argo.
        """
        pod = members.pending[0]
        if (
            is_steered_retry(gang)
            and not self._nominator.is_preempting(gang)
            and pod.owner("Workflow")
            and self._foreign_pods.compete_with(pod)
        ):
            return HandBack(pod)
        return None

    def on_unsupported(self, gang: PodGroupInfo) -> Decision | None:
        """Returns a steered retry to kube-scheduler. The webhook cannot see all that it needs."""
        pod = next(iter(gang.active.values()))
        return HandBack(pod) if is_steered_retry(gang) and pod.owner("Workflow") else None


def is_steered_retry(gang: PodGroupInfo) -> bool:
    """Whether the gang is a lone retry that the webhook sent here from kube-scheduler."""
    return gang.key.source is Source.ALONE and any(
        names.STEERED in pod.metadata.labels for pod in gang.active.values()
    )
