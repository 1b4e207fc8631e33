"""What a pod may require that this scheduler does not model, and so must never ignore."""

from regang.kube.pods import Pod
from regang_controller.scheduler.filters.registry import FILTERS


def unsupported_feature(pod: Pod) -> str | None:
    """The first such requirement, as a phrase that names its field."""
    spec = pod.spec
    if spec.scheduling_group is not None or spec.workload_ref is not None:
        return "a native pod group (spec.schedulingGroup or spec.workloadRef)"
    if spec.host_network and not spec.host_users:
        return "a user namespace on the host's network (spec.hostUsers with spec.hostNetwork)"
    for toleration in spec.tolerations:
        if toleration.operator in ("Gt", "Lt"):
            return f"a toleration with the operator {toleration.operator} (spec.tolerations)"
    for container in spec.init_containers + spec.containers:
        for rule in container.restart_policy_rules:
            if rule.action != "Restart":
                return f"the restart action {rule.action} (restartPolicyRules)"
    return next(filter(None, (each.unsupported(pod) for each in FILTERS)), None)
