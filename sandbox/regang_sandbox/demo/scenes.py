"""The scenes. Each acts on a fresh workspace and tells whether it ended as its title says."""

from collections.abc import Callable
from dataclasses import dataclass

from regang.api import names
from regang_sandbox.api import Object
from regang_sandbox.demo import workflows
from regang_sandbox.demo.workflows import GANG_SIZE
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace, steps

BROKEN = "gpu-0"
Pause = Callable[[], None]
"""Gives the viewer a moment before the next thing happens."""


@dataclass(frozen=True)
class Scene:
    title: str
    setting: str
    play: Callable[[Workspace, Pause], bool]
    with_regang: bool = True


def _add_nodes(stage: Workspace, count: int) -> None:
    stage.nodes.add(*(f"gpu-{index}" for index in range(count)))


def _phases(stage: Workspace, workflow: str) -> list[str]:
    return [step["phase"] for step in steps(stage.finished(workflow))]


def _reject(stage: Workspace, pause: Pause) -> list[str]:
    _add_nodes(stage, 3)
    stage.nodes.unhealthy(BROKEN, lag=None)
    pause()
    return _phases(stage, stage.submit(workflows.step("sleep 2", prefer=BROKEN)))


def rejected_without_regang(stage: Workspace, pause: Pause) -> bool:
    return _reject(stage, pause) == ["Failed"]


def rejected_with_regang(stage: Workspace, pause: Pause) -> bool:
    return _reject(stage, pause) == ["Error", "Succeeded"]


def own_bug(stage: Workspace, pause: Pause) -> bool:
    _add_nodes(stage, 3)
    pause()
    script = "sleep 1; echo KeyError: learning_rate; exit 1"
    return _phases(stage, stage.submit(workflows.step(script, prefer=BROKEN))) == ["Failed"]


def gang_loses_a_node(stage: Workspace, pause: Pause) -> bool:
    _add_nodes(stage, GANG_SIZE + 1)
    stage.enable_plugin()
    stage.pods.hold()
    workflow = stage.submit(workflows.gang())
    first = stage.pods.running(GANG_SIZE, names.GANG)
    pause()
    stage.nodes.shut_down(first[1]["spec"]["nodeName"])
    attempt = first[0]["metadata"]["labels"][names.GANG]
    stage.pods.running(GANG_SIZE, f"{names.GANG},{names.GANG}!={attempt}")
    pause()
    stage.pods.release()
    return _phases(stage, workflow) == ["Error", "Succeeded"]


def _member() -> Object:
    main = {"name": "main", "image": "trainer", "command": ["sleep", "infinity"]}
    return {"restartPolicy": "Never", "containers": [main | {"resources": {"limits": {GPU: 8}}}]}


def gang_waits_for_room(stage: Workspace, pause: Pause) -> bool:
    _add_nodes(stage, GANG_SIZE - 1)
    for index in range(GANG_SIZE):
        labels = {names.GANG: "pretrain", names.GANG_SIZE: str(GANG_SIZE)}
        pod = {"metadata": {"name": f"pretrain-{index}", "labels": labels}}
        spec = _member() | {"schedulerName": names.SCHEDULER}
        stage.api.create({"apiVersion": "v1", "kind": "Pod", "spec": spec} | pod)
    stage.api.wait(
        "Pod", "pretrain-0", lambda pod: pod["status"]["conditions"][0]["reason"] == "Unschedulable"
    )
    pause()
    held_nothing = not any("nodeName" in pod["spec"] for pod in stage.api.list("Pod"))
    stage.nodes.add(f"gpu-{GANG_SIZE - 1}")
    stage.pods.running(GANG_SIZE)
    return held_nothing


def gang_meets_a_broken_node(stage: Workspace, pause: Pause) -> bool:
    _add_nodes(stage, GANG_SIZE)
    stage.enable_plugin()
    stage.nodes.unhealthy(BROKEN, lag=None)
    pause()
    spec = {"replicas": GANG_SIZE, "template": {"spec": _member()}}
    header = {"apiVersion": names.API_VERSION, "kind": "Gang", "metadata": {"name": "pretrain"}}
    stage.api.create(header | {"spec": spec})
    ended = stage.api.wait("Gang", "pretrain", lambda gang: gang["status"]["finishedAt"])
    until(lambda: stage.api.get("Node", BROKEN)["spec"].get("taints"), "the quarantine")
    return bool(ended["status"]["phase"] == "Error")


WITH_ARGO = (
    Scene(
        "Without regang, a broken node fails the workflow",
        f"{BROKEN}'s GPUs are unhealthy but still advertised. The step says retryPolicy: OnError.",
        rejected_without_regang,
        with_regang=False,
    ),
    Scene(
        "With regang, the step is retried on a healthy node",
        "The same node and the same workflow.",
        rejected_with_regang,
    ),
    Scene(
        "A step with a bug of its own runs once",
        "The same retry strategy, on healthy nodes. The program exits 1.",
        own_bug,
    ),
    Scene(
        "A gang that loses a node is retried whole",
        "Four pods of 8 GPUs, written in Hera. One of their nodes is taken back mid-run.",
        gang_loses_a_node,
    ),
)
WITHOUT_ARGO = (
    Scene(
        "A gang holds nothing until all of it fits",
        "Four pods of 8 GPUs wait on three nodes. Then a fourth node joins.",
        gang_waits_for_room,
    ),
    Scene(
        "A broken node ends a gang in Error, and is quarantined",
        f"{BROKEN}'s GPUs are unhealthy but still advertised.",
        gang_meets_a_broken_node,
    ),
)
