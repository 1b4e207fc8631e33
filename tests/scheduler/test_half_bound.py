"""Kubernetes has no atomic bind: binds that are refused, interrupted or beaten to the node."""

import pytest

from regang_sandbox.api import ApiError
from regang_sandbox.nodes.outcomes import Rejection
from regang_sandbox.waiting import until
from tests.scheduler import kit
from tests.scheduler.kit import add_nodes, bound, create, gang, pod, waiting
from tests.scheduler.random_cluster import thing
from tests.workflows import has_our_taint, record_of

FLAGS = ["--half-bound-timeout=4"]
REFUSAL = "the night shift says no"


@pytest.fixture(scope="module")
def refusing(module_kube):
    """The API server refuses to bind pods named refused*, and any pod to nodes named closed*."""
    api, group = module_kube.api, "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    allowed = "!request.name.startsWith('refused') && !object.target.name.startsWith('closed')"
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE"]}]},
        "validations": [{"expression": allowed, "message": REFUSAL}],
    }
    binding = {"policyName": "no", "validationActions": ["Deny"]}
    made = [
        api.create(thing("ValidatingAdmissionPolicy", "no", group, spec=policy)),
        api.create(thing("ValidatingAdmissionPolicyBinding", "no", group, spec=binding)),
    ]

    def in_force():
        with pytest.raises(ApiError) as refusal:
            api.bind("refused", "nowhere")
        return REFUSAL in refusal.value.message

    until(in_force, "the policy to be in force")
    yield
    for each in made:
        api.delete(each["kind"], "no")


def test_a_refused_bind_is_quoted_and_blocks_nobody(tuned, refusing):
    api = tuned.api
    add_nodes(tuned, 1)
    refused = create(api, [pod("refused")])

    message = waiting(api, refused, REFUSAL, "BindRefused")

    assert message.startswith('the API server refused to bind pod refused: "')
    assert bound(api, create(api, [pod("next")])) == ["n0"]


def test_a_member_that_is_refused_on_one_node_completes_its_gang_on_another(tuned, refusing):
    add_nodes(tuned, 1, 1, "closed")
    add_nodes(tuned, 1, 1)
    add_nodes(tuned, 1, 2, "roomy")

    nodes = bound(tuned.api, create(tuned.api, gang("train", [1, 1])))

    assert "closed0" not in nodes


def test_a_gang_with_a_refused_member_is_rolled_back_and_next_time_binds_nothing(tuned, refusing):
    api = tuned.api
    add_nodes(tuned, 2)
    first, second = gang("train", [1, 1])
    second["metadata"]["name"] = "refused"
    create(api, [first, second])

    assert REFUSAL in kit.event(api, "HalfBound", first)
    kit.gone(api, [first])
    waiting(api, [*create(api, [first]), second], REFUSAL, "BindRefused")
    bound(api, create(api, gang("next", [1, 1])))


def test_after_a_restart_a_half_bound_gang_is_completed_first_or_else_rolled_back(tuned):
    api = tuned.api
    tuned.regang.disable()
    for pool, count in (("a", 2), ("b", 1)):
        add_nodes(tuned, count, prefix=pool, labels={"pool": pool})
    older = create(api, [pod("older", nodeSelector={"pool": "a"})])
    lucky = create(api, gang("lucky", [1, 1], nodeSelector={"pool": "a"}))
    slow = {"terminationGracePeriodSeconds": 600}
    unlucky = create(api, gang("unlucky", [1, 1], nodeSelector={"pool": "b"}, **slow))
    api.bind("lucky-0", "a0")
    api.bind("unlucky-0", "b0")

    tuned.regang.start(flags=FLAGS)

    assert bound(api, lucky) == ["a0", "a1"]
    waiting(api, older)
    told = kit.event(api, "FailedScheduling", unlucky[1])
    assert "gang unlucky: 1 bound, and 0 of the other 1 pods fit" in told
    ended = api.wait("Pod", "unlucky-0", lambda p: p["metadata"]["deletionTimestamp"])
    assert kit.condition(ended, "DisruptionTarget")["reason"] == "RegangHalfBound"
    waiting(api, unlucky[1:], "1 of 2 pods exist", "WaitingForGang")
    assert kit.untouched(api, lucky)


def test_a_member_that_loses_the_race_for_a_node_is_replaced_and_the_node_not_blamed(tuned):
    api = tuned.api
    tuned.nodes.add("n0", "n1", gpus=1)
    tuned.pods.hold()
    beaten = Rejection("OutOfcpu", "Node didn't have enough resource: cpu")
    lost = []
    tuned.pods.on_start(lambda member: None if lost else lost.append(member) or beaten)
    [member] = gang("train", [1], size=2, restartPolicy="Always")
    labels = member["metadata"]["labels"]
    template = {"metadata": {"labels": labels}, "spec": member["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    api.create(thing("ReplicaSet", "train", "apps/v1", spec=spec))

    assert {each["spec"]["nodeName"] for each in tuned.pods.running(2)} == {"n0", "n1"}
    assert api.get("Pod", kit.name_of(*lost))["status"]["reason"] == "OutOfcpu"
    assert not any(record_of(node) or has_our_taint(node) for node in api.list("Node"))
