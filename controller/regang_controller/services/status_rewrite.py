"""Builds the pod status that Argo reads as Error. `regang.argo.error_status` has its layout."""

import re
from typing import Any

import msgspec

from regang.api.names import ORIGINAL_ENTRY, SYNTHETIC_IMAGE, VERDICT_ENTRY
from regang.argo.templates import Template
from regang.kube.pods import Pod
from regang.verdict import Verdict

Json = dict[str, Any]

_INIT = "initContainerStatuses"
_MAIN = "containerStatuses"
_MESSAGE_LIMIT = 2000
# Up to these releases, a failed init container forces Failed, and a live `wait` freezes the node.
_FAILED_INIT_WINS = (3, 6, 10)
_LIVE_WAIT_FREEZES = (3, 6, 4)


def own_template(pod: Json) -> Template | None:
    """Returns the template that Argo ran this pod from, unless it was too large for the pod."""
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    for variable in (entry for each in containers for entry in each.get("env", [])):
        if variable["name"] == "ARGO_TEMPLATE":
            try:
                return msgspec.json.decode(variable.get("value", ""), type=Template)
            except msgspec.DecodeError:
                return None
    return None


def message(verdict: Verdict, pod: Pod) -> str:
    """Returns the verdict's summary with the kubelet's words, which people search for and match."""
    kubelet_said = pod.status.message.strip()
    if kubelet_said.rstrip(".") in verdict.summary:
        return verdict.summary[:_MESSAGE_LIMIT]
    return f"{verdict.summary} ({kubelet_said})"[:_MESSAGE_LIMIT]


def node_message(verdict: Verdict, pod: Pod) -> str:
    """Returns the message that Argo gives the node of a pod with this verdict."""
    opening = f"Pod failed before {VERDICT_ENTRY} container starts due to {verdict.rule}"
    return f"{opening}: {message(verdict, pod)}"


def new_error_marker(rule: str, message: str, *, original: str, at: str) -> list[Json]:
    """Builds the two synthetic container statuses that make Argo read Error."""
    ended = {"exitCode": 0, "reason": "Recorded", "startedAt": at, "finishedAt": at}
    return [
        _entry(VERDICT_ENTRY, {"waiting": {"reason": rule, "message": message}}),
        _entry(ORIGINAL_ENTRY, {"terminated": ended | ({"message": original} if original else {})}),
    ]


def error_marker_of(status: Json) -> list[Json]:
    """Returns the synthetic entries that an earlier write was given, if any."""
    entries: list[Json] = status.get(_INIT, [])
    return entries[:2] if entries and entries[0]["name"] == VERDICT_ENTRY else []


def rewrite_status(pod: Json, mark: list[Json]) -> Json:
    """Returns the pod's status with the marker added, as its release of Argo needs it."""
    status = {key: value for key, value in pod["status"].items() if key != "message"}
    init, main = (
        [entry for entry in status.get(key, []) if entry.get("image") != SYNTHETIC_IMAGE]
        for key in (_INIT, _MAIN)
    )
    release = _argo_release(pod)
    if release and release <= _FAILED_INIT_WINS:
        init = [entry for entry in init if not _ending(entry).get("exitCode")]
    if release and release <= _LIVE_WAIT_FREEZES:
        main = [entry for entry in main if entry["name"] != "wait" or _ending(entry)]
    template = own_template(pod)
    if template is None or template.container_set:
        # A member with no status stays Pending in Argo, which then runs the step once too often.
        listed = {"wait", *(entry["name"] for entry in main)}
        main += [
            _entry(container["name"], {"waiting": {"reason": "PodInitializing"}})
            for container in pod["spec"]["containers"]
            if container["name"] not in listed
        ]
    status["phase"] = "Failed"
    status[_INIT] = mark + init
    if main or _MAIN in status:
        status[_MAIN] = main
    return status


def _entry(name: str, state: Json) -> Json:
    required = {"ready": False, "restartCount": 0, "image": SYNTHETIC_IMAGE, "imageID": ""}
    return {"name": name, "state": state, "lastState": {}, **required}


def _ending(entry: Json) -> Json:
    ending: Json = entry.get("state", {}).get("terminated", {})
    return ending


def _argo_release(pod: Json) -> tuple[int, ...] | None:
    """Reads Argo's 3.x release from the executor's image tag. None stands for a recent one."""
    for container in pod["spec"].get("initContainers", []):
        tag = re.search(r":v(3)\.(\d{1,2})\.(\d{1,3})\b", container.get("image", ""))
        if container["name"] == "init" and tag:
            return tuple(map(int, tag.groups()))
    return None
