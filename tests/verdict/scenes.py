"""Argo pods in the states that kubelets report. Times are seconds after the pod's start."""

from regang.api import names
from regang.kube.meta import epoch, timestamp
from tests.builders import raw_pod

START = epoch("2026-03-02T10:00:00Z")
END = 1800
HOOK = (
    "failed to create containerd task: OCI runtime create failed: error during container init: "
    "error running prestart hook #0: exit status 1, stdout: , stderr: "
)
SHUTDOWN = {
    "reason": "Terminated",
    "message": "Pod was terminated in response to imminent node shutdown.",
}
RUNNING = {"running": {"startedAt": timestamp(START + 20)}}
LOST = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}


def at(seconds):
    return timestamp(START + seconds)


def exited(code, message="", *, reason=None, when=END):
    reason = reason or ("Error" if code else "Completed")
    times = {"startedAt": at(20), "finishedAt": at(when)}
    return {"terminated": {"exitCode": code, "reason": reason, "message": message, **times}}


def start_error(message):
    return exited(128, message, reason="StartError", when=20)


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def condition(kind, reason, *, when=END - 10, status="True", message=""):
    stated = {"type": kind, "status": status, "reason": reason, "message": message}
    return stated | {"lastTransitionTime": at(when)}


def target(reason, **parts):
    return condition("DisruptionTarget", reason, **parts)


def scene(main, *conditions, deleted=None, gpus=1, phase="Failed", others=(), **status):
    """`others` maps further containers to their states, and can replace `init` and `wait`."""
    states = {"init": exited(0, when=5), "main": main, "wait": exited(0), **dict(others)}
    statuses = [{"name": name, "state": state} for name, state in states.items() if state]
    status |= {
        "phase": phase,
        "startTime": at(0),
        "conditions": list(conditions),
        "initContainerStatuses": [each for each in statuses if each["name"] == "init"],
        "containerStatuses": [each for each in statuses if each["name"] != "init"],
    }
    pod = raw_pod(gpus=gpus, nodeName="gpu-7", initContainers=[{"name": "init"}], status=status)
    pod["spec"]["containers"] += [{"name": n} for n in states if n not in ("init", "main")]
    if deleted is not None:
        pod["metadata"] |= {"deletionTimestamp": at(deleted + 30), "deletionGracePeriodSeconds": 30}
    return pod


def rejected(reason, text):
    status = {"reason": reason, "message": f"Pod was rejected: {text}", "startTime": at(0)}
    return raw_pod(nodeName="gpu-7", status={"phase": "Failed", **status})


def not_allocated(cause):
    text = f"Allocate failed due to {cause}, which is unexpected"
    return rejected("UnexpectedAdmissionError", text)


def pending(reason, message="", **parts):
    return scene(waiting(reason, message), phase="Pending", others={"wait": RUNNING}, **parts)


def creating(*conditions):
    state = waiting("PodInitializing")
    return scene(state, *conditions, phase="Pending", others={"init": state, "wait": state})


def evicted(message, main=None):
    marked = target("TerminationByKubelet", when=END, message=message)
    return scene(main or exited(137), marked, reason="Evicted", message=message)


def survivor():
    """A member that regang stopped once its gang had ended."""
    pod = scene(exited(143), reason="DeadlineExceeded", message="Pod was active on the node...")
    pod["metadata"]["labels"][names.GANG] = "train"
    pod["spec"]["activeDeadlineSeconds"] = 1
    return pod
