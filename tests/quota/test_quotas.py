"""Gangs under the API server's real quota admission, with the real Argo controller."""

import time

import pytest

from regang.api import names
from regang_sandbox.api import ApiError
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.builders import raw_pod
from tests.gangs import staging
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    GPU,
    ON_ERROR,
    container,
    is_live,
    members,
    of_workflow,
    plugin_step,
    running,
    step_gang,
    workflow,
)
from tests.workflows import dag, set_policy, step, task, webhooks

scene = staging.Scenes()
GPUS = f"requests.{GPU}"
SLOW_RETRY = ON_ERROR | {"backoff": {"duration": "8s"}}


@pytest.fixture(scope="module")
def played(module_argo, request):
    with staging.play(module_argo, request, at_once=6) as results:
        yield results


def add_quota(w, gpus):
    w.enable_plugin()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    w.api.create(quota | {"spec": {"hard": {GPUS: str(gpus)}}})
    w.api.wait("ResourceQuota", "team", lambda found: found["status"].get("used"))


def try_pod(w, name, gpus=1):
    """Creates an ordinary pod that runs for ever. Returns the refusal, if there is one."""
    pod = raw_pod(name, namespace=w.namespace, gpus=gpus)
    pod["spec"]["containers"][0]["command"] = ["sleep", "infinity"]
    try:
        w.api.create(pod)
    except ApiError as error:
        assert (error.status, "exceeded quota" in str(error)) == (403, True), error
        return str(error)
    return None


def says(w, name, words):
    """Waits until every step of the workflow is Pending with these words."""

    def said(found):
        nodes = steps(found)
        return nodes and all(n["phase"] == "Pending" and words in n["message"] for n in nodes)

    w.api.wait("Workflow", name, said, timeout=90)


def claims(w):
    found = w.api.find("ConfigMap", f"regang-quota-{w.namespace}", names.NAMESPACE)
    return found["data"]["claims"] if found else ""


def wait_until_guarded(w):
    def guarded():
        return w.namespace in str(webhooks(w).get("quota")) and "Complete" in claims(w)

    until(guarded, "the webhook to cover the namespace")


def of_steps(name, size, script="sleep infinity", **fields):
    return workflow(name, *step_gang(size, script, **fields))


def as_plugin(name, size, script="sleep infinity", **fields):
    return workflow(name, plugin_step(replicas=size, script=script, **fields))


def end_all(w, name, size):
    for pod in running(w, size, of_workflow(name)):
        w.pods.end(pod, 0)


@scene
def three_gangs_in_one_workflow_run_in_turn(w):
    add_quota(w, 4)
    # Argo creates each gang's first member before any gang's second.
    tasks = [task(f"{gang}{rank}", gang) for rank in range(3) for gang in "abc"]
    templates = [
        step("sleep 1", gang, metadata={"labels": {names.GANG: gang, names.GANG_SIZE: "3"}})
        for gang in "abc"
    ]
    w.submit(workflow("wf", {"name": "all", "steps": [tasks]}, *templates))
    assert w.phases("wf") == ("Succeeded", ["Succeeded"] * 9)
    until(lambda: not claims(w), "the claims to go")
    until(lambda: w.namespace not in str(webhooks(w).get("quota")), "the webhook to leave")


@scene
def gangs_of_both_forms_wait_in_order_and_hold_nothing(w):
    add_quota(w, 4)
    w.submit(of_steps("first", 3))
    running(w, 3)
    w.submit(as_plugin("second", 3))
    says(w, "second", f"needs {GPUS}=3 for 3 pods, and waits for other pods to end")
    w.submit(of_steps("third", 3, "true"))
    says(w, "third", f"exceeded quota: team: gang third/train needs {GPUS}=3")
    assert len(members(w)) == 3
    assert try_pod(w, "small") is None

    end_all(w, "first", 3)
    running(w, 3, of_workflow("second"))
    assert members(w, of_workflow("third")) == []
    end_all(w, "second", 3)
    assert w.phases("third") == ("Succeeded", ["Succeeded"] * 3)
    assert w.phases("second") == ("Succeeded", ["Succeeded"])


@scene
def gangs_that_have_already_split_a_quota_are_parted(w):
    w.enable_plugin()
    # Each gang's last member comes only after a pause, by when the quota is full.
    for name in "ab":
        member = step_gang(3, "true")[1]
        tasks = [task("m0", "member"), task("m1", "member"), task("pause")]
        graph = dag(*tasks, task("m2", "member", depends="pause"))
        w.submit(workflow(name, graph, member, step("sleep infinity", "pause", gpus=0)))
    pauses = w.pods.running(2)
    until(lambda: len(members(w)) == 4, "two members of each gang")
    add_quota(w, 4)
    for pod in pauses:
        w.pods.end(pod, 0)
    for name in "ab":
        assert w.phases(name) == ("Succeeded", ["Succeeded"] * 4)


@scene
def a_gang_larger_than_the_quota_holds_none_of_it(w):
    add_quota(w, 3)
    w.submit(of_steps("large", 4, "true"))
    says(w, "large", f"but the whole quota is {GPUS}=3")
    w.submit(of_steps("small", 3, "true"))
    assert w.phases("small")[0] == "Succeeded"
    assert members(w, of_workflow("large")) == []
    w.api.patch("ResourceQuota", "team", {"spec": {"hard": {GPUS: "4"}}})
    assert w.phases("large") == ("Succeeded", ["Succeeded"] * 4)


@scene
def unlike_members_fit_a_quota_exactly(w):
    add_quota(w, 3)
    member = step_gang(3, "true")[1]
    large = member | {"name": "large", "container": container("true", gpus=2)}
    launcher = member | {"name": "launcher", "container": container("true", gpus=0)}
    tasks = [task("large"), task("launcher"), task("member")]
    w.submit(workflow("wf", {"name": "all", "steps": [tasks]}, member, large, launcher))
    assert w.phases("wf") == ("Succeeded", ["Succeeded"] * 3)


@scene
def later_pods_do_not_starve_a_gang(w):
    add_quota(w, 3)
    assert try_pod(w, "earlier", 2) is None
    w.submit(of_steps("wf", 3))
    says(w, "wf", "waits for other pods to end")
    until(lambda: w.namespace in str(webhooks(w).get("quota")), "the webhook")
    # A creation time has whole seconds, and a pod of the gang's own second counts as earlier.
    time.sleep(1)
    assert try_pod(w, "later") is None
    w.pods.end("earlier", 0)
    w.api.wait("ResourceQuota", "team", lambda found: found["status"]["used"][GPUS] == "1")
    assert "kept for gang wf/train, which has waited longer" in try_pod(w, "latest")
    w.pods.end("later", 0)
    running(w, 3)


def keeps_its_share(w, form):
    add_quota(w, 3)
    w.submit(form("wf", 3, "sleep infinity", retryStrategy=SLOW_RETRY))
    first = running(w, 3)
    wait_until_guarded(w)
    w.submit(of_steps("rival", 2))
    says(w, "rival", "exceeded quota")
    w.api.evict(first[0]["metadata"]["name"])
    old, refusals = {pod["metadata"]["uid"] for pod in first}, []

    def restarted():
        refusals.append(try_pod(w, "ordinary"))
        assert refusals[-1] and members(w, of_workflow("rival")) == []
        live = filter(is_live, members(w, of_workflow("wf")))
        return len({pod["metadata"]["uid"] for pod in live} - old) == 3

    until(restarted, "the next attempt", timeout=120)
    assert any("which is restarting" in each for each in refusals)
    end_all(w, "wf", 3)
    running(w, 2, of_workflow("rival"))


@scene
def a_restarting_gang_of_steps_keeps_its_share(w):
    keeps_its_share(w, of_steps)


@scene
def a_restarting_plugin_gang_keeps_its_share(w):
    keeps_its_share(w, as_plugin)


@scene
def the_steps_before_a_gang_in_its_retried_template_may_use_its_share(w):
    add_quota(w, 2)
    gang, member = step_gang(2, FIRST_TRY_HANGS)
    graph = dag(task("prepare"), task("train", depends="prepare"), retryStrategy=ON_ERROR)
    w.submit(workflow("wf", graph, gang, member, step("true", "prepare")))
    first = running(w, 2)
    wait_until_guarded(w)
    w.api.evict(first[0]["metadata"]["name"])
    assert w.phases("wf")[0] == "Succeeded"


@scene
def the_share_goes_when_argo_will_not_retry(w):
    add_quota(w, 2)
    gang, member = step_gang(2, retryStrategy=ON_ERROR)
    graph = dag(task("train"), task("other"), name="all")
    w.submit(workflow("wf", graph, gang, member, step("sleep infinity", "other", gpus=0)))
    first = running(w, 2)
    wait_until_guarded(w)
    w.pods.end(first[0], Exit(1, log="ValueError: a bug\n"))
    until(lambda: try_pod(w, "ordinary", 2) is None, "the share to go", timeout=90)
    assert w.api.get("Workflow", "wf")["status"]["phase"] == "Running"


@scene
def the_share_goes_when_the_workflow_stops(w):
    add_quota(w, 2)
    w.submit(as_plugin("wf", 2, retryStrategy=ON_ERROR | {"backoff": {"duration": "20m"}}))
    first = running(w, 2)
    wait_until_guarded(w)
    w.api.evict(first[0]["metadata"]["name"])
    w.api.wait("Workflow", "wf", lambda found: steps(found)[0]["phase"] == "Error", timeout=90)
    assert "which is restarting" in try_pod(w, "ordinary", 2)
    w.argo_cli("stop", "wf")
    until(lambda: try_pod(w, "ordinary", 2) is None, "the share to go")


@scene
def a_namespace_with_no_quota_has_no_claims(w):
    w.enable_plugin()
    w.submit(of_steps("wf", 2))
    running(w, 2)
    assert (claims(w), w.namespace in str(webhooks(w))) == ("", False)


test_scene = scene.test()


def test_a_share_survives_a_crash_but_lapses_while_regang_is_down_and_in_observe_mode(argo):
    w = argo
    w.nodes.add("node", gpus=8)
    add_quota(w, 2)
    w.submit(of_steps("wf", 2, retryStrategy=ON_ERROR | {"backoff": {"duration": "20m"}}))
    first = running(w, 2)
    wait_until_guarded(w)
    w.api.evict(first[0]["metadata"]["name"])
    w.api.wait("ResourceQuota", "team", lambda found: found["status"]["used"][GPUS] == "0")
    assert "which is restarting" in try_pod(w, "refused")

    w.regang.kill()
    assert try_pod(w, "while-down") is None
    w.regang.start()
    until(lambda: "exceeded quota" in refusal_of_a_free_gpu(w), "the webhook to be back")

    set_policy(w, mode="Observe")
    until(lambda: not claims(w) and "quota" not in webhooks(w), "the claims to go")
    w.submit(of_steps("large", 3))
    until(lambda: len(members(w, of_workflow("large"))) == 1, "Argo to take what is left")
    assert not claims(w)


def refusal_of_a_free_gpu(w):
    """Returns our refusal of a pod for which the quota has room. An admitted pod is deleted."""
    refusal = try_pod(w, "probe")
    if refusal is None:
        w.api.delete("Pod", "probe", grace=0)
    return refusal if refusal and "is restarting" in refusal else ""
