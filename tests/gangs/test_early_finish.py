"""An elastic gang goes on when a member with a sidecar finishes early, and its room is lost."""

import time

from regang_sandbox.waiting import until
from tests.gangs.scenes import container, is_live, members, plugin_step, running, workflow
from tests.scheduler import kit

PATIENCE = 2
FLAGS = [f"--half-bound-timeout={PATIENCE}"]


def test_no_healthy_member_is_ended_as_half_bound(argo):
    w = argo
    w.regang.disable()
    w.regang.start(flags=FLAGS)
    w.nodes.add("a", "b", gpus=1)
    w.enable_plugin()
    w.pods.hold()
    proxy = container(gpus=0, name="proxy")
    roles = [
        {"name": "early", "template": {"spec": {"containers": [container("train"), proxy]}}},
        {"name": "late", "replicas": 2, "template": {"spec": {"containers": [container(), proxy]}}},
    ]
    w.submit(workflow("wf", plugin_step(body={"roles": roles, "minMember": 2})))
    early, healthy = running(w, 2)
    # The third member finds no room, as when another pod takes the GPU first.
    w.api.patch("Node", early["spec"]["nodeName"], {"spec": {"unschedulable": True}})
    w.pods.release()
    until(lambda: not is_live(members(w)[0]), "the first member's sidecar to be stopped")
    assert members(w)[0]["status"]["reason"] == "DeadlineExceeded"

    def is_left_alone():
        kit.catch_up(w.api)
        time.sleep(PATIENCE + 0.5)
        return kit.untouched(w.api, [healthy])

    assert is_left_alone()
    # A new leader then has only the Gang's status to go by.
    kit.delete(w.api, [early])
    w.regang.disable()
    w.regang.start(flags=FLAGS)
    assert is_left_alone()

    kit.waiting(w.api, members(w)[-1:], "it has its minimum")
    w.pods.end(healthy, 0)
    assert w.finished("wf")["status"]["phase"] == "Succeeded"
    assert not kit.events(w.api, "HalfBound")
