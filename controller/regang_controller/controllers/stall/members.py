"""Tells which members of a step or gang are at work, and whose node is faulty. Pure."""

from collections.abc import Collection, Sequence

from regang.api import names, signals
from regang.argo import held
from regang.groups import causes, rendezvous
from regang.kube import gpus
from regang.kube.inventory import NO_DRA, Inventory
from regang.kube.meta import epoch
from regang.kube.nodes import Node
from regang.kube.pods import ContainerStatus, Pod, is_device
from regang.kube.requests import amounts, requests_of
from regang.verdict import containers


def by_rank(pods: Collection[Pod]) -> list[Pod]:
    """Returns the pods in the order of their ranks, and then of their names."""
    return sorted(pods, key=lambda pod: (rendezvous.rank_of(pod) or 0, pod.key))


def running(pod: Pod) -> list[ContainerStatus]:
    """Returns the pod's running containers, apart from Argo's own."""
    statuses = pod.status.container_statuses
    return [s for s in statuses if s.state.running and not containers.is_executor(pod, s.name)]


def is_active(pod: Pod) -> bool:
    """Returns whether the pod has neither ended nor been told to."""
    return not (held.has_ended(pod) or pod.metadata.deletion_timestamp or causes.is_stopped(pod))


def have_all_started(live: Sequence[Pod]) -> bool:
    """Returns False while the members that run may be waiting for one that does not."""
    waiting = [pod for pod in live if pod.status.phase != "Running"]
    if not waiting:
        return True
    # A gang that can run short does not wait for members that have no node.
    needed = rendezvous.number(waiting[0].metadata.labels.get(names.GANG_SIZE)) or len(live)
    return len(live) - len(waiting) >= needed and not any(pod.spec.node_name for pod in waiting)


def started_at(live: Sequence[Pod]) -> float:
    """Returns when the last of the containers started, by its node's clock."""
    states = (status.state.running for pod in live for status in running(pod))
    return max((epoch(s.started_at) for s in states if s and s.started_at), default=0)


def lost_a_device(old: Node, new: Node) -> bool:
    """Returns whether the node has fewer healthy devices than it had."""
    if old.status.allocatable == new.status.allocatable:
        return False
    return any(map(is_device, amounts(old.status.allocatable) - amounts(new.status.allocatable)))


def fault(
    pod: Pod, node: Node, ignored: Collection[str], *, saw_loss: bool, dra: Inventory = NO_DRA
) -> str | None:
    """Describes what is wrong with a member's node, as in "has an unhealthy nvidia.com/gpu".

    A device that was broken before the member started is not one of the member's. So a shortage
    counts only if the member `saw_loss`, or if the node has fewer than the member holds.
    """
    signal = signals.worst(node, ignored)
    if signal and signal.fatal:
        return f"has the signal {signal.name}"
    statuses = pod.status.container_statuses
    reported = (each for status in statuses for each in status.allocated_resources_status)
    health = {device.health for each in reported for device in each.resources}
    if "Unhealthy" in health:
        return "reports one of the pod's devices as unhealthy"
    if lost := _lost_claimed_gpu(pod, dra):
        return f"has lost the pod's device {lost}"
    if health == {"Healthy"}:
        return None
    capacity, healthy = amounts(node.status.capacity), amounts(node.status.allocatable)
    for name, count in requests_of(pod):
        # A resource that no node advertises, as under DRA, is never short.
        if is_device(name) and name in capacity:
            wanted = max(count, capacity[name]) if saw_loss and count else count
            if healthy[name] < wanted:
                return f"has an unhealthy {name}"
    return None


def _lost_claimed_gpu(pod: Pod, dra: Inventory) -> str | None:
    """Names one of the pod's GPUs that has left its slice, or has a taint that it cannot bear."""
    claims = (dra.claims.get((pod.metadata.namespace, name)) for name in pod.claim_names())
    for result in (each for claim in claims if claim for each in claim.results):
        if not gpus.is_gpu(result.driver) or result.pool != pod.spec.node_name:
            continue
        device = dra.devices_on(pod.spec.node_name).get(result.id)
        if device is None or any(
            not any(each.tolerates(t.key, t.value, t.effect) for each in result.tolerations)
            for t in device.taints
            if t.effect in gpus.BARRING
        ):
            return result.device
    return None
