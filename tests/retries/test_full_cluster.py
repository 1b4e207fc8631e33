"""Through real Argo: a retry that has to queue costs no other pod its place."""

import pytest

from regang.api import names
from regang_sandbox.nodes import outcomes
from regang_sandbox.waiting import until
from tests.workflows import ON_ERROR, is_first_try, phases, step, workflow, workflow_of

ONE_RETRY = ON_ERROR | {"limit": 1}


@pytest.mark.parametrize("finalizer", ["false", "true"])
def test_a_retry_that_must_queue_beside_other_pods_goes_back_to_kube_scheduler(argo, finalizer):
    argo.argo.start(env={"ARGO_POD_STATUS_CAPTURE_FINALIZER": finalizer})
    argo.nodes.add("only", gpus=1)
    lasts = {"unlucky": "sleep infinity", "next": "sleep infinity"}
    argo.pods.on_start(lambda pod: lasts.get(workflow_of(pod)) if not is_retry(pod) else None)
    argo.submit(workflow("unlucky", step(retryStrategy=ONE_RETRY)))
    (first,) = argo.pods.running()
    argo.submit(workflow("next", step()))
    queued(argo, "next", "default-scheduler")
    argo.pods.end(first, outcomes.NODE_SHUTDOWN)
    queued(argo, "unlucky", "regang")

    argo.submit(workflow("last", step()))
    retry = queued(argo, "unlucky", "default-scheduler")
    assert "nodeAffinity" in retry["spec"]["affinity"]
    argo.pods.end(argo.pods.running()[0])
    ended = {name: phases(argo.finished(name)) for name in ("unlucky", "next", "last")}
    assert ended == {
        "unlucky": ["Error", "Succeeded"],
        "next": ["Succeeded"],
        "last": ["Succeeded"],
    }


def is_retry(pod):
    return workflow_of(pod) == "unlucky" and not is_first_try(pod)


def queued(argo, name, scheduler):
    def found():
        fields = f"spec.nodeName=,spec.schedulerName={scheduler}"
        pods = argo.api.list("Pod", labels=f"{names.ARGO_WORKFLOW}={name}", fields=fields)
        return next((pod for pod in pods if pod["status"].get("conditions")), None)

    return until(found, f"a pod of {name} to wait for {scheduler}")
