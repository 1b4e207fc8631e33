"""What counts as a pod's success, for the gang controller and the scheduler alike."""

import msgspec
import pytest

from regang.kube.meta import timestamp
from regang.kube.pods import Pod
from regang.verdict import has_succeeded
from tests.builders import raw_pod

START = 1_800_000_000
DONE = START + 100
DEADLINE = {"reason": "DeadlineExceeded", "message": "Pod was active longer than its deadline"}
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
MAKERS = {
    "Gang": {},
    "Job": {},
    "Workflow": {
        "labels": {"workflows.argoproj.io/workflow": "wf"},
        "annotations": {"workflows.argoproj.io/node-name": "wf.a"},
    },
}


def pod(maker, phase, codes, status=None, *, stopped=False, deadline=None, deleted_at=None):
    def state(code):
        end = {"exitCode": code, "finishedAt": timestamp(DONE)}
        return {"running": {}} if code is None else {"terminated": end}

    containers = [{"name": name, "state": state(code)} for name, code in codes.items()]
    status = {"phase": phase, "startTime": timestamp(START), **(status or {})}
    raw = raw_pod(status=status | {"containerStatuses": containers}, **MAKERS[maker])
    raw["metadata"]["ownerReferences"] = [{"kind": maker, "uid": "1", "controller": True}]
    raw["spec"]["activeDeadlineSeconds"] = 1 if stopped else deadline
    if stopped:
        raw["metadata"]["annotations"] = raw["metadata"]["annotations"] | {
            "regang.io/stopped-for": ""
        }
    if deleted_at:
        raw["metadata"]["deletionTimestamp"] = timestamp(deleted_at + 30)
        raw["metadata"]["deletionGracePeriodSeconds"] = 30
    return msgspec.convert(raw, Pod)


KILLED = {"main": 0, "proxy": 143}
CASES = {
    "its sidecar runs on": (pod("Gang", "Running", {"main": 0, "proxy": None}), True),
    "its sidecar ended first": (pod("Gang", "Running", {"main": None, "proxy": 0}), False),
    "we stopped its sidecar": (pod("Gang", "Failed", KILLED, DEADLINE, stopped=True), True),
    "its sidecar crashed": (pod("Gang", "Failed", {"main": 0, "proxy": 1}), True),
    "we stopped main": (pod("Gang", "Failed", {"main": 143}, DEADLINE, stopped=True), False),
    "done before its deadline": (pod("Gang", "Failed", KILLED, DEADLINE, deadline=200), True),
    "saved at its deadline": (pod("Gang", "Failed", KILLED, DEADLINE, deadline=99), False),
    "saved in a shutdown": (pod("Gang", "Failed", KILLED, {"reason": "Terminated"}), False),
    "relabelled": (pod("Gang", "Failed", {"main": 0}, {"reason": "OutOfcpu"}), True),
    "done before its deletion": (pod("Gang", "Failed", KILLED, deleted_at=DONE + 1), True),
    "saved at its deletion": (pod("Gang", "Succeeded", {"main": 0}, deleted_at=DONE), False),
    "no main, and one runs": (pod("Gang", "Running", {"a": 0, "b": None}), False),
    "no main, and all are done": (pod("Gang", "Succeeded", {"a": 0, "b": 0}), True),
    "Argo killed its sidecar": (pod("Workflow", "Failed", KILLED | {"wait": 0}), True),
    "Argo reads a deadline": (pod("Workflow", "Failed", KILLED, DEADLINE, stopped=True), False),
    "a Job replaces it": (pod("Job", "Failed", KILLED), False),
    "a Job's pod is done": (pod("Job", "Succeeded", {"main": 0}), True),
    "saved in a drain": (pod("Job", "Succeeded", {"main": 0}, EVICTED, deleted_at=DONE), False),
    "drained later": (pod("Job", "Succeeded", {"main": 0}, EVICTED, deleted_at=DONE + 1), True),
}


@pytest.mark.parametrize("case", CASES)
def test_has_succeeded(case):
    member, expected = CASES[case]
    assert has_succeeded(member) is expected
