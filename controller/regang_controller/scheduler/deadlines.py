"""The two limits on a gang's wait: the half-bound timeout and the schedule timeout."""

from regang.groups import kueue
from regang.kube.meta import epoch
from regang_controller.scheduler.cache.pod_group_info import MemberCounts, PodGroupInfo
from regang_controller.scheduler.decisions import Timeout, Wait
from regang_controller.scheduler.sources.declaration import Declaration
from regang_controller.scheduler.writers import evictor
from regang_controller.settings import Settings

# A half-bound gang whose binds the API server refuses is unlikely to complete, so it ends sooner.
_REFUSED_HALF_BOUND = 10.0


def add_deadlines(
    wait: Wait,
    gang: PodGroupInfo,
    declared: Declaration,
    counts: MemberCounts,
    settings: Settings,
    now: float,
) -> None:
    """Adds to the wait the times at which the gang must be tried again, or its end if one is up."""
    wait.retry_at += [each.retry_at for each in gang.refusals.values() if each.retry_at > now]
    if gang.partial_since is not None:
        limit = settings.half_bound_timeout
        if gang.refusals:
            limit = min(limit, _REFUSED_HALF_BOUND)
        deadline, pods, reason = gang.partial_since + limit, counts.bound, evictor.HALF_BOUND
        what = f"could not bind all of its pods within {limit:g} s"
    # The Gang controller enforces the timeout of a Gang's members itself.
    elif declared.timeout and counts.short > 0 and counts.pending[0].owner("Gang") is None:
        created = min(epoch(pod.metadata.creation_timestamp or "") for pod in counts.pending)
        if (began := kueue.waiting_since(counts.pending, created)) is None:
            return
        deadline, pods = began + declared.timeout, list(gang.active.values())
        reason, what = evictor.TIMED_OUT, f"not scheduled within {declared.timeout:g} s"
    else:
        return
    if now < deadline:
        wait.retry_at.append(deadline)
    else:
        why = wait.report.message.removeprefix(gang.title) if wait.report else ""
        wait.timeout = Timeout(pods, reason, f"{gang.title}{what}: {why}")
