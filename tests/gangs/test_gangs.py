"""Gang objects against the real API server."""

import pytest

from regang_sandbox.api import ApiError
from regang_sandbox.nodes import outcomes
from regang_sandbox.nodes.outcomes import Exit
from regang_sandbox.waiting import until
from tests.builders import raw_pod
from tests.gangs import staging
from tests.gangs.scenes import (
    GPU,
    PEER_LOST,
    STOP_SECONDS,
    container,
    gang,
    in_phase,
    is_live,
    members,
    running,
    status_when,
    template,
    variables,
    wait_until_nothing_is_held,
)

SLOW = {"annotations": {STOP_SECONDS: "3"}}

scene = staging.Scenes()


@pytest.fixture(scope="module")
def played(module_cluster, request):
    with staging.play(module_cluster, request) as results:
        yield results


def start(w, name="g", replicas=2, **spec):
    w.enable_plugin()
    w.api.create(gang(name, replicas, **spec))
    in_phase(w, name, "Running")
    return running(w, replicas, f"regang.io/gang={name}")


def add_quota(w, hard):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    w.api.create(quota | {"spec": {"hard": hard}})
    w.api.wait("ResourceQuota", "team", lambda found: found["status"].get("used"))


@scene
def members_get_ranks_and_names_that_resolve_before_readiness(w):
    unready = {"spec": {"containers": [container(gpus=2, env=[{"name": "PET_MASTER_PORT"}])]}}
    pods = start(w, replicas=3, template=unready)
    (service,) = w.api.list("Service")
    name = service["metadata"]["name"]

    assert variables(pods[2]) == {
        "REGANG_RANK": "2",
        "REGANG_SIZE": "3",
        "REGANG_ATTEMPT": "0",
        "REGANG_ROLE": "member",
        "REGANG_DOMAIN": f"{name}.{w.namespace}.svc",
        "REGANG_PEERS": ",".join(f"rank-{rank}.{name}.{w.namespace}.svc" for rank in range(3)),
        "MASTER_ADDR": f"rank-0.{name}.{w.namespace}.svc",
        "MASTER_PORT": "29500",
        "PET_NNODES": "3",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "2",
        "PET_MASTER_ADDR": f"rank-0.{name}.{w.namespace}.svc",
        "PET_MASTER_PORT": None,
    }
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["publishNotReadyAddresses"]
    for rank, pod in enumerate(pods):
        assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == (f"rank-{rank}", name)
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


@scene
def deleting_finished_pods_never_rewinds_a_phase(w):
    first, second = start(w)
    w.pods.end(first, Exit(0, message="0.93\n"))
    status_when(w, "g", lambda status: status["succeededRanks"] == [0])
    w.api.delete("Pod", first["metadata"]["name"])
    w.pods.end(second, 0)

    assert in_phase(w, "g", "Succeeded")["result"] == "0.93"
    wait_until_nothing_is_held(w)
    w.api.delete("Pod")
    start(w, "later")
    assert w.api.get("Gang", "g")["status"]["phase"] == "Succeeded"
    assert not members(w, "regang.io/gang=g")


@scene
def wrong_phase_two_running_and_one_failed_of_minimum_two_is_running(w):
    pods = start(w, replicas=3, minMember="2")
    assert variables(pods[1])["PET_NNODES"] == "2:3"
    w.pods.end(pods[1], 1)

    status = status_when(w, "g", lambda status: status["failedRanks"] == [1])
    assert (status["phase"], status["running"], status.get("outcome")) == ("Running", 2, None)
    w.pods.end(pods[0], 0)
    w.pods.end(pods[2], 0)
    in_phase(w, "g", "Succeeded")


@scene
def a_bug_fails_the_gang_and_survivors_are_stopped_with_their_logs_kept(w):
    pods = start(w, replicas=3, script="echo hello; sleep infinity")
    w.pods.end(pods[1], 3)

    status = in_phase(w, "g", "Failed")
    node = pods[1]["spec"]["nodeName"]
    assert status["message"].startswith(f"rank 1 on node {node}, exit code 3: ")
    assert [is_live(pod) for pod in members(w)] == [False] * 3
    assert w.api.logs("g-2") == "hello\n"
    wait_until_nothing_is_held(w)


@scene
def a_bug_that_came_first_outweighs_a_later_eviction(w):
    pods = start(w, template=template() | {"metadata": SLOW})
    w.pods.end(pods[0], 1)
    status_when(w, "g", lambda status: status.get("outcome"))
    w.pods.end(pods[1], outcomes.evicted())
    assert in_phase(w, "g", "Failed")["message"].startswith("rank 0 ")


@scene
def a_crash_on_a_lost_peer_yields_to_its_cause_even_if_reported_first(w):
    pods = start(w, template=template() | {"metadata": {"annotations": {STOP_SECONDS: "100"}}})
    w.pods.end(pods[0], PEER_LOST)
    assert status_when(w, "g", lambda status: status.get("outcome"))["phase"] == "Running"
    w.pods.end(pods[1], outcomes.NODE_SHUTDOWN)
    assert in_phase(w, "g", "Error")["message"].startswith("rank 1 ")


@scene
def a_gpu_fault_in_a_members_log_is_an_error(w):
    pods = start(w)
    w.pods.end(
        pods[1], Exit(1, log="RuntimeError: CUDA error: uncorrectable ECC error encountered")
    )
    assert in_phase(w, "g", "Error")["cause"]["rule"] == "gpu-ecc-error"


@scene
def a_deleted_member_is_an_error_and_is_not_replaced(w):
    start(w)
    w.api.delete("Pod", "g-0", grace=0)
    assert in_phase(w, "g", "Error")["message"].startswith("rank 0")
    assert [pod["metadata"]["name"] for pod in members(w)] == ["g-1"]


@scene
def a_silent_node_holds_the_gang_open_and_takes_the_blame(w):
    pods = start(w, template=template(**w.own_nodes(2)))
    dead = pods[1]["spec"]["nodeName"]
    w.nodes.kill(dead, lag=2)
    w.pods.end(pods[0], PEER_LOST)

    status = status_when(w, "g", lambda status: status.get("outcome") == "Error")
    assert (status["phase"], dead in status["message"]) == ("Running", True)
    w.nodes.delete(dead)
    in_phase(w, "g", "Error")


@scene
def a_sidecar_holds_no_member_open(w):
    both = [container("true"), container(gpus=0, name="proxy")]
    w.enable_plugin()
    w.api.create(gang("g", template={"spec": {"containers": both}}))
    in_phase(w, "g", "Succeeded")
    wait_until_nothing_is_held(w)


@scene
def a_launchers_end_ends_its_workers_and_it_has_a_hostfile(w):
    roles = [
        {"name": "worker", "replicas": 2, "template": template(gpus=4)},
        {"name": "launcher", "template": template(gpus=0)},
    ]
    *workers, launcher = start(w, replicas=3, roles=roles, succeedWhen="launcher")
    domain = f"{launcher['spec']['subdomain']}.{w.namespace}.svc"
    hostfile = launcher["metadata"]["annotations"]["regang.io/hostfile"]

    assert hostfile == f"rank-0.{domain} slots=4\nrank-1.{domain} slots=4\n"
    assert variables(launcher)["REGANG_HOSTFILE"] == "/etc/regang/hostfile"
    assert variables(workers[0])["REGANG_ROLE"] == "worker"
    w.pods.end(launcher, Exit(0, message="3.14"))
    assert in_phase(w, "g", "Succeeded")["result"] == "3.14"
    assert not any(map(is_live, members(w)))


@scene
def a_launchers_failure_fails_the_gang_whatever_its_minimum(w):
    roles = [
        {"name": name, "replicas": n, "template": template()} for name, n in (("l", 1), ("w", 2))
    ]
    pods = start(w, replicas=3, roles=roles, succeedWhen="l", minMember=2)
    w.pods.end(pods[0], 1)
    in_phase(w, "g", "Failed")


@scene
def with_min_member_it_runs_on_what_fits_and_drops_the_rest_at_the_end(w):
    w.enable_plugin()
    w.api.create(gang("g", 3, minMember=2, template=template("true", **w.own_nodes(2, pods=1))))
    in_phase(w, "g", "Succeeded")
    assert not any(map(is_live, members(w)))


@scene
def schedule_timeout_ends_a_gang_as_error_with_the_last_reason(w):
    w.enable_plugin()
    w.api.create(gang("g", 3, scheduleTimeout="12s", template=template(**w.own_nodes(2))))
    message = in_phase(w, "g", "Error")["message"]
    assert message.startswith("not scheduled within 12 s: ")
    assert "2 of 3 pods fit" in message
    assert not members(w)
    until(lambda: not w.api.list("Service"), "the Service to go")


@scene
def under_a_quota_one_gang_runs_and_the_other_waits_holding_nothing(w):
    add_quota(w, {f"requests.{GPU}": "6"})
    w.enable_plugin()
    for name in "ab":
        w.api.create(gang(name, 4))
    pods = running(w, 4)
    (winner,) = {pod["metadata"]["labels"]["regang.io/gang"] for pod in pods}
    (loser,) = {"a", "b"} - {winner}

    status = status_when(
        w, loser, lambda status: "exceeded quota: team" in status.get("message", "")
    )
    assert (status["phase"], GPU in status["message"]) == ("Pending", True)
    until(lambda: len(members(w)) == 4 and len(w.api.list("Service")) == 1, "the rollback")
    for pod in pods:
        w.pods.end(pod, 0)
    in_phase(w, loser, "Running")


@scene
def a_quota_that_fits_the_minimum_lets_the_rest_join_later(w):
    add_quota(w, {"pods": "2"})
    w.enable_plugin()
    w.api.create(gang("g", 3, minMember=2))
    assert in_phase(w, "g", "Running")["created"] == 2
    w.api.patch("ResourceQuota", "team", {"spec": {"hard": {"pods": "3"}}})
    status_when(w, "g", lambda status: status["running"] == 3)


@scene
def a_pod_that_the_api_server_refuses_fails_the_gang_and_leaves_nothing(w):
    w.enable_plugin()
    typo = {"spec": {"containers": [container(imagePolicy="Always")]}}
    roles = [{"name": "a", "template": template()}, {"name": "b", "template": typo}]
    w.api.create(gang("g", roles=roles))
    assert "containers[0].imagePolicy" in in_phase(w, "g", "Failed")["message"]
    assert not members(w)
    until(lambda: not w.api.list("Service"), "the Service to go")


@scene
def without_the_namespaces_consent_nothing_is_created(w):
    w.api.create(gang("g"))
    assert "manifests/plugin" in in_phase(w, "g", "Failed")["message"]
    assert not members(w)


@scene
def a_gang_is_held_to_the_namespaces_pod_security(w):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    w.api.patch("Namespace", w.namespace, {"metadata": {"labels": labels}})
    w.enable_plugin()
    w.api.create(gang("g", template=template(hostPID=True)))
    assert "violates PodSecurity" in in_phase(w, "g", "Failed")["message"]


@scene
def a_template_chooses_no_namespace_owner_name_scheduler_or_selector(w):
    forged = {
        "name": "chosen",
        "namespace": "kube-system",
        "finalizers": ["example.com/stay"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "1"}],
        "labels": {"regang.io/service": "db", "workflows.argoproj.io/completed": "false", "a": "b"},
        "annotations": {"regang.io/verdict": "{}", "workflows.argoproj.io/node-id": "x"},
    }
    chosen = template(schedulerName="other", subdomain="db") | {"metadata": forged}
    pod, _ = start(w, "db", template=chosen)
    meta, (service,) = pod["metadata"], w.api.list("Service")

    assert (meta["name"], pod["spec"]["schedulerName"]) == ("db-0", "regang")
    assert [owner["kind"] for owner in meta["ownerReferences"]] == ["Gang"]
    assert "finalizers" not in meta
    assert meta["labels"]["a"] == "b"
    assert not [key for key in meta["labels"] | meta["annotations"] if "argoproj" in key]
    assert "regang.io/verdict" not in meta["annotations"]
    assert service["metadata"]["name"] == pod["spec"]["subdomain"] != "db"


@scene
def it_never_counts_stops_or_deletes_anothers_pod(w):
    pods = start(w)
    meta = pods[1]["metadata"]
    for name in ("failing", "bystander"):
        copied = {"labels": meta["labels"], "annotations": meta["annotations"]}
        w.api.create(raw_pod(name, namespace=w.namespace, nodeName="shared-a", **copied))
    w.pods.hold()
    w.pods.end("failing", 1)
    w.api.wait("Pod", "failing", lambda pod: not is_live(pod))
    for pod in pods:
        w.pods.end(pod, 0)

    in_phase(w, "g", "Succeeded")
    bystander = w.api.get("Pod", "bystander")
    assert "activeDeadlineSeconds" not in bystander["spec"]
    assert "deletionTimestamp" not in bystander["metadata"]


@scene
def it_never_adopts_a_pod_that_has_a_members_name(w):
    theirs = w.api.create(raw_pod("g-1", namespace=w.namespace, schedulerName="nobody"))
    w.enable_plugin()
    w.api.create(gang("g"))
    status_when(w, "g", lambda status: '"g-1" already exists' in status.get("message", ""))
    assert w.api.get("Pod", "g-1")["metadata"]["uid"] == theirs["metadata"]["uid"]
    w.api.delete("Pod", "g-1")
    in_phase(w, "g", "Running")


@scene
def a_gang_recreated_under_its_name_waits_for_the_old_members(w):
    with staging.one_gang_at_a_time(w):
        start(w, replicas=3, template=template() | {"metadata": SLOW})
        w.api.delete("Gang", "g")
        w.api.create(gang("g", 1))
        in_phase(w, "g", "Running")
    until(lambda: len(members(w)) == len(w.api.list("Service")) == 1, "the old gang to go")


@scene
def malformed_gangs_are_refused_or_failed_and_stop_no_other(w):
    w.enable_plugin()
    for name, spec in {"text": {"replicas": "many"}, "huge": {"replicas": "99999"}}.items():
        w.api.create(gang(name, **spec))
    w.api.create(gang("shapeless", template={"spec": {"containers": "main"}}))
    start(w)

    assert "replicas: must be a whole number" in in_phase(w, "text", "Failed")["message"]
    assert "4096" in in_phase(w, "huge", "Failed")["message"]
    assert "template.spec.containers: must be" in in_phase(w, "shapeless", "Failed")["message"]
    for change in ({"replicas": 3}, {"template": {"spec": {"hostPID": True}}}):
        with pytest.raises(ApiError, match="cannot be changed"):
            w.api.patch("Gang", "g", {"spec": change})


test = scene.test()
