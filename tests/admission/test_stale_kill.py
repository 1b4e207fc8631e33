"""Which of Argo's SIGKILLs are refused."""

import msgspec
import pytest

from regang.api import names
from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang_controller.webhooks import stale_kill

STEP = {"labels": {names.ARGO_WORKFLOW: "w"}, "annotations": {names.ARGO_NODE_NAME: "w"}}


@pytest.mark.parametrize(
    ("metadata", "spec", "age", "refused"),
    [
        (STEP, {}, 29, True),
        (STEP, {}, 30, False),
        (STEP, {"terminationGracePeriodSeconds": 600}, 590, True),
        (STEP, {"terminationGracePeriodSeconds": 0}, 0, False),
        ({}, {}, 1, False),
    ],
)
def test_only_a_step_that_is_younger_than_its_grace_period_is_spared(metadata, spec, age, refused):
    metadata = metadata | {"name": "p", "creationTimestamp": timestamp(1000)}
    pod = msgspec.convert({"metadata": metadata, "spec": spec}, Pod)
    assert bool(stale_kill.refusal(pod, 1000 + age)) == refused
