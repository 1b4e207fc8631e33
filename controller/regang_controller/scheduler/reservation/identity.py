"""Describes the gang that holds a reservation, and tells its attempts apart."""

from collections.abc import Sequence

from regang.api import names
from regang.api.reservations import FailedAttempt, Holder, Purpose
from regang.groups.membership import display_name, scheduling_key
from regang.groups.rendezvous import digest
from regang.groups.step_members import attempts_key
from regang.kube.pods import Pod


def holder_of(
    member: Pod, *, since: float, began: float, failed: FailedAttempt | None = None
) -> Holder:
    """Describes this pod's gang. The scheduler sets the expiry, from the policy."""
    return Holder(
        namespace=member.metadata.namespace,
        gang=display_name(member),
        workflow=member.metadata.labels.get(names.ARGO_WORKFLOW, ""),
        step=attempts_key(member) or "",
        failed=failed,
        purpose=Purpose.RETRY if failed else Purpose.WAITING,
        since=since,
        began=began,
        expires=began,
    )


def failed_attempt(members: Sequence[Pod], workflow_uid: str, node_name: str) -> FailedAttempt:
    """Describes the attempt that these pods belong to."""
    return FailedAttempt(
        workflow_uid=workflow_uid,
        node_name=node_name,
        gang=digest(*scheduling_key(members[0])),
        created=max(pod.metadata.creation_timestamp or "" for pod in members),
    )


def is_later_attempt(member: Pod, failed: FailedAttempt) -> bool:
    """Whether a pod of the same step belongs to an attempt after the failed one."""
    created = member.metadata.creation_timestamp or ""
    if created == failed.created:
        return digest(*scheduling_key(member)) != failed.gang
    return created > failed.created
