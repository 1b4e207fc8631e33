"""Pod statuses as a kubelet writes them. Pure."""

from collections.abc import Mapping
from datetime import UTC, datetime

from regang_sandbox.api import Object
from regang_sandbox.nodes.outcomes import TERMINATED, Exit, Rejection, Wedged

_LISTS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
_OWNED = ("phase", "reason", "message", *_LISTS.values())
_INITIALIZING = {"waiting": {"reason": "PodInitializing"}}
_LOST = {
    "terminated": {
        "exitCode": 137,
        "reason": "ContainerStatusUnknown",
        "message": "The container could not be located when the pod was terminated",
    }
}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def is_terminal(status: Object) -> bool:
    return status.get("phase") in ("Succeeded", "Failed")


def rejected(rejection: Rejection, started: str) -> Object:
    """The first write: no conditions and no container statuses."""
    return {
        "phase": "Failed",
        "reason": rejection.reason,
        "message": rejection.message,
        "startTime": started,
        "conditions": [{"type": "PodScheduled", "$patch": "delete"}],
    }


def never_started(spec: Object, started: str, reason: str, message: str) -> Object:
    """A pod that ended before any container ran: also the later writes of a rejection."""
    first = spec.get("initContainers", [])[:1] or spec["containers"]
    states = {container["name"]: _LOST for container in first}
    status = _status(spec, "Failed", started, states, _INITIALIZING, initialized=False)
    return status | {"reason": reason, "message": message}


def wedged(spec: Object, started: str, how: Wedged) -> Object:
    first = (spec.get("initContainers") or spec["containers"])[0]["name"]
    states = {first: {"waiting": {"reason": how.reason, "message": how.message}}}
    return _status(spec, "Pending", started, states, _INITIALIZING, initialized=False)


def running(spec: Object, started: str, ended: Mapping[str, Object]) -> Object:
    """`ended` holds the states of the containers that have already exited."""
    states = {**_initialized(spec, started), **ended}
    return _status(spec, "Running", started, states, {"running": {"startedAt": started}})


def finished(spec: Object, started: str, ended: Mapping[str, Object], how: Exit) -> Object:
    """Containers that are missing from `ended` were sidecars, and got SIGTERM."""
    states = {**_initialized(spec, started), **ended}
    stopped = terminated(started, TERMINATED)
    codes = [states.get(c["name"], stopped)["terminated"]["exitCode"] for c in spec["containers"]]
    phase = "Failed" if any(codes) or how.pod_reason else "Succeeded"
    status = _status(spec, phase, started, states, stopped)
    if how.by_kubelet:
        disruption = {"reason": "TerminationByKubelet", "message": how.pod_message}
        status["conditions"].append(_condition("DisruptionTarget", True, now()) | disruption)
    return status | {"reason": how.pod_reason, "message": how.pod_message}


def terminated(started: str, how: Exit) -> Object:
    state = {
        "exitCode": how.code,
        "reason": how.reason or ("Error" if how.code else "Completed"),
        "message": how.message,
        "startedAt": "1970-01-01T00:00:00Z" if how.reason == "StartError" else started,
        "finishedAt": now(),
    }
    return {"terminated": state}


def as_patch(own: Object) -> Object:
    """A strategic merge patch that also clears what others put in the kubelet's fields."""
    return own | {field: own.get(field) or None for field in _OWNED}


def differ(own: Object, stored: Object) -> bool:
    return outline_of(own) != outline_of(stored)


def outline_of(status: Object) -> list[object]:
    outline: list[object] = [status.get(field) or "" for field in ("phase", "reason", "message")]
    for field in _LISTS.values():
        for entry in status.get(field) or ():
            for kind, state in entry.get("state", {}).items():
                outline.append((entry["name"], kind, state.get("reason"), state.get("exitCode")))
    return outline


def _initialized(spec: Object, started: str) -> dict[str, Object]:
    done = {"terminated": terminated(started, Exit())["terminated"] | {"finishedAt": started}}
    inits = spec.get("initContainers", ())
    return {c["name"]: done for c in inits if c.get("restartPolicy") != "Always"}


def _condition(kind: str, holds: bool, since: str) -> Object:
    return {"type": kind, "status": str(holds), "lastTransitionTime": since}


def _status(
    spec: Object,
    phase: str,
    started: str,
    states: Mapping[str, Object],
    otherwise: Object,
    initialized: bool = True,
) -> Object:
    status: Object = {"phase": phase, "startTime": started}
    for containers, field in _LISTS.items():
        status[field] = [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "restartCount": 0,
                "state": (state := states.get(container["name"], otherwise)),
                "ready": "running" in state,
                "started": "running" in state,
            }
            for container in spec.get(containers, ())
        ]
    ready = all(entry["ready"] for entry in status["containerStatuses"])
    holds = (phase == "Running", initialized or not spec.get("initContainers"), ready, ready)
    status["conditions"] = [
        *(
            _condition(k, v, started if v else now())
            for k, v in zip(_CONDITIONS, holds, strict=True)
        ),
        _condition("PodScheduled", True, started),
    ]
    return status
