"""A real kubelet refuses a probe while its device plugin is broken, and runs one after that."""

import pytest

from regang.api import names
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace
from tests.builders import raw_pod
from tests.kubelet.images import IMAGE
from tests.kubelet.real_node import NAME as REAL
from tests.kubelet.real_node import real_node
from tests.workflows import has_our_taint, record_of, set_policy

pytestmark = [pytest.mark.kubelet, pytest.mark.timeout(400)]


def probe_that_runs(script):
    """The node has no pod network, and its one image names no user."""
    container = {"name": "test", "image": IMAGE, "command": ["sh", "-c", script]}
    spec = {"containers": [container], "hostNetwork": True, "securityContext": {"runAsUser": 8737}}
    return {"durations": ["2s"], "probe": {"template": {"spec": spec}}}


def test_a_probe_is_refused_then_fails_and_then_passes(tools, argo_tools):
    with Sandbox() as sandbox, real_node(sandbox) as plugin:
        sandbox.start_kubernetes()
        sandbox.regang.start()
        # Pod Security's level "restricted" forbids the host's network.
        relaxed = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}
        sandbox.api.patch("Namespace", names.NAMESPACE, relaxed)

        def probed(words):
            def shows(node):
                return any(words in str(probe) for probe in record_of(node)["probes"])

            return sandbox.api.wait("Node", REAL, shows)

        with Workspace(sandbox) as cluster:
            cluster.nodes.add("spare", gpus=0, inert=True)
            set_policy(cluster, quarantine=probe_that_runs("echo GPU 1: Fail; exit 3"))
            plugin.is_lost = True
            cluster.api.create(raw_pod(namespace=cluster.namespace))
            assert has_our_taint(probed("GPU is lost"))

            plugin.is_lost = False
            assert has_our_taint(probed("exited with code 3: GPU 1: Fail"))

            set_policy(cluster, quarantine=probe_that_runs("true"))
            released = probed("Passed")
            assert (record_of(released)["state"], has_our_taint(released)) == ("Suspect", False)
            *failed, _ = record_of(released)["probes"]
            assert {probe["result"] for probe in failed} == {"Failed"}
