"""Calls that reach the webhooks from something other than the API server."""

import base64
import copy
import ssl

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regang_controller.webhooks.server import MAX_BODY
from regang_sandbox.nodes.outcomes import Exit
from tests.admission.test_webhooks import exited, step_pod
from tests.builders import REJECTED
from tests.workflows import record_of, recorded, webhooks

ROUTES = ["rejections", "failures", "retries", "members", "argo-retry", "argo-resubmit", "probe"]
ROUTES += ["stale-kill"]
ROUTES += ["kueue"]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def caller(module_cluster):
    """Knows the token, as an administrator could."""
    module_cluster.regang.wait_armed()
    target = webhooks(module_cluster)["probe"]["clientConfig"]
    trusted = ssl.create_default_context(cadata=base64.b64decode(target["caBundle"]).decode())
    trusted.verify_flags &= ~ssl.VERIFY_X509_STRICT
    base = target["url"].removesuffix("probe")
    with httpx.Client(base_url=base, verify=trusted, trust_env=False, timeout=30) as client:
        yield client


def review(new, old=None):
    return {"request": {"uid": "1", "namespace": "team", "object": new, "oldObject": old}}


def paths(value, prefix=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [prefix, *(path for key, child in children for path in paths(child, (*prefix, key)))]


@pytest.mark.parametrize("token", ["", "wrong", "%ff%00"])
def test_a_call_without_the_token_is_refused(caller, token):
    address = caller.base_url.copy_with(raw_path=f"/{token}/failures".encode())
    assert caller.post(address, json=review({})).status_code == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\xff{", 400),
        (b"[]", 400),
        (b"[" * 100_000, 400),
        (b" " * (MAX_BODY + 1), 413),
    ],
    ids=["empty", "binary", "list", "nested", "huge"],
)
def test_a_body_that_is_no_review_is_refused(caller, body, status):
    assert caller.post("failures", content=body).status_code == status


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(data=st.data(), route=st.sampled_from(ROUTES), junk=ANY_JSON)
def test_a_damaged_review_is_refused_or_allowed_but_never_denied(
    module_cluster, caller, data, route, junk
):
    pod = step_pod(module_cluster.api, "p", 1)
    body = copy.deepcopy(review(pod | {"status": REJECTED}, pod | {"status": {"phase": "Pending"}}))
    *parents, last = data.draw(st.sampled_from(paths(body)[1:]))
    holder = body
    for key in parents:
        holder = holder[key]
    holder[last] = junk
    reply = caller.post(route, json=body)
    assert reply.status_code == 400 or reply.json()["response"]["allowed"] is True


def test_a_forged_call_changes_nothing_and_reveals_no_log(module_cluster, caller):
    api = module_cluster.api
    module_cluster.nodes.add("a", "b")
    module_cluster.pods.hold()
    victim = api.create(step_pod(api, "victim"))
    (running,) = module_cluster.pods.running()
    forged = caller.post("rejections", json=review(running | {"status": REJECTED}, running))
    assert "patch" in forged.json()["response"]
    assert api.get("Pod", "victim") == running

    module_cluster.pods.end(
        victim, Exit(1, log="CUDA error: uncorrectable ECC error encountered\n")
    )
    assert recorded(api, "victim")[0]["rule"] != "no-healthy-devices"
    assert all("strikes" not in record_of(node) for node in api.list("Node"))
    guess = running | {"status": exited(1)}
    assert "patch" not in caller.post("failures", json=review(guess, running)).json()["response"]


def test_a_forged_exit_neither_reads_a_running_log_nor_decides_the_real_exit(
    module_cluster, caller
):
    api = module_cluster.api
    module_cluster.nodes.add("c")
    survives = 'echo "CUDA error: uncorrectable ECC error encountered"; sleep infinity'
    module_cluster.pods.on_start(lambda _: survives)
    api.create(step_pod(api, "survivor"))
    running = api.wait("Pod", "survivor", lambda pod: pod["status"]["phase"] == "Running")
    guess = running | {"status": exited(1)}
    assert "patch" not in caller.post("failures", json=review(guess, running)).json()["response"]

    module_cluster.pods.end(running, Exit(1, log="ValueError: no such layer\n"))
    assert recorded(api, "survivor")[0]["cause"] == "user"
