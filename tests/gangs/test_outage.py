"""A gang of steps that Argo creates while regang is down."""

from regang_sandbox.waiting import until
from tests.gangs.scenes import members, step_gang, variables, workflow


def test_members_that_missed_the_webhook_are_recreated_with_their_ranks(argo):
    argo.argo.start(env={"ARGO_POD_STATUS_CAPTURE_FINALIZER": "true"})
    argo.nodes.add("a")
    argo.regang.stop()
    dag, member = step_gang(2, "true")
    argo.submit(workflow("wf", dag, member | {"schedulerName": "regang"}))
    unwired = until(lambda: len(found := members(argo)) == 2 and found, "the members")
    assert not any("REGANG_RANK" in variables(pod) for pod in unwired)

    argo.regang.start()
    assert argo.finished("wf")["status"]["phase"] == "Succeeded"
    assert [variables(pod)["REGANG_RANK"] for pod in members(argo)] == ["0", "1"]
