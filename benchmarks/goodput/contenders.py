"""How each contender is set up, and the pods and workflows that it is given.

All have the same Kueue, queue, priorities, tolerations and timeouts. Times are in the scenario's
minutes.
"""

from dataclasses import dataclass

from benchmarks.fleet_workflows import one_step
from benchmarks.goodput.scenario import GANG_SIZE, GPUS_PER_NODE, NODES, Scenario
from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

KUEUE = "kueue.x-k8s.io"
IN_THE_QUEUE = {f"{KUEUE}/queue-name": "gpus"}
_RETRIES = 5
_PRIORITY = "training"
_TOLERATES_SILENCE = 1.0
_GRACE_PERIOD = 0.5


@dataclass(frozen=True)
class Contender:
    """A way to retry gangs."""

    title: str
    retried: str
    """The template with the retry strategy: the whole `gang`, or each `member` by itself."""
    with_regang: bool = False


CONTENDERS = {
    "gang": Contender("Kueue, by gang", "gang"),
    "member": Contender("Kueue, by member", "member"),
    "regang": Contender("regang", "gang", with_regang=True),
}


def set_up(sandbox: Sandbox, contender: Contender, plan: Scenario) -> Workspace:
    """Starts the contender's programs, with every wait that has a setting put to scale."""
    sandbox.regang.install()
    sandbox.kueue.install()
    argo = {
        "DEFAULT_REQUEUE_TIME": plan.duration(1 / 6),
        "RECENTLY_STARTED_POD_DURATION": plan.duration(1 / 6),
        # By default Argo waits 2 and 10 minutes for the outputs of a pod that died with its node.
        "RECENTLY_DELETED_POD_DURATION": plan.duration(0.5),
        "TASK_RESULT_TIMEOUT_DURATION": plan.duration(0.5),
    }
    sandbox.argo.start(env=argo)
    sandbox.control_plane.controller_manager.command += [
        f"--node-monitor-period={plan.duration(1 / 12)}",
        f"--node-eviction-rate={1 / plan.seconds(1 / 6)}",
    ]
    sandbox.start_kubernetes()
    sandbox.simulator.resend_seconds = sandbox.simulator.stop_seconds = plan.seconds(1 / 6)
    requeuing = {
        "timestamp": "Creation",
        "backoffBaseSeconds": plan.whole_seconds(1),
        "backoffMaxSeconds": plan.whole_seconds(60),
    }
    ready = {
        "timeout": plan.duration(30),
        "recoveryTimeout": plan.duration(5),
        "blockAdmission": False,
    }
    as_shipped = {"groupKindConcurrency": {"Pod": 5, f"Workload.{KUEUE}": 5}}
    sandbox.kueue.start(
        {"controller": as_shipped, "waitForPodsReady": ready | {"requeuingStrategy": requeuing}}
    )
    stage = Workspace(sandbox)
    stage.add_namespace(stage.namespace)
    in_order = {"queueingStrategy": "StrictFIFO"}
    sandbox.kueue.add_queue(stage.namespace, "gpus", NODES * GPUS_PER_NODE, spec=in_order)
    priority = {"metadata": {"name": _PRIORITY}, "value": 100, "preemptionPolicy": "Never"}
    stage.api.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"} | priority)
    if contender.with_regang:
        stage.api.create(_default_policy_to_scale(plan))
        sandbox.regang.enable_plugin(stage.namespace)
        sandbox.regang.start()
        sandbox.regang.wait_armed()
    return stage


def _default_policy_to_scale(plan: Scenario) -> Object:
    spec = {
        "quarantine": {
            "durations": [plan.duration(minutes) for minutes in (10, 60, 360, 1440)],
            "suspectFor": plan.duration(60),
        },
        "reservations": {
            "after": f"{plan.whole_seconds(1 / 6)}s",
            "duration": plan.duration(30),
            "retryDuration": plan.duration(15),
        },
        "faultyNodeStallTimeout": plan.duration(2),
    }
    kind = {"apiVersion": names.API_VERSION, "kind": "ClusterRetryPolicy"}
    return kind | {"metadata": {"name": "default"}, "spec": spec}


def workflow(contender: Contender, name: str, plan: Scenario) -> Object:
    """Returns a workflow of one gang of steps, whose members run until they are ended."""
    strategy: Object = {"retryPolicy": "Always", "limit": _RETRIES}
    built = one_step(name, "sleep infinity", {}, GPUS_PER_NODE)
    unreachable = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
    briefly = {"effect": "NoExecute", "tolerationSeconds": plan.whole_seconds(_TOLERATES_SILENCE)}
    member = {
        "name": "member",
        "container": built["spec"]["templates"][0]["container"],
        "priorityClassName": _PRIORITY,
        "tolerations": [unreachable | briefly],
        "podSpecPatch": f"terminationGracePeriodSeconds: {plan.whole_seconds(_GRACE_PERIOD)}",
    }
    if contender.with_regang:
        strategy["retryPolicy"] = "OnError"
        member["schedulerName"] = names.SCHEDULER
        labels = {names.GANG: "gang", names.GANG_SIZE: str(GANG_SIZE)}
        annotations = {names.STALL_TIMEOUT: plan.duration(plan.timeout)}
    else:
        # One group for all attempts keeps its quota, if Kueue takes them all for one role.
        labels = {f"{KUEUE}/pod-group-name": name}
        annotations = {f"{KUEUE}/pod-group-total-count": str(GANG_SIZE)}
        annotations[f"{KUEUE}/role-hash"] = "member"
    member["metadata"] = {"labels": labels | IN_THE_QUEUE, "annotations": annotations}
    loop = {"name": "member", "template": "member", "withSequence": {"count": GANG_SIZE}}
    gang: Object = {"name": "gang", "dag": {"tasks": [loop]}}
    if contender.retried == "member":
        member["retryStrategy"] = strategy | {"affinity": {"nodeAntiAffinity": {}}}
    else:
        gang["retryStrategy"] = strategy
    return built | {"spec": {"entrypoint": "gang", "templates": [gang, member]}}
