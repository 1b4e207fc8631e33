"""Plays a module's scenes side by side in one sandbox, since each mostly waits for Argo."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from regang_sandbox.tools import tools
from regang_sandbox.workspace import Workspace, steps
from tests.gangs.scenes import is_live

AT_ONCE = 5


class Scenes(list):
    """Decorate each scene with an instance, and then define `played` and a test from it."""

    def __call__(self, scene):
        self.append(scene)
        return scene

    def test(self):
        @pytest.mark.timeout(400)
        @pytest.mark.parametrize("scene", self, ids=lambda scene: scene.__name__)
        def test(played, scene):
            played[scene].result()

        return test


@contextlib.contextmanager
def play(shared, request, at_once=AT_ONCE):
    selected = [
        item.callspec.params["scene"]
        for item in request.session.items
        if item.module is request.module and "scene" in item.fixturenames
    ]
    shared.nodes.add("shared-a", "shared-b", gpus=200, pods=500)

    def run(scene):
        stage = Stage(shared.sandbox)
        shared.add_namespace(stage.namespace)
        scene(stage)

    pool = ThreadPoolExecutor(at_once)
    try:
        yield {scene: pool.submit(run, scene) for scene in selected}
    finally:
        pool.shutdown(cancel_futures=True)


class Stage(Workspace):
    """A namespace of a scene's own. The module's Workspace cleans up after it."""

    def own_nodes(self, count, **shape):
        """Nodes that the scene may break. Returns the fields that put a pod on them."""
        mine = {"key": "scene", "value": self.namespace, "effect": "NoSchedule"}
        labels = {"scene": self.namespace}
        names = (f"{self.namespace}-{index}" for index in range(count))
        self.nodes.add(*names, **{"gpus": 1} | shape, labels=labels, taints=[mine])
        return {"nodeSelector": labels, "tolerations": [mine]}

    def add_volume(self):
        """A volume that all nodes share. Returns the spec of a claim that it satisfies."""
        size, modes = {"storage": "10Gi"}, {"accessModes": ["ReadWriteMany"]}
        spec = modes | {"capacity": size, "nfs": {"server": "nfs.invalid", "path": "/"}}
        kind = {"apiVersion": "v1", "kind": "PersistentVolume"}
        self.api.create(kind | {"metadata": {"name": self.namespace}, "spec": spec})
        return modes | {"resources": {"requests": size}}

    def phases(self, workflow):
        """The workflow's phase once it has ended, and those of its steps."""
        ended = self.finished(workflow)
        return ended["status"]["phase"], [node["phase"] for node in steps(ended)]

    def argo_cli(self, *arguments):
        command = [tools().argo, f"--kubeconfig={self.kubeconfig}", "-n", self.namespace]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextlib.contextmanager
def one_gang_at_a_time(w):
    """Fails if members of two gangs in the namespace ever hold nodes at once."""
    holders, overlaps, seen = {}, [], set()

    def note(pod, exists):
        gang = pod["metadata"].get("labels", {}).get("regang.io/service")
        holders.pop(pod["metadata"]["uid"], None)
        if gang and exists and pod["spec"].get("nodeName") and is_live(pod):
            holders[pod["metadata"]["uid"]] = gang
            seen.add(gang)
        if len(set(holders.values())) > 1:
            overlaps.append(pod["metadata"]["name"])

    with w.sandbox.watching("Pod", note, w.namespace):
        yield
    assert seen
    assert not overlaps
