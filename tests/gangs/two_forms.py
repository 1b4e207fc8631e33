"""The same gang as ordinary steps and as a plugin step, for tests that hold both to one result."""

import base64
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor

from regang.api import names
from regang_sandbox.waiting import until
from regang_sandbox.workspace import steps
from tests.gangs.scenes import (
    FIRST_TRY_HANGS,
    ON_ERROR,
    PEER_LOST,
    STOP_SECONDS,
    is_live,
    plugin_step,
    rank,
    step_gang,
    template,
    workflow,
)

RETRIED = ("Succeeded", ["Error", "Succeeded"])


class Form:
    """A gang on nodes of its own, with one to spare. Its first attempt runs until it is ended."""

    def __init__(self, w, size=3):
        self.w, self.size = w, size

    def submit(self, *, slow_to_stop=False, gpus_a_node=1, **options):
        placement = self.w.own_nodes(self.size // gpus_a_node + 1, gpus=gpus_a_node)
        annotations = {STOP_SECONDS: "600"} if slow_to_stop else {}
        self.w.enable_plugin()
        self.w.submit(self.workflow(placement, annotations, **options))

    def running(self):
        """Waits until every member runs, and returns them by rank."""

        def all_running():
            pods = self.w.api.list("Pod", labels=names.GANG, fields="status.phase=Running")
            return len(pods) == self.size and sorted(pods, key=rank)

        return until(all_running, "the members to run", timeout=90 + self.size)

    def outcome(self, timeout=150):
        """Returns the workflow's phase and each attempt's, which all its members must share."""
        status = self.w.finished("wf", timeout)["status"]
        if packed := status.get("compressedNodes"):
            status["nodes"] = json.loads(gzip.decompress(base64.b64decode(packed)))
        attempts = {}
        for node in steps({"status": status}):
            attempts.setdefault(node["name"].partition(".")[0], set()).add(node["phase"])
        return status["phase"], [" and ".join(sorted(attempts[n])) for n in sorted(attempts)]


class Steps(Form):
    def workflow(self, placement, annotations, workflow_wide=False):
        whole, member = step_gang(self.size, FIRST_TRY_HANGS)
        member["metadata"]["annotations"] = annotations
        if workflow_wide:
            return workflow("wf", whole, member | placement, retryStrategy=ON_ERROR)
        return workflow("wf", whole | {"retryStrategy": ON_ERROR}, member | placement)


class Plugin(Form):
    def workflow(self, placement, annotations):
        pods = template(FIRST_TRY_HANGS, **placement) | {"metadata": {"annotations": annotations}}
        step = plugin_step(replicas=self.size, body={"template": pods}, retryStrategy=ON_ERROR)
        return workflow("wf", step)


FORMS = (Steps, Plugin)


def node_of(pod):
    return pod["spec"]["nodeName"]


def is_held(pod):
    conditions = pod["status"].get("conditions", ())
    return is_live(pod) and any(
        c["type"] == names.HELD and c["status"] == "True" for c in conditions
    )


def wait_until_stopped(w, pod):
    name = pod["metadata"]["name"]
    w.api.wait("Pod", name, lambda found: names.STOPPED_FOR in found["metadata"]["annotations"])


def shut_down_amid_crashes(w, pods):
    """Crashes the members on a lost node, which shuts down 1.5 s later. Waits for all to fail."""
    lost = node_of(pods[len(pods) // 2])

    def shut_down_late():
        time.sleep(1.5)
        w.nodes.shut_down(lost)

    with ThreadPoolExecutor() as pool:
        shutdown = pool.submit(shut_down_late)
        list(pool.map(lambda p: w.pods.end(p, PEER_LOST), (p for p in pods if node_of(p) != lost)))
        shutdown.result()
    for pod in pods:
        w.api.wait("Pod", pod["metadata"]["name"], lambda p: p["status"]["phase"] == "Failed")
