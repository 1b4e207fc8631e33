"""Through real Argo: what goes on while every replica is down, and what waits."""

from dataclasses import replace

from benchmarks.chaos.load import gang_workflow
from benchmarks.chaos.programs import attempt_of
from regang.api.names import RANK, STOPPED_FOR
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.worker import STOP_SECONDS
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.workflows import (
    ON_ERROR,
    cover_by_default,
    is_first_try,
    phases,
    step,
    workflow,
    workflow_of,
)

REJECTION = outcomes.no_healthy_devices()
# A workflow's strategy, its first pod's fate, and how its attempts end under stock Argo.
STOCK = {
    "fine": (ON_ERROR, None, ["Succeeded"]),
    "crashes": (ON_ERROR, "exit 1", ["Failed"]),
    # Stock Argo may wait ten minutes for the result of a `wait` that died, so this one lives.
    "evicted": (ON_ERROR, replace(outcomes.evicted(), wait_code=0), ["Failed"]),
    "retried": ({"limit": 1}, "exit 1", ["Failed", "Succeeded"]),
    "no-strategy": (None, REJECTION, ["Failed"]),
}
FATES = {name: fate for name, (_, fate, _) in STOCK.items()}
FATES |= {"drained": "sleep infinity", "rejected": REJECTION, "rejected-and-drained": REJECTION}


def fate(pod):
    """Argo may replace a drained pod without counting an attempt."""
    moved = pod["spec"]["nodeName"] == "d"
    return FATES[workflow_of(pod)] if is_first_try(pod) and not moved else None


def test_only_a_rejection_waits_for_regang(argo):
    argo.nodes.add("a", "b", labels={"pool": "stays"})
    argo.nodes.add("c", labels={"pool": "goes"})
    argo.pods.on_start(fate)
    cover_by_default(argo, {"limit": 1})
    argo.regang.stop()
    argo.sandbox.simulator.resend_seconds = 1

    def submit(name, strategy, pool):
        template = step(retryStrategy=strategy)
        argo.submit(workflow(name, template, nodeSelector={"pool": pool}))

    for name, (strategy, _, _) in STOCK.items():
        submit(name, strategy, "stays")
    submit("rejected", ON_ERROR, "stays")
    for name in ("drained", "rejected-and-drained"):
        submit(name, ON_ERROR, "goes")
    argo.api.wait("Workflow", "drained", lambda stored: phases(stored) == ["Running"])
    until(lambda: len(argo.api.list("Pod", fields="spec.nodeName=c")) == 2, "both pods on c")
    assert len(argo.nodes.drain("c")) == 2
    argo.nodes.add("d", labels={"pool": "goes"})
    until(lambda: not argo.api.list("Pod", fields="spec.nodeName=c"), "the drain to finish")

    for name, (_, _, attempts) in STOCK.items():
        assert phases(argo.finished(name)) == attempts, name
    last = steps(argo.finished("drained"))[-1]
    assert (last["phase"], last["hostNodeName"]) == ("Succeeded", "d")
    assert {pod["spec"]["schedulerName"] for pod in argo.api.list("Pod")} == {"default-scheduler"}
    assert phases(argo.api.get("Workflow", "rejected")) == ["Pending"]

    argo.regang.start()
    assert phases(argo.finished("rejected")) == ["Error", "Succeeded"]


def test_a_rejected_gang_is_retried_though_its_survivors_end_while_regang_is_down(argo):
    argo.nodes.add("a", "b", "c", "d")
    argo.enable_plugin()
    argo.sandbox.simulator.resend_seconds = 1
    first_causes = {"steps-rejected": REJECTION, "steps-buggy": "exit 1"}

    def member_fate(pod):
        if not attempt_of(pod).endswith("(0)"):
            return None
        is_first = pod["metadata"]["annotations"][RANK] == "0"
        return first_causes[workflow_of(pod)] if is_first else "sleep infinity"

    def survivors():
        found = [p for p in argo.api.list("Pod") if STOPPED_FOR in p["metadata"]["annotations"]]
        return found if len(found) == 4 else None

    argo.pods.on_start(member_fate)
    for name in first_causes:
        slow_to_stop = gang_workflow(name)
        slow_to_stop["spec"]["podMetadata"] = {"annotations": {STOP_SECONDS: "999"}}
        argo.submit(slow_to_stop)
    stopped = until(survivors, "the survivors to be told to stop")
    argo.regang.stop()
    for pod in sorted(stopped, key=workflow_of, reverse=True):
        argo.pods.end(pod, outcomes.DEADLINE_EXCEEDED)
    assert argo.finished("steps-buggy")["status"]["phase"] == "Failed"
    argo.regang.start()
    assert argo.finished("steps-rejected")["status"]["phase"] == "Succeeded"
