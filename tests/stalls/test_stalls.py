"""Stalls through real Argo: in both forms of gang, and as a lone step."""

import json

import pytest

from regang.api import names
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs import staging
from tests.gangs.scenes import (
    GPU,
    ON_ERROR,
    container,
    members,
    plugin_step,
    rank,
    step_gang,
    template,
)
from tests.gangs.two_forms import RETRIED, Form, node_of
from tests.workflows import recorded, set_policy, step, workflow

SECRET = "loss=0.25"
HANGS = f"trap 'exit 0' TERM; echo {SECRET}; sleep infinity"
HANGS_ONCE = f"echo {SECRET}; [ $REGANG_ATTEMPT != 0 ] || sleep infinity"
FAILED = ("Failed", ["Failed"])
ANNOTATIONS = {
    "stallTimeout": names.STALL_TIMEOUT,
    "stallInitialDelay": names.STALL_INITIAL_DELAY,
    "progressPattern": names.PROGRESS_PATTERN,
}

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_argo, request):
    set_policy(module_argo, faultyNodeStallTimeout="3s")
    with staging.play(module_argo, request, at_once=8) as results:
        yield results


def annotated(settings):
    return {"annotations": {ANNOTATIONS[field]: value for field, value in settings.items()}}


class Steps(Form):
    def workflow(self, placement, _, script, strategy=None, **settings):
        whole, member = step_gang(self.size, script, retryStrategy=strategy)
        member["metadata"] |= annotated(settings)
        return workflow("wf", whole, member | placement)


class Plugin(Form):
    def workflow(self, placement, _, script, strategy=None, **settings):
        body = {"template": template(script, **placement), **settings}
        train = plugin_step(replicas=self.size, body=body, retryStrategy=strategy)
        return workflow("wf", train)


def in_both_forms(play):
    for form in (Steps, Plugin):

        def one(w, form=form):
            play(w, form(w))

        one.__name__ = f"{play.__name__}-{form.__name__}"
        scene(one)
    return play


def lone(w, script, name="wf", fields=None, **settings):
    w.submit(workflow(name, step(script, metadata=annotated(settings), **fields or {})))


def talks(seconds, text="step", only=""):
    """A script that writes a line each second, in the members that pass the test `only`."""
    return f"{only and f'{only} && '}echo {text}; sleep 1; " * seconds


def messages(w, name="wf"):
    return " ".join(node.get("message", "") for node in steps(w.finished(name)))


def event(w, reason):
    return until(lambda: w.api.list("Event", fields=f"reason={reason}"), reason)[0]["message"]


def raise_fatal_signal(w, node):
    patch = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    w.api.patch("Node", node, patch, sub="status", style="strategic")


def lose_device(w, node):
    devices = int(w.api.get("Node", node)["status"]["capacity"][GPU])
    w.nodes.unhealthy(node, lag=0, healthy=devices - 1)


@in_both_forms
def a_stalled_gang_fails_though_it_exits_0(w, gang):
    gang.submit(script=HANGS, stallTimeout="3s")
    assert gang.outcome() == FAILED
    assert "the gang stalled: it has written no output for 3 s" in messages(w)
    # With no retry strategy, a peer may end before the cause is stored.
    notes = filter(None, (p["metadata"]["annotations"].get(names.GANG_CAUSE) for p in members(w)))
    causes = [each["status"]["cause"] for each in w.api.list("Gang")] or map(json.loads, notes)
    assert {(cause["rule"], cause["unclear"]) for cause in causes} == {("stalled", True)}
    stored = [w.api.list(kind) for kind in ("Event", "Gang", "Workflow", "Pod")]
    statuses = [each.get("status", each) for objects in stored for each in objects]
    assert SECRET not in json.dumps(statuses).replace(HANGS, "")


@in_both_forms
def one_talking_member_is_enough(w, gang):
    gang.submit(script=talks(12, only="[ $REGANG_RANK = 1 ]"), stallTimeout="3s")
    assert gang.outcome() == ("Succeeded", ["Succeeded"])


@in_both_forms
def chatter_is_no_progress(w, gang):
    script = "echo step 1; " + talks(60, "waiting for step 2")
    gang.submit(script=script, stallTimeout="3", progressPattern=r"^step \d")
    assert gang.outcome() == FAILED
    assert "no line that matches its progress pattern for 3 s" in messages(w)


def restarts_without_the_node(w, gang, fault, words):
    w.enable_plugin()
    # The faulty node still has room for the whole gang.
    w.submit(gang.workflow(w.own_nodes(2, gpus=4), {}, HANGS_ONCE, ON_ERROR))
    first = gang.running()
    bad = node_of(first[1])
    fault(w, bad)
    assert gang.outcome() == RETRIED
    assert f"no output for 3 s, and node {bad} {words}" in messages(w)
    old = {pod["metadata"]["uid"] for pod in first}
    again = [p for p in w.api.list("Pod", labels=names.GANG) if p["metadata"]["uid"] not in old]
    assert sorted(map(rank, again)) == [0, 1, 2]
    assert bad not in map(node_of, again)


@in_both_forms
def with_no_setting_a_silent_gang_leaves_a_node_with_a_fatal_signal(w, gang):
    restarts_without_the_node(w, gang, raise_fatal_signal, "has the signal NVSentinel: GpuMemWatch")


@in_both_forms
def with_no_setting_a_silent_gang_leaves_a_node_that_lost_a_device(w, gang):
    restarts_without_the_node(w, gang, lose_device, "has an unhealthy nvidia.com/gpu")


@in_both_forms
def with_no_setting_a_gang_that_argo_would_not_retry_runs_on(w, gang):
    gang.submit(script=HANGS)
    pods = gang.running()
    lose_device(w, node_of(pods[1]))
    assert "Argo would not retry it" in event(w, "Stalled")
    for pod in pods:
        w.pods.end(pod)
    assert gang.outcome() == ("Succeeded", ["Succeeded"])


@scene
def a_stalled_lone_step_runs_once_and_says_why(w):
    lone(w, HANGS, fields={"retryStrategy": ON_ERROR}, stallTimeout="2")
    lone(w, HANGS, "bare", stallTimeout="2")
    for name in ("wf", "bare"):
        assert w.phases(name) == FAILED
        assert "stalled: it has written no output for 2 s" in messages(w, name)
    for pod in w.api.list("Pod"):
        verdict, _ = recorded(w.api, pod["metadata"]["name"])
        assert (verdict["cause"], verdict["rule"], verdict["unclear"]) == ("user", "stalled", True)


@scene
def a_lone_step_that_stalls_on_a_faulty_node_is_retried(w):
    fields = w.own_nodes(2) | {"retryStrategy": ON_ERROR}
    script = "[ {{retries}} = 0 ] || exit 0; " + talks(5) + "sleep infinity"
    lone(w, script, fields=fields, stallTimeout="5")
    (pod,) = w.pods.running()
    lose_device(w, node_of(pod))
    assert w.phases("wf") == RETRIED


def forbid_deadlines(w):
    """With no quota for pods that have a deadline, regang can only delete a pod to stop it."""
    spec = {"hard": {"pods": "0"}, "scopes": ["Terminating"]}
    kind = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    w.api.create(kind | {"spec": spec})
    status = {"hard": spec["hard"], "used": {"pods": "0"}}
    w.api.patch("ResourceQuota", "none", {"status": status}, sub="status")


@in_both_forms
def a_gang_that_has_to_be_deleted_is_no_success(w, gang):
    gang.submit(script=HANGS, stallTimeout="3")
    forbid_deadlines(w)
    assert gang.outcome()[0] in ("Failed", "Error")
    assert "the gang stalled" in event(w, "Stalled")


@scene
def a_lone_step_that_has_to_be_deleted_is_no_success(w):
    forbid_deadlines(w)
    lone(w, HANGS, stallTimeout="2")
    assert w.phases("wf")[0] != "Succeeded"
    until(lambda: not w.api.list("Pod"), "the pod to go")


@scene
def members_that_have_no_node_end_although_they_can_be_given_no_deadline(w):
    forbid_deadlines(w)
    whole, member = step_gang(3)
    w.submit(workflow("wf", whole, member | {"nodeSelector": {"no": "node"}}))
    pods = until(lambda: len(found := w.api.list("Pod")) == 3 and found, "the members")
    failed = {"status": {"phase": "Failed", "message": "ended by hand"}}
    w.api.patch("Pod", pods[0]["metadata"]["name"], failed, sub="status")
    assert w.phases("wf") == ("Failed", ["Failed"] * 3)
    assert {p["metadata"]["uid"] for p in w.api.list("Pod")} == {p["metadata"]["uid"] for p in pods}


@scene
def a_sidecars_output_does_not_count(w):
    w.enable_plugin()
    pod = template(HANGS)
    pod["spec"]["containers"].append(container(talks(60), gpus=0, name="exporter"))
    w.submit(workflow("wf", plugin_step(body={"template": pod, "stallTimeout": 2})))
    assert "the gang stalled" in messages(w)


@scene
def every_container_of_a_container_set_counts(w):
    both = [container("echo waiting; sleep 10"), container(talks(10), gpus=0, name="work")]
    settings = annotated({"stallTimeout": "3"})
    w.submit(
        workflow("wf", {"name": "set", "metadata": settings, "containerSet": {"containers": both}})
    )
    assert w.finished("wf")["status"]["phase"] == "Succeeded"


@scene
def start_up_has_its_own_allowance(w):
    lone(w, "echo loading; sleep 10", stallTimeout="2", stallInitialDelay="2m")
    lone(w, "sleep infinity", "mute", stallTimeout="2")
    assert w.phases("wf") == ("Succeeded", ["Succeeded"])
    assert "no output since it started" in messages(w, "mute")


@scene
def a_dead_nodes_log_is_not_silence(w):
    lone(w, talks(60), fields=w.own_nodes(1), stallTimeout="2")
    (pod,) = w.pods.running()
    w.nodes.kill(node_of(pod), lag=None)
    lone(w, "sleep infinity", "witness", stallTimeout="4")
    assert w.phases("witness") == FAILED
    stored = w.api.get("Pod", pod["metadata"]["name"])
    assert names.STALLED not in {each["type"] for each in stored["status"]["conditions"]}


@scene
def wrong_values_are_refused(w):
    w.enable_plugin()
    whole, member = step_gang(2)
    member["metadata"] |= annotated({"stallTimeout": "soon"})
    w.submit(workflow("steps", whole, member))
    w.submit(workflow("plugin", plugin_step(body={"stallTimeout": 5, "progressPattern": "(?=a)"})))
    lone(w, HANGS, progressPattern="step")
    assert "such as 10m, not 'soon'" in messages(w, "steps")
    assert "progressPattern: not an RE2 pattern" in messages(w, "plugin")
    assert f"no effect without {names.STALL_TIMEOUT}" in event(w, "InvalidStallSettings")


test_scene = scene.test()
