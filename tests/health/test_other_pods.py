"""The kubelet's evidence from pods that are not a workflow's, against the real API server."""

import pytest

from regang_sandbox.nodes import outcomes
from tests.builders import REJECTED, raw_pod
from tests.workflows import has_our_taint, record_of, set_policy

LOST = {"exitCode": 137, "reason": "ContainerStatusUnknown"}


def controller(kind, node):
    spec = raw_pod(nodeSelector={"kubernetes.io/hostname": node})["spec"]
    labels = {"app": node}
    template = {"metadata": {"labels": labels}, "spec": spec}
    if kind == "Job":
        version, more = "batch/v1", {"backoffLimit": 0}
    else:
        version, more = "apps/v1", {"selector": {"matchLabels": labels}}
        spec["restartPolicy"] = "Always"
    head = {"apiVersion": version, "kind": kind, "metadata": {"name": node}}
    return head | {"spec": {"template": template, **more}}


def fail(api, node, status=REJECTED, *, pinned=False, deleted=False):
    """Fails a bare pod that has the node's name, and returns it as its kubelet left it."""
    placed = {"nodeName": node} if pinned else {"schedulerName": "by-hand"}
    api.create(raw_pod(node, namespace=api.namespace, **placed))
    if not pinned:
        api.bind(node, node)
    if deleted:
        api.delete("Pod", node, grace=60)
    return api.as_node(node).patch("Pod", node, {"status": status}, sub="status")


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_a_node_that_rejects_a_controllers_pods_is_quarantined(cluster, kind):
    cluster.nodes.add("bad", "good")
    cluster.nodes.black_hole("bad")
    cluster.api.create(controller(kind, "bad"))
    (strike,) = record_of(cluster.api.wait("Node", "bad", has_our_taint))["strikes"]
    assert strike["rule"] == "device-plugin-failed"
    assert strike["pod"].startswith(f"{cluster.namespace}/bad-")


def test_only_the_kubelets_word_on_a_scheduled_pod_counts_and_the_pod_is_left_alone(cluster):
    api, outside = cluster.api, cluster.add_namespace(labels={"regang": "off"})
    spared = cluster.nodes.add("pinned", "outside", "staged", "deleted", inert=True)
    cluster.nodes.add("bad", inert=True)
    off = {"key": "regang", "operator": "DoesNotExist"}
    set_policy(cluster, namespaceSelector={"matchExpressions": [off]})
    provoked = REJECTED | {"message": outcomes.allocation_failed("no such profile").message}
    main = {"name": "main", "image": "t", "imageID": "", "ready": False, "restartCount": 0}
    lost = {"phase": "Failed", "containerStatuses": [main | {"state": {"terminated": LOST}}]}

    fail(api, "pinned", pinned=True)
    fail(outside, "outside")
    fail(api, "staged", provoked)
    fail(cluster.add_namespace(), "staged", provoked)
    fail(api, "deleted", lost, deleted=True)
    rejected = fail(api, "bad")

    # Strikes are handled in order, so the others would have been by now.
    api.wait("Node", "bad", has_our_taint)
    assert [record_of(api.get("Node", name)) for name in spared] == [{}] * len(spared)
    assert api.get("Pod", "bad") == rejected
    assert api.list("Event") == []
