"""The webhook configuration and its certificates."""

import base64
import socket
import ssl
import time

import pytest

from regang.api import names
from regang_controller.webhooks import certificates
from regang_sandbox.processes import free_port
from regang_sandbox.waiting import until
from tests.workflows import set_policy, webhooks

DAY = 86400


def reached(workspace):
    probe = {"generateName": "probe-", "namespace": "regang", "labels": {names.PROBE: "true"}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": probe}
    return "annotations" in workspace.api.create(lease, dryRun="All")["metadata"]


def test_the_configuration_is_owned_by_our_namespace_and_repaired(cluster):
    cluster.regang.wait_armed()
    cluster.api.patch("MutatingWebhookConfiguration", "regang", {"webhooks": None})
    cluster.regang.wait_armed()
    stored = cluster.api.get("MutatingWebhookConfiguration", "regang")
    (owner,) = stored["metadata"]["ownerReferences"]
    assert owner["uid"] == cluster.api.get("Namespace", "regang")["metadata"]["uid"]
    assert [name for name, e in webhooks(cluster).items() if e["failurePolicy"] == "Fail"] == [
        "rejections"
    ]


def test_observe_mode_leaves_argo_retry_alone(cluster):
    reruns = {"argo-retry", "argo-resubmit"}
    until(lambda: reruns <= webhooks(cluster).keys(), "the entries")
    set_policy(cluster, mode="Observe")
    until(lambda: reruns.isdisjoint(webhooks(cluster)), "the entries to go")


def test_nothing_is_armed_where_the_api_server_cannot_reach_us(cluster):
    cluster.regang.wait_armed()
    cluster.regang.start(flags=[f"--webhook-url=https://127.0.0.1:{free_port()}"])
    until(lambda: not cluster.regang.armed(), "the Fail entry to be disarmed")
    assert "rejections" in webhooks(cluster)
    assert cluster.regang.replicas[0].metric("regang_webhook_reachable") == 0


@pytest.mark.parametrize("damage", ["old", "garbled", "deleted"])
def test_certificates_renew_themselves(cluster, damage):
    cluster.regang.wait_armed()
    api = cluster.api.within("regang")
    before = webhooks(cluster)["probe"]["clientConfig"]
    old = certificates.new_authority(time.time() - 300 * DAY)
    parts = {"ca.crt": old.certificate, "ca.key": old.key if damage == "old" else b"?"}
    if damage == "deleted":
        api.delete("Secret", names.WEBHOOK_SECRET)
    else:
        data = {key: base64.b64encode(value).decode() for key, value in parts.items()}
        api.patch("Secret", names.WEBHOOK_SECRET, {"data": data})
    until(lambda: webhooks(cluster)["probe"]["clientConfig"]["url"] != before["url"], "a new token")
    fresh = base64.b64decode(api.get("Secret", names.WEBHOOK_SECRET)["data"]["ca.crt"])
    assert fresh != old.certificate
    assert fresh in base64.b64decode(webhooks(cluster)["probe"]["clientConfig"]["caBundle"])
    assert reached(cluster)

    port = cluster.regang.replicas[0].port
    until(lambda: serves_under(fresh, port), "the new certificate to be served")
    assert reached(cluster)


def serves_under(authority, port):
    trusted = ssl.create_default_context(cadata=authority.decode())
    trusted.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        with socket.create_connection(("127.0.0.1", port)) as plain:
            trusted.wrap_socket(plain, server_hostname="127.0.0.1").close()
    except ssl.SSLCertVerificationError:
        return False
    return True
