import json

import msgspec
import pytest

from regang.argo import error_status
from regang.kube.pods import Pod
from regang_controller.services import status_rewrite
from tests.builders import REJECTED, REJECTION, raw_pod

MARK = status_rewrite.new_error_marker(
    "a-rule", "what happened", original=REJECTION, at="2027-01-01T00:00:00Z"
)
RESENT = REJECTED | {
    "initContainerStatuses": [{"name": "init", "state": {"terminated": {"exitCode": 137}}}],
    "containerStatuses": [
        {"name": name, "state": {"waiting": {"reason": "PodInitializing"}}}
        for name in ("main", "wait")
    ],
}


def argo_pod(status, tag="v4.0.5", template=None):
    variable = {"name": "ARGO_TEMPLATE", "value": json.dumps(template or {})}
    init = {"name": "init", "image": f"argoexec:{tag}", "env": [variable]}
    return raw_pod(status=status, initContainers=[init])


def listed(status, key):
    return [entry["name"] for entry in status.get(key, [])]


@pytest.mark.parametrize("status", [REJECTED, RESENT])
@pytest.mark.parametrize("template", [{}, {"containerSet": {}}])
def test_reshaping_is_idempotent_and_loses_nothing(status, template):
    pod = argo_pod(status, template=template)
    once = pod | {"status": status_rewrite.rewrite_status(pod, MARK)}
    assert "message" not in once["status"]
    assert (
        status_rewrite.rewrite_status(once, status_rewrite.error_marker_of(once["status"]))
        == once["status"]
    )
    assert error_status.original(msgspec.convert(once, Pod)) == msgspec.convert(pod, Pod)


@pytest.mark.parametrize(
    ("tag", "real_init", "containers"),
    [
        ("v3.5.15", [], ["main"]),
        ("v3.6.4", [], ["main"]),
        ("v3.6.10-nonroot", [], ["main", "wait"]),
        ("v3.6.11", ["init"], ["main", "wait"]),
        ("v4.1.2", ["init"], ["main", "wait"]),
        ("latest", ["init"], ["main", "wait"]),
    ],
)
def test_entries_that_would_defeat_an_older_argo_are_left_out(tag, real_init, containers):
    status = status_rewrite.rewrite_status(argo_pod(RESENT, tag), MARK)
    assert listed(status, "initContainerStatuses")[2:] == real_init
    assert listed(status, "containerStatuses") == containers


def test_only_a_container_set_gets_stand_ins():
    plain = status_rewrite.rewrite_status(argo_pod(REJECTED), MARK)
    members = status_rewrite.rewrite_status(argo_pod(REJECTED, template={"containerSet": {}}), MARK)
    assert (listed(plain, "containerStatuses"), listed(members, "containerStatuses")) == (
        [],
        ["main"],
    )
