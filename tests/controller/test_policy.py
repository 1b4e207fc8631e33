import json

import pytest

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


def test_every_line_of_the_log_is_json(cluster):
    set_policy(cluster)
    lines = cluster.regang.replicas[0].output().splitlines()
    assert any("policy in force" in json.loads(line)["message"] for line in lines)
    assert all({"time", "level"} <= json.loads(line).keys() for line in lines)
