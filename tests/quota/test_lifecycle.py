"""When a gang that has lost members keeps its share of a quota."""

import msgspec
import pytest

from regang.api import names
from regang.api.gang import Cause
from regang.argo.workflow import Workflow
from regang.kube.meta import Owner
from regang_controller.controllers.quota.lifecycle import Observed, while_incomplete
from regang_controller.services.quota.claims import Claim, Claimant, State
from tests.builders import step_pod
from tests.gangs.scenes import step_gang, workflow

MEMBER = "wf(0).member(0:0)"
CLAIMANT = Claimant(name="train", size=2, workflow=Owner(name="wf"), node_name=MEMBER)
COMPLETE = Claim(claimant=CLAIMANT, state=State.COMPLETE, since=0)
RUNNING = {"wf": "Running", "wf(0)": "Running"}
BUG = Cause(at=0, infrastructure=False, rule="exit-code", message="exited 1")
FAILED = {"wf(0)": "Error", MEMBER: "Error"}


def seen(nodes, *phases, limit="2", cause=None, **spec):
    by_id = {name: {"name": name, "phase": phase} for name, phase in nodes.items()}
    whole, member = step_gang(2, retryStrategy={"retryPolicy": "OnError", "limit": limit})
    spec = workflow("wf", whole, member, **spec)["spec"]
    raw = {"metadata": {"name": "wf"}, "spec": spec, "status": {"phase": "Running", "nodes": by_id}}
    pods = [
        step_pod(f"wf(0).member({rank}:{rank})", status={"phase": phase})
        for rank, phase in enumerate(phases)
    ]
    for pod in pods if cause else ():
        pod.metadata.annotations[names.GANG_CAUSE] = cause.model_dump_json()
    return Observed(pods, msgspec.convert(raw, Workflow), None, None)


@pytest.mark.parametrize(
    ("observed", "is_kept"),
    [
        pytest.param(seen(RUNNING, "Failed", "Running"), True, id="before Argo knows"),
        pytest.param(seen(RUNNING, "Running"), True, id="a pod has vanished"),
        pytest.param(seen(FAILED | {"wf": "Running"}, "Failed"), True, id="in the backoff"),
        pytest.param(seen(RUNNING, "Failed", "Succeeded"), True, id="a survivor exited 0"),
        pytest.param(seen(FAILED | {"wf": "Error"}, "Failed"), False, id="no retries left"),
        pytest.param(seen(RUNNING, "Failed", limit="0"), False, id="the last attempt"),
        pytest.param(seen(RUNNING, "Failed", cause=BUG), False, id="the program's fault"),
        pytest.param(seen(RUNNING, "Failed", shutdown="Stop"), False, id="stopped"),
        pytest.param(seen(RUNNING, "Succeeded", "Running"), False, id="finishing"),
        pytest.param(seen(RUNNING | {MEMBER: "Succeeded"}), False, id="podGC came first"),
        pytest.param(Observed([], None, None, None), False, id="the workflow is gone"),
    ],
)
def test_a_share_is_kept_only_while_the_gang_may_run_again(observed, is_kept):
    claim = while_incomplete(COMPLETE, observed, now=100, keep_for=60)
    assert (claim and claim.state) == (State.RESTARTING if is_kept else None)


def test_a_share_expires_counting_from_the_first_failure():
    observed, claim = seen(RUNNING, "Failed", "Running"), COMPLETE
    for now in (100, 130, 159):
        claim = while_incomplete(claim, observed, now, keep_for=60)
        assert claim.expires == 160
    assert while_incomplete(claim, observed, 160, keep_for=60) is None
