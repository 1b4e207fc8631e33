"""The status webhook: reshapes an infrastructure failure where Error gains a retry."""

from typing import Any

import msgspec

from regang.api import attempts, names
from regang.api.outcome import Outcome
from regang.kube import reshaped
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.argo import reshaping, retries
from regang_controller.argo.prospects import Prospects
from regang_controller.cluster import Cluster
from regang_controller.gangs import admission as gangs

Json = dict[str, Any]


async def reshape(cluster: Cluster, prospects: Prospects, new: Json, old: Json) -> None:
    pod = msgspec.convert(new, Pod)
    if pod.status.phase != "Failed" or not attempts.is_step(pod):
        return
    # Argo may read the pod at any moment, so the first answer stands.
    mark = reshaping.mark_of(old["status"])
    if not mark and old["status"].get("phase") not in ("Failed", "Succeeded"):
        mark = await _first_mark(cluster, prospects, reshaped.original(pod), new)
    if mark:
        new["status"] = reshaping.reshaped_status(new, mark)


async def _first_mark(cluster: Cluster, prospects: Prospects, pod: Pod, raw: Json) -> list[Json]:
    if not cluster.policies.enforces(pod.metadata.namespace):
        return []
    genuine = _could_follow(cluster.pods.get(*pod.key), pod)
    verdict = await cluster.judge.verdict(pod) if genuine else cluster.judge.without_logs(pod)
    if genuine and names.GANG in pod.metadata.labels:
        verdict = await gangs.first_cause(cluster, pod, verdict)
    if verdict is None or verdict.cause != "infrastructure":
        return []
    now = cluster.clock()
    prospect = await prospects.of(pod, reshaping.own_template(raw), now, verdict)
    if prospect.outcome != Outcome.RESHAPED:
        return []
    message = reshaping.message(verdict, pod)
    if prospect.by_default:
        message += f" {retries.MARKER}"
    return reshaping.new_mark(verdict.rule, message, original=pod.status.message, at=timestamp(now))


def _could_follow(seen: Pod | None, pod: Pod) -> bool:
    """Logs count only for a failure that agrees with what we have seen for ourselves."""
    if seen is None or seen.finished or seen.metadata.uid != pod.metadata.uid:
        return False
    return (
        seen.devices() == pod.devices()
        and gangs.step_gang(seen) == gangs.step_gang(pod)
        and _exit_codes(seen).items() <= _exit_codes(pod).items()
    )


def _exit_codes(pod: Pod) -> dict[str, int]:
    ended = ((each.name, each.state.terminated) for each in pod.status.container_statuses)
    return {name: state.exit_code for name, state in ended if state}
