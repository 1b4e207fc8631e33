"""The one-step GPU workflow that the fleet, recovery and chaos runs submit."""

from regang_sandbox.api import Object
from regang_sandbox.nodes.fleet import GPU

BUG = 3
"""The exit code of a step's own bug."""


def one_step(name: str, script: str, strategy: Object, gpus: int = 2) -> Object:
    resources = {"limits": {GPU: gpus}, "requests": {"cpu": 4 * gpus, "memory": f"{32 * gpus}Gi"}}
    container = {"image": "trainer", "command": ["sh", "-c", script], "resources": resources}
    template = {"name": "train", "container": container, "retryStrategy": strategy}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": name},
        "spec": {"entrypoint": "train", "templates": [template]},
    }


def hit_its_bug(pod: Object) -> bool:
    states = (entry["state"] for entry in pod["status"].get("containerStatuses", ()))
    return any(state.get("terminated", {}).get("exitCode") == BUG for state in states)


def was_rejected(pod: Object) -> bool:
    """Whether a kubelet refused the pod before it ran. regang leaves these fields as they are."""
    entries = pod["status"].get("containerStatuses", ())
    ran = any(entry["state"].get("terminated", {}).get("startedAt") for entry in entries)
    return not ran and pod["status"].get("reason") in ("UnexpectedAdmissionError", "NodeShutdown")
