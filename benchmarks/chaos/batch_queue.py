"""Keeps the cluster full, with a queue of ordinary pods at the workflows' own priority."""

import itertools
from collections import Counter
from collections.abc import Callable

from benchmarks.chaos.programs import TEMPLATE
from regang_sandbox.api import Object
from regang_sandbox.nodes.fleet import GPU
from regang_sandbox.nodes.statuses import is_terminal
from regang_sandbox.workspace import Workspace

TURNED_AWAY = "ordinary pods that found the cluster full"

_LABEL = "batch"
# As large as a lone step, which kube-scheduler would starve behind smaller pods.
_GPUS = 4
_SECONDS = (5, 7, 11)


def ordinary_pod(number: int, seconds: float = 0, gpus: int = _GPUS) -> Object:
    container = {
        "name": "main",
        "image": "batch",
        "command": ["sleep", str(seconds or _SECONDS[number % len(_SECONDS)])],
        "resources": {"limits": {GPU: gpus}},
    }
    metadata = {"name": f"batch-{number}"}
    spec = {"restartPolicy": "Never", "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def claiming_pod(number: int) -> Object:
    """Builds a pod that claims its GPUs, and so races regang's scheduler for devices."""
    pod = ordinary_pod(number) | {"metadata": {"name": f"claiming-{number}"}}
    pod["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpus"}]}
    pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": TEMPLATE}]
    return pod


class BatchQueue:
    """Creates pods for kube-scheduler. A Job would not do, since it backs off after failures."""

    def __init__(
        self,
        stage: Workspace,
        counts: Counter[str],
        length: int,
        build: Callable[[int], Object] = ordinary_pod,
        kind: str = "batch",
    ) -> None:
        self._kind = kind
        self._api, self._counts, self._length = stage.api, counts, length
        self._pods = map(build, itertools.count())
        self._waiting: dict[str, bool] = {}
        """Whether kube-scheduler has turned it away, by pod."""
        self._ended: set[str] = set()

    def see_pod(self, pod: Object, exists: bool) -> None:
        """Takes in a change to any pod. It runs on the sandbox's background loop."""
        name = pod["metadata"]["name"]
        if pod["metadata"].get("labels", {}).get(_LABEL) != self._kind:
            return
        if "nodeName" in pod["spec"] or not exists:
            self._counts[TURNED_AWAY] += self._waiting.pop(name, False)
        elif pod["status"].get("conditions"):
            self._waiting[name] = True
        if exists and is_terminal(pod["status"]):
            self._ended.add(name)

    def tick(self) -> None:
        """Deletes the pods that have ended, and adds pods until enough are waiting."""
        while self._ended:
            self._api.delete("Pod", self._ended.pop())
        for _ in range(self._length - len(self._waiting)):
            pod = next(self._pods)
            pod["metadata"].setdefault("labels", {})[_LABEL] = self._kind
            self._waiting[pod["metadata"]["name"]] = False
            self._api.create(pod)

    def close(self) -> None:
        """Deletes all of its pods, and adds no more."""
        self._length = 0
        for pod in self._api.list("Pod", labels=f"{_LABEL}={self._kind}"):
            self._api.delete("Pod", pod["metadata"]["name"], grace=0)
