"""Through real Argo: the controller fetches the logs and Events on which these verdicts rest."""

from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.workspace import steps
from tests.verdict import reports
from tests.workflows import ON_ERROR, is_first_try, phases, step, workflow, workflow_of

PROGRESS_BAR = "#" * 2000 + "\n"
FIRST_TRIES = {
    "noise": Exit(1, log=reports.ECC + reports.PEER * 2500),
    "long-lines": Exit(1, log=PROGRESS_BAR * 2500 + reports.ECC),
    "karpenter": "sleep infinity",
}


def test_a_step_is_retried_for_a_fault_deep_in_its_log_or_in_an_event(argo):
    argo.argo.start(env={"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true"})
    argo.nodes.add("a", "b")
    argo.pods.on_start(lambda pod: FIRST_TRIES[workflow_of(pod)] if is_first_try(pod) else None)
    argo.submit(workflow("karpenter", step(retryStrategy=ON_ERROR)))
    argo.api.wait("Workflow", "karpenter", lambda stored: phases(stored) == ["Running"])
    (pod,) = argo.pods.running(1)
    for name in ("noise", "long-lines"):
        argo.submit(workflow(name, step(retryStrategy=ON_ERROR)))
    about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
    argo.api.create(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": "disrupted"},
            "involvedObject": {"kind": "Pod", **about},
            "reason": "Disrupted",
            "message": "Deleting the pod to accommodate the terminationTime of the node.",
        }
    )
    argo.api.delete("Pod", about["name"], grace=29)

    for name in FIRST_TRIES:
        first, second = steps(argo.finished(name))
        assert (first["phase"], second["phase"]) == ("Error", "Succeeded"), name
        assert ("Karpenter" if name == "karpenter" else "GPU memory error") in first["message"]
