import json

import pytest

from regang_controller.services.policy import fault_in
from regang_sandbox.api import ApiError
from tests.workflows import set_policy, webhooks

BAD_PATTERN = [{"name": "mine", "cause": "user", "match": {"log": "(?<=x)y"}}]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"mode": "Audit"}, "spec.mode"),
        ({"defaultRetry": {"limit": 0}}, "spec.defaultRetry.limit"),
        ({"quarantine": {"durations": ["soon"]}}, "spec.quarantine.durations"),
        ({"rules": [BAD_PATTERN[0]] * 101}, "at most 100"),
        ({"moed": "Observe"}, "moed"),
        ({"namespaceSelector": {"matchLabels": {"team": "ml, data"}}}, "matchLabels.team"),
    ],
)
def test_the_api_server_refuses_what_a_schema_can_tell(cluster, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        set_policy(cluster, **spec)


def test_a_policy_of_another_name_is_refused(cluster):
    other = {"apiVersion": "regang.io/v1alpha1", "kind": "ClusterRetryPolicy"}
    with pytest.raises(ApiError, match="must be named default"):
        cluster.api.create(other | {"metadata": {"name": "mine"}})


def test_the_last_good_policy_stays_in_force_also_across_a_restart(cluster):
    set_policy(cluster, mode="Observe")
    (accepted,) = set_policy(cluster, mode="Enforce", rules=BAD_PATTERN)["status"]["conditions"]
    assert accepted["status"] == "False"
    assert "spec.rules.0.match.log: not an RE2 pattern" in accepted["message"]

    cluster.regang.stop()
    cluster.regang.start()
    assert "rejections" not in webhooks(cluster)
    status = set_policy(cluster, mode="Enforce", rules=BAD_PATTERN * 2)["status"]
    assert (status["mode"], status["inForce"]) == ("Observe", {"mode": "Observe"})


def test_a_first_policy_that_is_invalid_still_enforces_nothing_if_it_says_observe(cluster):
    assert set_policy(cluster, mode="Observe", rules=BAD_PATTERN)["status"]["mode"] == "Observe"


def test_a_first_policy_that_is_invalid_still_keeps_regang_within_its_bounds(cluster):
    bounds = {"namespaceSelector": {"matchLabels": {"team": "ml"}}, "mode": "Enforce"}
    spec = bounds | {"quarantine": {"enabled": False}, "defaultRetry": {"limit": 1}}
    applied = set_policy(cluster, **spec, rules=BAD_PATTERN)["status"]["inForce"]
    assert applied["namespaceSelector"]["matchLabels"] == {"team": "ml"}
    assert (applied["mode"], applied["quarantine"]["enabled"]) == ("Enforce", False)
    assert "defaultRetry" not in applied


def test_a_first_policy_whose_bounds_cannot_be_read_enforces_nothing(cluster):
    status = set_policy(cluster, namespaceSelector={"matchLabels": {"team=ml": ""}})["status"]
    assert status["mode"] == "Observe"
    assert "not a label's key" in status["conditions"][0]["message"]


def test_a_selector_is_valid_exactly_when_a_webhook_configuration_may_hold_it(cluster):
    texts = ["", "a", "A_b.c-1", "a b", "-a", "a.", "é", "a\n", "a" * 63, "a" * 64, "/a", "a/"]
    texts += ["a.b/c", "A/b", "a..b/c", "a/b/c", "a" * 253 + "/b", "a" * 254 + "/b"]
    for labels in [{text: "a"} for text in texts] + [{"a": text} for text in texts]:
        selector = {"matchLabels": labels}
        ours = fault_in({"namespaceSelector": selector}) is None
        assert ours == _may_be_registered(cluster, selector), labels


def _may_be_registered(cluster, selector):
    entry = {
        "name": "trial.regang.io",
        "clientConfig": {"url": "https://127.0.0.1/"},
        "namespaceSelector": selector,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    try:
        cluster.api.create(kind | {"metadata": {"name": "trial"}, "webhooks": [entry]})
    except ApiError:
        return False
    cluster.api.delete(kind["kind"], "trial")
    return True


def test_every_line_of_the_log_is_json(cluster):
    set_policy(cluster)
    lines = cluster.regang.replicas[0].output().splitlines()
    assert any("policy in force" in json.loads(line)["message"] for line in lines)
    assert all({"time", "level"} <= json.loads(line).keys() for line in lines)
