"""Acts out the 60 reported failures on an OnError step, and counts the steps that run again.

python -m benchmarks.cases

The first pod of each workflow gets its case's status from a simulated kubelet, with the times
moved to the present. Any later pod succeeds.
"""

import json
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import click

from regang.api import names
from regang.kube.meta import epoch, timestamp
from regang.verdict import classify
from regang.verdict.rules import DISRUPTIONS, EXITS, LIMITS, REJECTIONS, STARTS, WAITS
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.worker import STOP_SECONDS
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.waiting import until
from regang_sandbox.workspace import Workspace, has_ended
from tests.verdict.cases import CASES

CONTENDERS = {
    "Stock Argo": None,
    "`failedPodRestart`": {"failedPodRestart": {"enabled": True}},
    "regang": None,
}
_KINDS = {
    "rejected by the kubelet": REJECTIONS,
    "evicted, preempted or stopped": LIMITS + DISRUPTIONS,
    "cannot start": STARTS + WAITS,
    "fails while running": EXITS,
}
_BY_ID = {case["id"]: case for case in CASES}
_STAMP = re.compile(r"2026-\d\d-\d\dT[\d:]{8}Z")
# Argo recreates a pod that vanishes sooner than this, and counts no attempt.
_YOUNG = 11
# Longer than the pod garbage collector takes to notice that a node is gone.
_PATIENCE = 100
_WEDGED_FOR = 600


@dataclass(frozen=True)
class _Verbatim(outcomes.Rejection):
    @property
    def message(self) -> str:
        return self.text


def _workflow(case: dict) -> dict:
    (main,) = (each for each in case["pod"]["spec"]["containers"] if each["name"] == "main")
    devices = [count for name, count in main["resources"].get("limits", {}).items() if "/" in name]
    limits = {"nvidia.com/gpu": devices[0]} if devices else {}
    template = {
        "name": "step",
        "nodeSelector": {"case": case["id"]},
        "metadata": {"annotations": {STOP_SECONDS: "30"}},
        "retryStrategy": {"retryPolicy": "OnError", "limit": "3"},
        "container": {"image": "trainer", "command": ["true"], "resources": {"limits": limits}},
    }
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    spec = {"entrypoint": "step", "templates": [template]}
    return head | {"metadata": {"name": case["id"]}, "spec": spec}


def _opening(status: dict) -> outcomes.Outcome | str:
    states = [each["state"] for each in status.get("containerStatuses", ())]
    if not states:
        return _Verbatim(status["reason"], status["message"])
    return outcomes.Wedged("ContainerCreating", "") if "waiting" in states[0] else "sleep infinity"


def _present(status: dict) -> dict:
    # The class follows from the spec, and the API server refuses another.
    text = json.dumps({key: value for key, value in status.items() if key != "qosClass"})
    shift = time.time() - max(map(epoch, _STAMP.findall(text)))
    shift -= _WEDGED_FOR if status["phase"] == "Pending" else 0
    return json.loads(_STAMP.sub(lambda found: timestamp(epoch(found[0]) + shift), text))


def _act(stage: Workspace, case: dict, pod: dict) -> None:
    name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
    status = _present(case["pod"]["status"])
    if "containerStatuses" not in status:
        return
    target = [each for each in status["conditions"] if each["type"] == "DisruptionTarget"]
    if target and target[0]["reason"] == "DeletionByPodGC":
        stage.nodes.delete(node)
        return
    deleted = "deletionTimestamp" in case["pod"]["metadata"]
    dead = deleted and status["phase"] == "Running"
    if dead:
        stage.nodes.kill(node, lag=0)
    if deleted:
        stage.api.patch(
            "Pod", name, {"status": {"conditions": target}}, sub="status", style="strategic"
        )
        stage.api.delete("Pod", name)
    if dead:
        return
    (wait,) = (each["state"] for each in status["containerStatuses"] if each["name"] == "wait")
    if wait.get("terminated", {}).get("exitCode") in (0, 64):
        closed = {"metadata": {"labels": {names.ARGO_OUTPUTS_COMPLETED: "true"}}}
        stage.api.patch(
            "WorkflowTaskResult", pod["metadata"]["annotations"][names.ARGO_NODE_ID], closed
        )
    stage.pods.set_status(pod, status)


def _play(stage: Workspace) -> dict[str, str]:
    """How each case ended: `rerun`, `stuck`, or the workflow's phase."""
    pods: dict[str, list[dict]] = defaultdict(list)

    def fate(pod: dict) -> outcomes.Outcome | str | None:
        case = pod["metadata"]["labels"][names.ARGO_WORKFLOW]
        pods[case].append(pod)
        return _opening(_BY_ID[case]["pod"]["status"]) if len(pods[case]) == 1 else None

    stage.pods.on_start(fate)
    for case in CASES:
        stage.nodes.add(f"{case['id']}-0", f"{case['id']}-1", labels={"case": case["id"]})
    for case in CASES:
        stage.submit(_workflow(case))
    until(lambda: len(pods) == len(CASES), "every first pod to reach a node")
    time.sleep(_YOUNG)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: _act(stage, case, pods[case["id"]][0]), CASES))
    time.sleep(_PATIENCE)
    endings = {}
    for workflow in stage.api.list("Workflow"):
        case = workflow["metadata"]["name"]
        phase = workflow["status"]["phase"] if has_ended(workflow) else "stuck"
        endings[case] = "rerun" if len(pods[case]) > 1 and phase == "Succeeded" else phase
    return endings


def _contend(name: str) -> dict[str, str]:
    # Without the gate, the API server drops the health of a pod's devices.
    with Sandbox(["--feature-gates=ResourceHealthStatus=true"]) as sandbox:
        sandbox.start_stock()
        sandbox.argo.start(CONTENDERS[name])
        if name == "regang":
            sandbox.regang.start()
            sandbox.regang.wait_armed()
        with Workspace(sandbox) as stage:
            return _play(stage)


def _print_table(results: dict[str, dict[str, str]]) -> None:
    kinds = {rule.name: kind for kind, rules in _KINDS.items() for rule in rules}
    click.echo(f"| Failure | Cases | {' | '.join(results)} |\n|{'---|' * (2 + len(results))}")
    for cause, title in (("infrastructure", "Infrastructure"), ("user", "User")):
        ours = [case for case in CASES if case["expect"] == cause]
        rows = {
            f"{title}: {kind}": [c for c in ours if kinds[classify(c["pod"]).rule] == kind]
            for kind in _KINDS
        }
        for label, cases in (rows | {f"**{title}: all**": ours}).items():
            reruns = (sum(each[c["id"]] == "rerun" for c in cases) for each in results.values())
            click.echo(f"| {label} | {len(cases)} | {' | '.join(map(str, reruns))} |")


@click.command(help=__doc__)
@click.option("--only", help="Run only the contender whose name holds this.", default="")
def main(only: str) -> None:
    results = {name: _contend(name) for name in CONTENDERS if only in name}
    click.echo(f"| Case | Cause | {' | '.join(results)} |\n|{'---|' * (2 + len(results))}")
    for case in CASES:
        endings = " | ".join(each[case["id"]] for each in results.values())
        click.echo(f"| {case['id']} | {case['expect']} | {endings} |")
    click.echo("\nSteps that ran again and succeeded:\n")
    _print_table(results)


if __name__ == "__main__":
    main()
